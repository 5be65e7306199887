"""Conv-TasNet (Luo and Mesgarani, 2019), the poster's baseline, given every microphone.

The encoder and decoder are linear and have no bias, so the masks apply to each part of a mixture.
Signals are [batch, channel, 1, frame], channels last, which is the fast layout on CPUs and GPUs.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..acoustics.stft import overlap_add, pad_to_hops
from ..support.errors import unknown
from .fencing import FenceExample, FenceInput, FenceNetwork, Separation, error_db
from .network import full_precision


class Sizes(NamedTuple):
    filters: int  # the paper's N
    length: int  # L
    bottleneck: int  # B and Sc
    hidden: int  # H
    blocks: int  # X
    repeats: int  # R


PRESETS = {"published": Sizes(512, 16, 128, 512, 8, 3), "small": Sizes(256, 64, 64, 128, 6, 2)}


@dataclass
class ConvTasNetOptions:
    preset: str = "published"
    mics: int = 9
    zones: int = 2

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise unknown("model.preset", self.preset, PRESETS)


class GlobalNorm(nn.GroupNorm):
    """The paper's gLN: one mean and variance over all the channels and frames of a clip."""

    def __init__(self, channels: int, eps: float = 1e-5) -> None:
        super().__init__(1, channels, eps)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) if x.device.type == "cpu" else self.by_reduction(x)

    def by_reduction(self, x: Tensor) -> Tensor:
        """CUDA's GroupNorm gives each clip one block of threads; a reduction uses the whole GPU."""
        x = x.float()
        variance, mean = torch.var_mean(x, dim=(1, 2, 3), correction=0, keepdim=True)
        scale = self.weight[:, None, None] * (variance + self.eps).rsqrt()
        return torch.addcmul(self.bias[:, None, None] - mean * scale, x, scale)


def _block(sizes: Sizes, dilation: int) -> nn.Sequential:
    """Its output is the residual, then the skip connection."""
    hidden = sizes.hidden
    return nn.Sequential(
        nn.Conv2d(sizes.bottleneck, hidden, 1),
        nn.PReLU(),
        GlobalNorm(hidden),
        nn.Conv2d(hidden, hidden, (1, 3), 1, (0, dilation), (1, dilation), groups=hidden),
        nn.PReLU(),
        GlobalNorm(hidden),
        nn.Conv2d(hidden, 2 * sizes.bottleneck, 1),
    )


class ConvTasNet(FenceNetwork):
    Options = ConvTasNetOptions

    def __init__(self, options: ConvTasNetOptions) -> None:
        super().__init__(options)
        self.sizes = sizes = PRESETS[options.preset]
        self.encoder = nn.Linear(options.mics * sizes.length, sizes.filters, bias=False)
        self.decoder = nn.Linear(sizes.filters, sizes.length, bias=False)
        self.narrow = nn.Sequential(
            GlobalNorm(sizes.filters, eps=1e-8), nn.Conv2d(sizes.filters, sizes.bottleneck, 1)
        )
        self.blocks = nn.ModuleList(
            _block(sizes, 2**x) for _ in range(sizes.repeats) for x in range(sizes.blocks)
        )
        self.masks = nn.Sequential(
            nn.PReLU(), nn.Conv2d(sizes.bottleneck, options.zones * sizes.filters, 1), nn.Sigmoid()
        )

    def _encode(self, audio: Tensor) -> Tensor:
        """[..., mic, sample] -> [..., frame, filter]"""
        hop = self.sizes.length // 2
        frames = pad_to_hops(audio, hop).unfold(-1, 2 * hop, hop)
        with full_precision(audio):
            return self.encoder(frames.transpose(-2, -3).flatten(-2))

    def _decode(self, code: Tensor, samples: int) -> Tensor:
        with full_precision(code):
            return overlap_add(self.decoder(code), samples)

    def forward(self, batch: FenceInput) -> Separation:
        code = self._encode(batch.mixture)[:, None]
        x = self.narrow(code.permute(0, 3, 1, 2))
        skips = torch.zeros_like(x)
        for block in self.blocks:
            residual, skip = block(x).chunk(2, dim=1)
            x, skips = x + residual, skips + skip
        masks = self.masks(skips)[:, :, 0].unflatten(1, (self.options.zones, -1)).transpose(2, 3)
        samples = batch.mixture.shape[-1]
        return Separation(
            self._decode(masks * code, samples),
            lambda audio: self._decode(masks * self._encode(audio), samples),
        )

    def loss(self, batch: FenceExample) -> Tensor:
        # Not scale-invariant as in the paper, because SegSNR counts a wrong level as distortion.
        return error_db(self(batch).signals - batch.targets, batch).mean()
