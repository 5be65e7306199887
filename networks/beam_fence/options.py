"""beam-fence's sizes, and the weights in its loss."""

from dataclasses import dataclass

from ...support.errors import require


@dataclass
class BeamFenceOptions:
    width: int = 48  # numbers that describe a band
    bin_width: int = 24  # and a bin
    blocks: int = 2
    loading: float = 1e-3  # the sensor noise, relative to a diffuse field, that the beams expect

    waveform_weight: float = 0.45
    segmental_weight: float = 0.3
    magnitude_weight: float = 0.25
    leak_weight: float = 1.6  # of leakage against distortion, within the segmental loss

    def __post_init__(self) -> None:
        require(self.width % 6 == 0, "model.width must be a multiple of 6.")
        require(1e-4 <= self.loading <= 1, "model.loading must be from 0.0001 to 1.")
        for name in ("waveform_weight", "segmental_weight", "magnitude_weight", "leak_weight"):
            require(getattr(self, name) >= 0, f"model.{name} cannot be negative.")
        require(
            self.waveform_weight or self.segmental_weight or self.magnitude_weight,
            "model.waveform_weight, segmental_weight and magnitude_weight cannot all be 0.",
        )
