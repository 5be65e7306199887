"""What the layers see of each bin. None of it depends on the input's gain or phase."""

import torch
from torch import Tensor

from .signals import BEAMS, SIGNALS, sum_signals

FEATURES = 2 * SIGNALS + BEAMS + 2
LEVEL_DECAY = 0.99  # each frame, so that the running level remembers about 1.6 s
LEVEL_FRAMES = 256  # are summed at once, by a matrix with this many rows and columns
TINY_POWER = 1e-18  # digital silence
QUIETEST_BIN = 1e-6  # against the running level
# These bring the features to about unit size.
RELATIVE_GAIN, MATCH_GAIN = 3, 4
LOG_POWER_SCALE, REFERENCE_SHIFT, TOTAL_SHIFT = 3, 1, 0.5


def bin_features(mixed: Tensor, level_sums: Tensor) -> tuple[Tensor, Tensor]:
    """[batch, sector, bin, 2 × signal + 2 × beam, frame] -> [batch, sector, bin, feature, frame]

    Also returns the running level's sums after the last frame.
    """
    real, imag, beam_real, beam_imag = mixed.split([SIGNALS, SIGNALS, BEAMS, BEAMS], dim=-2)
    powers = real * real + imag * imag
    reference, total = powers[..., :1, :], sum_signals(powers).unsqueeze(-2)

    frame_power = reference[:, 0, :, 0].mean(1)  # every sector has the same reference
    level, level_sums = running_level(frame_power, level_sums)
    level = level[:, None, None, None] + TINY_POWER
    reference, total = reference / level + QUIETEST_BIN, total / level + QUIETEST_BIN

    # signal × conj(reference), over the reference's magnitude and that of all the signals.
    scale = RELATIVE_GAIN / (level * (reference * total).sqrt())
    cos, sin = real[..., :1, :] * scale, imag[..., :1, :] * scale
    relative = [real * cos + imag * sin, imag * cos - real * sin]

    # How much of the bin's power comes from where each beam points.
    beam_powers = beam_real * beam_real + beam_imag * beam_imag
    matches = beam_powers * (MATCH_GAIN / (total * level)) - 1

    loudness = [
        reference.log() / LOG_POWER_SCALE + REFERENCE_SHIFT,
        total.log() / LOG_POWER_SCALE + TOTAL_SHIFT,
    ]
    return torch.cat([*relative, matches, *loudness], dim=-2), level_sums


def running_level(power: Tensor, sums: Tensor) -> tuple[Tensor, Tensor]:
    """The decaying mean of power [batch, frame] up to each frame, and the sums after the last.

    sums [batch, 2] are decaying sums of the power, and of the count of frames that were not silent.
    """
    means = []
    for chunk in power.split(LEVEL_FRAMES, dim=1):
        frames = torch.arange(chunk.shape[1], device=power.device, dtype=power.dtype)
        age = frames - frames[:, None]  # [earlier frame, frame]
        decay = (LEVEL_DECAY ** age.abs()).triu()
        sounding = (chunk > TINY_POWER).to(power.dtype)
        within = torch.stack([chunk, sounding], dim=1) @ decay
        running = within + sums[..., None] * LEVEL_DECAY ** (frames + 1)  # [batch, 2, frame]
        power_sum, frame_count = running[:, 0], running[:, 1]
        means.append(power_sum / (frame_count + TINY_POWER))
        sums = running[..., -1]
    return torch.cat(means, dim=1), sums
