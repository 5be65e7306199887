"""pair-map's search for everyone who talks. It shares no weights with the search for one."""

import torch
from torch import Tensor, nn

from ..correlation import at_lags, block_spectra, cross_correlations, lag_count
from ..locating import CrowdExample, Nodes, Talkers
from ..peel_off import PeelOffOptions, peel_off
from .onsets import OnsetWeighting

CHANNELS = 16


class Crowd(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weighting = OnsetWeighting(CHANNELS)

    def forward(self, audio: Tensor, nodes: Nodes) -> Talkers:
        return peel_off(self._whitened(audio), nodes, PeelOffOptions.threshold)

    def loss(self, batch: CrowdExample) -> Tensor:
        """Every pair's correlation should stand out at every talker's delay."""
        signals, nodes = self._whitened(batch.audio), batch.nodes
        lags = lag_count(nodes.longest_lag())
        spectra = block_spectra(signals, lags), block_spectra(signals, lags, with_margins=True)
        tables = cross_correlations(*spectra, lags)
        metres = torch.cdist(nodes.mics, batch.talkers.nan_to_num())
        arrivals = metres * nodes.samples_per_metre[:, None, None]
        delays = (arrivals[:, :, None] - arrivals[:, None]).round().long()
        heights = at_lags(tables / tables.std(-1, keepdim=True), delays).asinh().mean((1, 2))
        return -heights[batch.talkers[..., 0].isfinite()].mean()

    def _whitened(self, audio: Tensor) -> Tensor:
        audio = audio - audio.mean(-1, keepdim=True)
        audio = audio / (audio.std(-1, keepdim=True) + 1e-15)
        return self.weighting(audio.flatten(0, 1))[0].view_as(audio)
