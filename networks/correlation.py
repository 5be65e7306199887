"""Cross-correlations between nodes, and reading them off at the delays that a position implies.

A correlation's last axis is the lag, with zero at the middle of an even length.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

MIN_BLOCK = 4096


def lag_count(longest_lag: int) -> int:
    return 128 * math.ceil((longest_lag + 16) / 64)


def lag_axis(like: Tensor) -> Tensor:
    return torch.arange(like.shape[-1], device=like.device) - like.shape[-1] // 2


def block_spectra(signals: Tensor, lags: int, with_margins: bool = False) -> Tensor:
    """[batch, node, sample] -> [batch, node, block, bin]. Blocks keep the pairs' FFTs short.

    A block is padded with zeros or, `with_margins`, takes in half the lags on either side. One of
    each kind correlate exactly, even where a clap reaches two nodes in different blocks.
    """
    size = max(MIN_BLOCK, 2048 * math.ceil(2 * lags / 2048))
    hop = size - lags
    signals = pad(signals, (0, -signals.shape[-1] % hop))
    if with_margins:
        return torch.fft.rfft(pad(signals, (lags // 2, lags // 2)).unfold(-1, size, hop))
    return torch.fft.rfft(signals.unflatten(-1, (-1, hop)), size)


def cross_correlations(spectra: Tensor, others: Tensor, lags: int) -> Tensor:
    """[batch, node, other, lag], peaking at how much later the node hears than the other.

    Both are `block_spectra`, and `others` has the margins.
    """
    cross = _MatrixPerBin.apply(spectra, others.transpose(1, 2).conj())
    return torch.fft.irfft(cross)[..., -lags:].contiguous()


def _sum_of_products(left: Tensor, right: Tensor) -> Tensor:
    """[batch, i, k, bin] and [batch, k, j, bin] -> [batch, i, j, bin]"""
    left, right = left.resolve_conj(), right.resolve_conj()
    total = left[:, :, 0, None] * right[:, None, 0]
    for k in range(1, left.shape[2]):
        total.addcmul_(left[:, :, k, None], right[:, None, k])
    return total


class _MatrixPerBin(torch.autograd.Function):
    """A matrix product at every bin. The matrices are tiny, so this beats matmul on a CPU."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return _sum_of_products(left, right)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        left, right = (x.transpose(1, 2).conj() for x in ctx.saved_tensors)
        return _sum_of_products(grad, right), _sum_of_products(left, grad)


def two_step(chances: Tensor, between: Tensor) -> Tensor:
    """The distribution of a pair's delay by way of a third node, summed over the third nodes.

    chances [batch, node, anchor, lag], between [batch, anchor, anchor, lag]. Delays add up round
    any triangle of nodes, whatever the error in their positions, and false peaks do not.
    """
    lags = chances.shape[-1]
    turns = torch.arange(lags // 2 + 1, device=chances.device) * math.pi
    # Re-centres the result, and widens it by a sample for the rounding of the two delays.
    shape = turns.cos() * (turns / lags).cos().square()
    spectrum = _MatrixPerBin.apply(torch.fft.rfft(chances), torch.fft.rfft(between) * shape)
    return torch.fft.irfft(spectrum).clamp(min=0)


def blur(values: Tensor, width: Tensor) -> Tensor:
    """A circular Gaussian blur along the last axis; `width` is its deviation, [..., 1]."""
    turns = (
        torch.fft.rfftfreq(values.shape[-1], dtype=values.dtype, device=values.device) * 2 * math.pi
    )
    gain = (-0.5 * (width * turns).square()).clamp(min=-30).exp()
    return torch.fft.irfft(torch.fft.rfft(values) * gain, values.shape[-1])


def at_lags(tables: Tensor, lags: Tensor) -> Tensor:
    """tables [..., lag] read at whole lags [..., k]; lags past the ends read the ends."""
    count = tables.shape[-1]
    return tables.gather(-1, (lags + count // 2).clamp_(0, count - 1))


def steered(tables: Tensor, delays: Tensor, others: Tensor) -> Tensor:
    """[batch, point]: the sum over pairs of each pair's table at the delay that a point implies.

    tables [batch, node, other, lag]; delays [batch, node, point] and others [batch, other, point]
    are in steps of the lag.
    """
    lags = delays.round().long()[:, :, None] - others.round().long()[:, None]
    return at_lags(tables, lags).sum((1, 2))
