"""beam-fence for one array, a hop at a time."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ...acoustics.arrays import Array
from ..beams import BEAM_HOP
from ..streaming import Streamer, StreamState
from .signals import Design, zone_spectra
from .transform import analyse_hops

if TYPE_CHECKING:
    from .model import BeamFence

# Memory that is exactly zero marks the start of a stream, so memory that is wiped holds this.
WIPED_MEMORY = 1e-12


class BeamStreamer(Streamer):
    hop = BEAM_HOP
    delay = BEAM_HOP  # a hop is whole once the next frame has been added to it
    mixing: Tensor
    bias: Tensor
    shares: Tensor | None

    def __init__(self, network: "BeamFence", array: Array) -> None:
        super().__init__()
        self.network, design = network, network.design(array)
        self.register_buffer("mixing", design.mixing)
        self.register_buffer("bias", design.bias.contiguous())
        self.register_buffer("shares", design.shares)
        self.state_shapes = {
            "last_input": (array.mics.shape[1], BEAM_HOP),
            "last_output": (array.zones.shape[1], BEAM_HOP),  # the last frame's second half
            "level": (1, 2),
            "memory": network.memory_shape(design),
        }

    def forward(self, audio: Tensor, state: StreamState) -> tuple[Tensor, StreamState]:
        started = state["memory"][0, 0, 0].abs().sum() > 0
        # Before the first hop the input is taken as level, so that a DC offset is not a click.
        last_input = state["last_input"].where(started, audio[:, :1])
        spectrum = analyse_hops(torch.cat([last_input, audio], dim=1)[None])

        design = Design(self.mixing, self.bias, self.shares)
        filtering = self.network.filter_frames(spectrum, design, state["level"], state["memory"])
        spectra = zone_spectra(filtering.weights, filtering.signals, self.shares)

        frames = self.network.synthesize(spectra)[0]
        first_halves, second_halves = frames.chunk(2, dim=-1)  # [zone, frame, hop]
        earlier_halves = torch.cat([state["last_output"][:, None], second_halves], dim=1)[:, :-1]
        return (first_halves + earlier_halves).flatten(1), {
            "last_input": audio[:, -BEAM_HOP:].clone(),
            "last_output": second_halves[:, -1],
            "level": filtering.level_sums,
            "memory": filtering.memory,
        }

    def after_mending(self, state: StreamState, last_hop: Tensor, slight: bool) -> StreamState:
        """Frames overlap, so the last hop, mended anew, fades from the old output to the new."""
        kept = super().after_mending(state, last_hop, slight)
        return {
            "last_input": last_hop,
            "last_output": state["last_output"],
            "level": kept["level"],
            "memory": kept["memory"] if slight else kept["memory"] + WIPED_MEMORY,
        }
