"""beam-fence: our own causal fence, for any compact array and any zone.

Fixed beams that are aimed from the zone turn any array into the same nine signals, so the network
never sees the geometry. It gives each bin nine complex weights, and the output is the weighted sum.
Each zone is made of sectors, and the layers take each sector as a row of the batch.

    audio -> transform.py -> signals.py -> features.py -> model.py, with layers.py -> weights

So that it exports to ONNX, a complex axis is written as reals: `2 × mic` is every microphone's real
part, then every imaginary part.
"""

from .model import BeamFence

__all__ = ["BeamFence"]
