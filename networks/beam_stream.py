"""beam-fence for one layout, with its state outside: the form that streams and exports."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .beam_fence import BeamFence, Design, State, analyse, zone_spectra
from .beams import HOP
from .fencing import Array

STATE_NAMES = ("last_input", "last_output", "level", "memory")


class BeamStream(nn.Module):
    mixing: Tensor
    bias: Tensor
    shares: Tensor | None

    def __init__(self, network: BeamFence, array: Array, rows: Sequence[int], mics: int) -> None:
        """The array's microphones are `rows` of the `mics` that come in."""
        super().__init__()
        self.network, self.mics, self.zones = network, mics, array.zones.shape[1]
        with torch.no_grad():
            mixing, bias, shares = network.design(array)
        self.register_buffer("mixing", mixing.new_zeros(*mixing.shape[:-1], 2 * mics))
        self.mixing.unflatten(-1, (2, mics))[..., rows] = mixing.unflatten(-1, (2, -1))
        self.register_buffer("bias", bias.contiguous())
        self.register_buffer("shares", shares)
        self.eval()

    @property
    def design(self) -> Design:
        return Design(self.mixing, self.bias, self.shares)

    def initial_state(self) -> list[Tensor]:
        edges = [self.bias.new_zeros(rows, HOP) for rows in (self.mics, self.zones)]
        return [*edges, *self.network.initial_state(self.design)]

    def forward(
        self, audio: Tensor, last_input: Tensor, last_output: Tensor, level: Tensor, memory: Tensor
    ) -> tuple[Tensor, ...]:
        """Whole hops [mic, sample] -> [zone, sample], one hop late, and then the new state."""
        # Before the first hop the input is taken as level, so that a DC offset is not a click.
        last_input = last_input.where(memory[0, 0, 0].abs().sum() > 0, audio[:, :1])
        spectrum = analyse(torch.cat([last_input, audio], dim=1)[None])
        design = self.design
        weights, signals, state = self.network.filters(spectrum, design, State(level, memory))
        frames = self.network.synthesize(zone_spectra(weights, signals, design))
        first, second = frames[0].chunk(2, dim=-1)
        output = first + torch.cat([last_output[:, None], second], dim=1)[:, :-1]
        return output.flatten(1), audio[:, -HOP:].clone(), second[:, -1], *state
