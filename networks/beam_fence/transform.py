"""To spectra and back, in half-overlapping frames under the square root of a Hann window."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...acoustics.stft import hann, pad_to_hops
from ..beams import BEAM_FRAME, BEAM_HOP

USED_BINS = BEAM_FRAME // 2  # all but DC


def analyse_hops(audio: Tensor) -> Tensor:
    """[..., mic, (frame + 1) × hop] -> [..., bin, 2 × mic, frame]"""
    hops = audio.unflatten(-1, (-1, BEAM_HOP))
    frames = torch.cat([hops[..., :-1, :], hops[..., 1:, :]], dim=-1)
    window, window_sum = hann(BEAM_FRAME, audio), BEAM_FRAME / 2
    # A DC offset would otherwise leak into the lowest bins.
    offset = frames @ window[:, None] / window_sum
    spectrum = torch.fft.rfft((frames - offset) * window.sqrt())
    parts = torch.view_as_real(spectrum)[..., 1:, :]  # [..., mic, frame, bin, 2]
    return parts.movedim((-2, -1), (-4, -3)).flatten(-3, -2)


def analyse_clip(audio: Tensor) -> Tensor:
    """[..., mic, sample] -> [..., bin, 2 × mic, frame]"""
    return analyse_hops(pad_to_hops(audio, BEAM_HOP))


def synthesis_matrix() -> Tensor:
    """[2 × bin, sample of a frame]: the inverse transform, with its window.

    It is a matrix because ONNX's inverse DFT has no one-sided form to rely on.
    """
    unit_spectra = torch.cat([torch.eye(USED_BINS), 1j * torch.eye(USED_BINS)])
    frames = torch.fft.irfft(pad(unit_spectra, (1, 0)))  # with nothing at DC
    return frames * hann(BEAM_FRAME, frames, power=0.5)
