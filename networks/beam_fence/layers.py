"""The recurrent block, and the bands that it works on."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..network import full_precision


class BandGroup(NamedTuple):
    bands: int
    bins: int  # in each band


# From low to high. Speech has most of its energy, and arrays least to tell, at the low end.
BAND_GROUPS = (BandGroup(16, 2), BandGroup(12, 4), BandGroup(6, 8), BandGroup(8, 16))
BAND_COUNT = sum(group.bands for group in BAND_GROUPS)


class DualPath(nn.Module):
    """A two-way LSTM across bands, then a one-way LSTM along time. Each adds to its input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = self.hidden_size(width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.across = nn.LSTM(width, hidden // 2, bidirectional=True)
        self.along = nn.LSTM(width, hidden)
        self.outputs = nn.ModuleList(nn.Linear(hidden, width) for _ in range(2))

    @staticmethod
    def hidden_size(width: int) -> int:
        return 4 * width // 3

    def forward(self, bands: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """bands [band, row, frame, width] and memory [2, band × row, hidden] -> the same

        The memory is the hidden state and the cell state of the LSTM along time.
        """
        (norm_across, norm_along), (from_across, from_along) = self.norms, self.outputs

        by_band = norm_across(bands).flatten(1, 2)  # [band, row × frame, width]
        across, _ = _recur(self.across, by_band)
        bands = bands + from_across(across).view(bands.shape)

        by_frame = norm_along(bands).flatten(0, 1).transpose(0, 1)  # [frame, band × row, width]
        along, states = _recur(self.along, by_frame, memory.to(by_frame.dtype).chunk(2))
        bands = bands + from_along(along).transpose(0, 1).reshape(bands.shape)
        return bands, torch.cat(states)


def _recur(lstm: nn.LSTM, sequence: Tensor, states: Any = None) -> Any:
    """CUDA's autocast gives cuDNN fp16 even when asked for bf16, and small gradients vanish."""
    with full_precision(sequence) if sequence.is_cuda else nullcontext():
        return lstm(sequence, states)
