"""Step 1: takes out the echoes that the nodes' own past predicts (WPE; Nakatani et al., 2010)."""

import torch
from torch import Tensor

from ....acoustics.stft import istft, stft
from ....processing.covariance import covariance, floored, loaded, mean_power
from ....processing.dereverberation import with_past

FRAME = 256  # shorter than a meeting's, since a clip has few frames to fit a filter to
MOST_WEIGHTS, MOST_TAPS = 64, 8  # of each bin's filter, over all nodes and for each
FRAMES_A_WEIGHT = 6  # with fewer, a filter would learn the clip by heart
FLOOR = 1e-4


@torch.no_grad()
def dried(audio: Tensor) -> Tensor:
    """[node, sample], in one round."""
    spectra = stft(audio, FRAME, power=0.5).permute(2, 0, 1).contiguous()  # [bin, node, frame]
    frames = spectra.shape[-1]
    taps = min(MOST_TAPS, min(MOST_WEIGHTS, frames // FRAMES_A_WEIGHT) // len(audio))
    if not taps:
        return audio
    stacked, mics = with_past(spectra, taps), len(audio)
    statistics = covariance(stacked, 1 / floored(mean_power(spectra), FLOOR))[:, mics:]
    prediction = torch.linalg.solve(loaded(statistics[..., mics:], FLOOR), statistics[..., :mics])
    echoes = prediction.mH @ stacked[:, mics:]
    return istft((spectra - echoes).permute(1, 2, 0), audio.shape[-1], power=0.5)
