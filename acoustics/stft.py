"""The short-time Fourier transform with half-overlapping frames, on any leading dimensions."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def hann(size: int, like: Tensor, power: float = 1.0) -> Tensor:
    return torch.hann_window(size, device=like.device) ** power


def pad_to_hops(audio: Tensor, hop: int) -> Tensor:
    """Pads with zeros, so that every sample lies in two half-overlapping frames."""
    return pad(audio, (hop, hop + -audio.shape[-1] % hop))


def overlap_add(frames: Tensor, samples: int) -> Tensor:
    """[..., frame, 2 × hop] -> [..., sample], without the padding of `pad_to_hops`."""
    first, second = frames.chunk(2, dim=-1)
    return (second[..., :-1, :] + first[..., 1:, :]).flatten(-2)[..., :samples]


def stft(audio: Tensor, size: int = 512, power: float = 1.0) -> Tensor:
    """[..., sample] -> [..., frame, bin]. The window is Hann to the given power."""
    hop = size // 2
    padded = pad_to_hops(audio.float(), hop)
    return torch.fft.rfft(padded.unfold(-1, size, hop) * hann(size, audio, power))


def istft(spectrum: Tensor, samples: int, power: float = 1.0) -> Tensor:
    """The least-squares inverse of `stft`: [..., frame, bin] -> [..., sample]."""
    frames = torch.fft.irfft(spectrum)
    size = frames.shape[-1]
    window = hann(size, frames, power)
    frames = frames * (window / (window.square() + window.roll(size // 2).square()))
    return overlap_add(frames, samples)


def power_of(spectrum: Tensor) -> Tensor:
    return spectrum.real.square() + spectrum.imag.square()
