"""Step 1: whitens each node, keeping the time-frequency bins that hold direct sound.

Direct sound arrives first, so it rules the bins where the level has just risen.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, pad, relu

from ...acoustics.stft import istft, power_of, stft

ONSET_FRAME = 256  # 16 ms: shorter than most echoes' delay
BANDS = 32  # at which the CNN sees the spectrum
SUMMARY_BANDS = 4  # at which it describes the node to the later steps
POWER_FLOOR = 1e-5  # keeps empty bands from being whitened
WEIGHT_BIAS = -3.0  # an untrained network keeps few bins


class OnsetWeighting(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(4, channels, (5, 3), padding=(2, 1))
        self.second = nn.Conv2d(channels, channels, 3, padding=(3, 1), dilation=(3, 1))
        self.weight = nn.Linear(channels, 1)
        nn.init.zeros_(self.weight.weight)
        # How a bin's weight follows its rise, its band's rise, and its level within its band.
        self.slopes = nn.Parameter(torch.tensor([0.1, 0.7, 0.1]))
        self.features = channels * SUMMARY_BANDS

    def forward(self, audio: Tensor) -> tuple[Tensor, Tensor]:
        """[node, sample] of unit power -> weighted signals of unit energy, and [node, feature]."""
        spectrum = stft(audio, ONSET_FRAME)[..., 1:]  # [node, frame, bin], without 0 Hz
        power = power_of(spectrum).add_(POWER_FLOOR)
        white = torch.view_as_real(spectrum) * power.rsqrt()[..., None]
        band_level = avg_pool1d(power, power.shape[-1] // BANDS).log_()
        level = power.log_()

        learned, summary = self._hear(band_level)
        weights = self._weights(learned, level, band_level)
        weighted = pad(torch.view_as_complex(white * weights[..., None]), (1, 0))
        signals = istft(weighted, audio.shape[-1])
        energy = signals.square().sum(-1, keepdim=True) + 1e-12
        return signals * energy.rsqrt(), summary

    def _hear(self, band_level: Tensor) -> tuple[Tensor, Tensor]:
        """[node, frame, band] -> a logit for each, and [node, feature]. Inputs are about ±1."""
        above_mean = band_level - band_level.mean(1, keepdim=True)
        frequency = torch.linspace(-1, 1, BANDS, device=band_level.device).expand_as(band_level)
        inputs = [band_level / 4, above_mean / 2, _rise(band_level), frequency]
        # Stacked last and then permuted, since convolutions are faster with channels last.
        image = torch.stack(inputs, dim=-1).permute(0, 3, 1, 2)
        hidden = self.second(self.first(image).relu_()).permute(0, 2, 3, 1)
        hidden = relu(hidden, inplace=not hidden.requires_grad)  # spares its largest copy
        over_time = hidden.sum(1).float() / hidden.shape[1]
        summary = over_time.unflatten(1, (SUMMARY_BANDS, -1)).mean(2).flatten(1)
        return (hidden @ self.weight.weight[0]).float() + self.weight.bias, summary

    def _weights(self, learned: Tensor, level: Tensor, band_level: Tensor) -> Tensor:
        """[node, frame, bin], from 0 to 1: a rule of thumb, which the CNN corrects by band."""
        rise_slope, band_rise_slope, level_slope = self.slopes
        by_band = learned + band_rise_slope * _rise(band_level) - level_slope * band_level
        by_bin = (by_band + WEIGHT_BIAS).repeat_interleave(level.shape[-1] // BANDS, dim=-1)
        return by_bin.addcmul(_rise(level), rise_slope).addcmul(level, level_slope).sigmoid()


def _rise(level: Tensor) -> Tensor:
    """[node, frame, ...]: since the frame before."""
    return level.diff(dim=1, prepend=level[:, :1])
