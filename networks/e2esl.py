"""E2ESL (Gong, Liu and Zhang): Section II-B and Table II, where `width` is 512.

The paper leaves open where layer normalization goes (here: before each sub-layer) and what the
fusion layer's residual is, since its input has a row per node (here: their mean).
"""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import nll_loss, one_hot

from ..acoustics.stft import stft
from ..support.errors import require
from .locating import (
    LocalizationExample,
    LocalizerNetwork,
    Location,
    Nodes,
    box_points,
    pick,
    without_radius,
)

HEADS = 4
FEATURES = 512


@dataclass
class E2ESLOptions:
    width: int = 512
    cells: int = 15  # along each side

    def __post_init__(self) -> None:
        require(self.width % HEADS == 0, f"model.width must be a multiple of {HEADS}.")


def _linears(*sizes: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(sizes):
        linear = nn.Linear(inputs, outputs)
        nn.init.kaiming_normal_(linear.weight)
        layers += [linear, nn.ReLU()]
    return nn.Sequential(*layers)


def _waves(cells: int, count: int) -> Tensor:
    """[cell, count]: random plane waves, about a room long."""
    places, _ = box_points(torch.zeros(2), torch.ones(2), (cells, cells))
    return (places @ (3 * torch.randn(2, count)) + 2 * math.pi * torch.rand(count)).cos()


class AttentionLayer(nn.Module):
    """Equations 11 to 13 and 17; with `fuse`, 14 to 16. [batch, item, width] in and out."""

    def __init__(self, width: int, fuse: bool = False) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.randn(1, 1, width)) if fuse else None
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, HEADS, batch_first=True)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), *_linears(width, width), nn.Linear(width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        query = keys = self.norm(x)
        if self.query is not None:
            query, x = self.query.expand(len(x), -1, -1), x.mean(1, keepdim=True)
        # Asking for the weights avoids the fused kernel, which is slow in bf16 on a CPU.
        x = x + self.attention(query, keys, keys, need_weights=x.is_cpu)[0]
        return x + self.feed_forward(x)


class E2ESL(LocalizerNetwork):
    Options = E2ESLOptions
    told = "node cells"

    def __init__(self, options: E2ESLOptions) -> None:
        super().__init__(options)
        width, areas = options.width, options.cells**2
        self.position_encoder = _linears(areas, width, width // 2)
        self.node_encoder = _linears(FEATURES, 2 * width, width, width // 2)
        self.spatial = nn.Sequential(AttentionLayer(width), AttentionLayer(width))
        self.fusion = AttentionLayer(width, fuse=True)
        self.temporal = AttentionLayer(width)
        self.output = _linears(width, 2 * width, 2 * width).append(nn.Linear(2 * width, areas))
        # The paper gives no initialization. From a random one, no cell is like its neighbour, and
        # the loss stays at chance for thousands of scenes; so both tables of cells start smooth.
        *_, hidden, _, last, _ = self.output.parameters()
        with torch.no_grad():
            next(self.position_encoder.parameters()).copy_(2 * _waves(options.cells, width).T)
            last.copy_(0.3 * _waves(options.cells, 2 * width))
            hidden.mul_(0.05)

    def _cells(self, points: Tensor, nodes: Nodes) -> Tensor:
        cells = self.options.cells
        share = (points - nodes.low[:, None])[..., :2] / (nodes.high - nodes.low)[:, None, :2]
        x, y = (share * cells).long().clamp(0, cells - 1).unbind(-1)
        return x * cells + y

    def log_chances(self, audio: Tensor, nodes: Nodes) -> Tensor:
        """[batch, cell]: the per-frame softmax, averaged over time."""
        # One scale for all nodes keeps their relative levels.
        spectrum = stft(audio / (16 * audio.square().mean((1, 2), keepdim=True).sqrt() + 1e-20))[
            ..., 1:
        ]
        sound = self.node_encoder(torch.cat([spectrum.imag, spectrum.real], dim=-1).transpose(1, 2))
        codes = one_hot(self._cells(nodes.mics, nodes), self.options.cells**2).float()
        places = self.position_encoder(codes)[:, None].expand_as(sound)
        batch, frames = sound.shape[:2]
        fused = self.fusion(self.spatial(torch.cat([places, sound], dim=-1).flatten(0, 1)))
        logits = self.output(self.temporal(fused.view(batch, frames, -1))).float()
        return logits.log_softmax(-1).logsumexp(1) - math.log(frames)

    def forward(self, audio: Tensor, nodes: Nodes) -> Location:
        chances, grid = self.log_chances(audio, nodes).exp(), (self.options.cells,) * 2
        centres, _ = box_points(nodes.low[:, :2], nodes.high[:, :2], grid)
        return without_radius(pick(centres, chances.argmax(1)), chances.unflatten(1, grid))

    def loss(self, batch: LocalizationExample) -> Tensor:
        truth = self._cells(batch.talker[:, None], batch.nodes)[:, 0]
        return nll_loss(self.log_chances(batch.audio, batch.nodes), truth)
