"""Which source each bin belongs to, by a mixture of complex angular Gaussians.

Ito, Araki and Nakatani, "Complex angular central Gaussian mixture model for directional statistics
in mask-based microphone array signal processing", 2016. The sources' weights change with time, and
are shared by all frequencies.
"""

import torch
from torch import Tensor

from .covariance import TINY, diagonal, loaded

LOADING = 1e-3
LEAST_WEIGHT = 1e-3  # so that a source can still be found where it was not expected
BINS_AT_ONCE = 16


class SpatialMixture:
    """`masks` is [bin, source, frame], and sums to 1 over the sources."""

    def __init__(self, spectra: Tensor, guess: Tensor) -> None:
        """spectra [bin, mic, frame]. guess [bin, source, frame]: how much it tells of each."""
        self.mics = spectra.shape[1]
        self.pairs = torch.triu_indices(self.mics, self.mics, offset=1)
        self.products = [self._products(part) for part in spectra.split(BINS_AT_ONCE)]
        guesses = guess.split(BINS_AT_ONCE)
        self.shapes = [own @ part.mT for own, part in zip(guesses, self.products, strict=True)]
        self.masks = torch.empty_like(guess)

    def _products(self, spectra: Tensor) -> Tensor:
        """[bin, mic², frame]: the real numbers in z zᴴ, where z is the frame at unit length.

        With these, both steps of the fit are products of real matrices.
        """
        real, imag = spectra.real.contiguous(), spectra.imag.contiguous()
        powers = real.square() + imag.square()
        total = powers.sum(1, keepdim=True) + TINY
        real, imag = real * total.rsqrt(), imag * total.rsqrt()
        reals, imags = [], []
        for mic in range(self.mics - 1):
            own, later = slice(mic, mic + 1), slice(mic + 1, None)
            reals.append((real[:, own] * real[:, later]).addcmul_(imag[:, own], imag[:, later]))
            imags.append(
                (imag[:, own] * real[:, later]).addcmul_(real[:, own], imag[:, later], value=-1)
            )
        return torch.cat([powers / total, *reals, *imags], dim=1)

    def _matrices(self, shapes: Tensor) -> Tensor:
        """[bin, source, mic²] -> [bin, source, mic, mic], with a mean power of 1."""
        powers, real, imag = shapes.split([self.mics, *2 * [self.pairs.shape[1]]], dim=-1)
        upper = torch.zeros(*powers.shape, self.mics, dtype=torch.complex64)
        upper[..., *self.pairs] = torch.complex(real, imag)
        matrices = loaded(upper + upper.mH + torch.diag_embed(powers), LOADING)
        return matrices * (1 / diagonal(matrices).mean(-1))[..., None, None]

    def step(self, weights: Tensor) -> Tensor:
        """One round of EM. Takes and returns the sources' weights, [source, frame]."""
        prior = (weights + LEAST_WEIGHT).log()
        for part, masks in enumerate(self.masks.split(BINS_AT_ONCE)):
            factors = torch.linalg.cholesky(self._matrices(self.shapes[part]))
            inverse = torch.cholesky_inverse(factors)
            upper = 2 * inverse[..., *self.pairs]
            form = torch.cat([diagonal(inverse), upper.real, upper.imag], dim=-1)
            distance = (form @ self.products[part]).clamp_(min=1e-3)  # zᴴ B⁻¹ z
            log_volume = 2 * diagonal(factors).log().sum(-1, keepdim=True)
            masks[:] = distance.log().mul_(-self.mics).sub_(log_volume).add_(prior).softmax(1)
            self.shapes[part] = (masks / distance) @ self.products[part].mT
        return self.masks.mean(0)
