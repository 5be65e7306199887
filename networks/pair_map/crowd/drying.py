"""Step 1: takes out the echoes that the nodes' own past predicts (WPE; Nakatani et al., 2010)."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ....acoustics.stft import istft, power_of, stft

FRAME, DELAY = 256, 2  # samples; frames, within which sound counts as direct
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
    past = torch.cat([pad(spectra, (DELAY + tap, 0))[..., :frames] for tap in range(taps)], dim=1)
    power = power_of(spectra).mean(1, keepdim=True)
    weighted = past * (power + FLOOR * power.mean(-1, keepdim=True) + 1e-12).reciprocal()
    covariance = weighted @ past.mH
    diagonal = covariance.diagonal(dim1=1, dim2=2)
    diagonal += FLOOR * diagonal.real.mean(1, keepdim=True) + 1e-12
    echoes = torch.linalg.solve(covariance, weighted @ spectra.mH).mH @ past
    return istft((spectra - echoes).permute(1, 2, 0), audio.shape[-1], power=0.5)
