"""DDESS, from Fait and Ben-Reuven's poster: a U-Net assigns each time-frequency bin to a zone."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d, one_hot, pad

from ..acoustics.stft import power_of, stft
from ..support.errors import require
from .fencing import FenceExample, FenceInput, FenceNetwork, Separation, masked

LOSS_RANGE_DB = 40.0


@dataclass
class DDESSOptions:
    width: int = 16
    masks: str = "soft"
    mics: int = 9
    zones: int = 2

    def __post_init__(self) -> None:
        require(self.masks in ("soft", "hard"), "model.masks must be soft or hard.")


def _double_conv(inputs: int, middle: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for a, b in ((inputs, middle), (middle, outputs)):
        layers += [nn.Conv2d(a, b, 3, padding=1, bias=False), nn.BatchNorm2d(b), nn.ReLU(True)]
    return nn.Sequential(*layers)


class DDESS(FenceNetwork):
    Options = DDESSOptions

    def __init__(self, options: DDESSOptions) -> None:
        super().__init__(options)
        down = [options.width * factor for factor in (1, 2, 4, 8, 8)]
        inputs = [2 * (options.mics - 1), *down[:-1]]
        self.down = nn.ModuleList(_double_conv(a, b, b) for a, b in zip(inputs, down, strict=True))
        self.up = nn.ModuleList(
            _double_conv(2 * skip, skip, max(skip // 2, options.width)) for skip in down[-2::-1]
        )
        self.classify = nn.Conv2d(options.width, options.zones + 1, 1)

    def logits(self, mixture: Tensor) -> Tensor:
        """[batch, zone + 1, frame, bin]; the last class is what lies outside every zone."""
        spectrum = stft(mixture)[..., :-1]
        turn = spectrum[:, 1:] * spectrum[:, :1].conj()
        turn = turn * (power_of(turn) + 1e-36).rsqrt()
        frames = turn.shape[2]
        x = pad(torch.cat([turn.real, turn.imag], dim=1), (0, 0, 0, -frames % 16))
        skips = [self.down[0](x.contiguous(memory_format=torch.channels_last))]
        for block in self.down[1:]:
            skips.append(block(max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for block in self.up:
            x = block(torch.cat([skips.pop(), interpolate(x, scale_factor=2.0)], dim=1))
        # The Nyquist bin, left out so that the size halves evenly, follows its neighbour.
        logits = self.classify(x)[:, :, :frames].float()
        return torch.cat([logits, logits[..., -1:]], dim=-1)

    def forward(self, batch: FenceInput) -> Separation:
        logits = self.logits(batch.mixture)
        if self.options.masks == "hard":
            masks = one_hot(logits.argmax(1), logits.shape[1]).movedim(-1, 1)
        else:
            masks = logits.softmax(1)
        return masked(masks[:, :-1], batch.mixture)

    def loss(self, batch: FenceExample) -> Tensor:
        energy, loudest = power_of(stft(batch.parts[:, :, 0])).max(1)
        audible = energy > energy.amax((1, 2), keepdim=True) * 10 ** (-LOSS_RANGE_DB / 10)
        # Written out, because CUDA's cross_entropy for images has no deterministic form.
        log_chances = self.logits(batch.mixture).log_softmax(1)
        truth = one_hot(loudest, log_chances.shape[1]).movedim(-1, 1)
        surprise = -(log_chances * truth).sum(1)
        return (surprise * audible).sum() / audible.sum().clamp(min=1)
