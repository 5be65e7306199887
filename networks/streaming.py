"""What a fence gives, in order to work live and to be exported."""

import torch
from torch import Tensor, nn

StreamState = dict[str, Tensor]


class Streamer(nn.Module):
    """A causal fence for one array and its zones. It keeps nothing from one call to the next."""

    hop: int  # samples at 16 kHz
    delay: int  # samples by which the output is later than the input
    state_shapes: dict[str, tuple[int, ...]]  # by name; each is float32 and starts at zero

    def forward(self, audio: Tensor, state: StreamState) -> tuple[Tensor, StreamState]:
        """One or more whole hops, [mic, sample] -> [zone, sample], and the next state."""
        raise NotImplementedError

    def initial_state(self, device: torch.device) -> StreamState:
        shapes = self.state_shapes
        return {name: torch.zeros(shape, device=device) for name, shape in shapes.items()}

    def after_mending(self, state: StreamState, last_hop: Tensor, slight: bool) -> StreamState:
        """The state to go on from, when a fault in the channels begins or ends.

        `last_hop` [mic, hop] is the last input, as it would be mended now. A slight change is one
        of gains alone. After any other, `state` may be that of other microphones, and what it
        remembers of faulty ones would mislead.
        """
        return state if slight else self.initial_state(last_hop.device)
