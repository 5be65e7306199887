"""The classical baselines' front end."""

from torch import Tensor
from torch.nn.functional import avg_pool1d

from ..acoustics.stft import istft, power_of, stft

FRAME = 256
POWER_FLOOR = 1e-3  # keeps bands with no sound, as in upsampled audio, from being whitened
BAND_BINS = 9  # a bin's level is taken over so many, since one alone rises and falls by chance


def whitened_onsets(audio: Tensor, rise: float) -> Tensor:
    """[..., sample]. A bin counts by half where its band's power has just risen `rise` times."""
    spectrum = stft(audio / (audio.std(-1, keepdim=True) + 1e-20), FRAME)
    power = power_of(spectrum) + POWER_FLOOR
    level = avg_pool1d(power.flatten(0, -3), BAND_BINS, 1, BAND_BINS // 2).view_as(power)
    weights = level / (level + rise * level.roll(1, dims=-2))
    # Where the clip is cut, all channels have a click at once.
    weights[..., :2, :] = weights[..., -2:, :] = 0
    return istft(spectrum * weights * power.rsqrt(), audio.shape[-1])
