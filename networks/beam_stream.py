"""beam-fence for one layout, with its state outside: the form that streams and exports."""

import torch
from torch import Tensor, nn

from .beam_fence import BeamFence, Design, State, analyse, weighted_sum
from .beams import HOP
from .fencing import Array

STATE_NAMES = ("last_input", "last_output", "level", "memory")


class BeamStream(nn.Module):
    mixing: Tensor
    bias: Tensor

    def __init__(self, network: BeamFence, array: Array) -> None:
        super().__init__()
        self.network, self.mics = network, array.mics.shape[1]
        with torch.no_grad():
            for name, value in network.design(array)._asdict().items():
                self.register_buffer(name, value.contiguous())
        self.eval()

    def initial_state(self) -> list[Tensor]:
        edges = [self.bias.new_zeros(rows, HOP) for rows in (self.mics, len(self.bias))]
        return [*edges, *self.network.initial_state(Design(self.mixing, self.bias))]

    def forward(
        self, audio: Tensor, last_input: Tensor, last_output: Tensor, level: Tensor, memory: Tensor
    ) -> tuple[Tensor, ...]:
        """Whole hops [mic, sample] -> [zone, sample], one hop late, and then the new state."""
        # Before the first hop the input is taken as level, so that a DC offset is not a click.
        last_input = last_input.where(memory[0, 0, 0].abs().sum() > 0, audio[:, :1])
        spectrum = analyse(torch.cat([last_input, audio], dim=1)[None])
        design = Design(self.mixing, self.bias)
        weights, signals, state = self.network.filters(spectrum, design, State(level, memory))
        first, second = self.network.synthesize(weighted_sum(weights, signals))[0].chunk(2, dim=-1)
        output = first + torch.cat([last_output[:, None], second], dim=1)[:, :-1]
        return output.flatten(1), audio[:, -HOP:].clone(), second[:, -1], *state
