"""soundfence --plugin examples/my_network.py train localize/paper model.name=my-network"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from soundfence import networks as sf


@sf.register_network("my-network", recipe={"optim": {"name": "adam", "lr": 0.003}})
class MyNetwork(sf.LocalizerNetwork):
    """SRP-PHAT, with a learned filter on the cross-correlation of each node with the one before."""

    uses_all_weights = True  # in every batch, which spares DDP a search

    @dataclass
    class Options:  # each field is a model.* key, which a sweep can vary
        filters: int = 8

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.expand = nn.Conv1d(1, options.filters, 31, padding="same")
        self.combine = nn.Conv1d(options.filters, 1, 31, padding="same")

    def forward(self, audio: Tensor, nodes: sf.Nodes) -> sf.Location:
        spectra = torch.fft.rfft(audio)  # [batch, node, bin]
        phases = (spectra * spectra.roll(1, dims=1).conj()).sgn()
        gcc = torch.fft.irfft(phases, norm="ortho")  # scaled so that its noise is about 1
        gcc = gcc[..., torch.arange(-512, 512)]  # [batch, node, lag]; 512 samples are 11 m
        evidence = self.combine(self.expand(gcc.flatten(0, 1)[:, None]).relu()).view_as(gcc)

        arrivals = sf.travel_times(nodes, cells=32)  # [batch, node, x, y], in samples
        lags = (arrivals - arrivals.roll(1, dims=1)).round().long()
        votes = sf.at_lags(evidence, lags.flatten(2)).view_as(lags)
        return sf.from_scores(votes.sum(1), nodes)  # a sum suits any number of nodes

    def loss(self, batch: sf.LocalizationExample) -> Tensor:
        return sf.heatmap_loss(self(batch.audio, batch.nodes), batch)
