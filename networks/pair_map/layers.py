"""Small parts that several of pair-map's steps use."""

import torch
from torch import Tensor, nn

HEADS = 4


def mlp(inputs: int, hidden: int, outputs: int, start_at_zero: bool = False) -> nn.Sequential:
    """With `start_at_zero`, an untrained network keeps to the rule that its outputs correct."""
    last = nn.Linear(hidden, outputs)
    if start_at_zero:
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), last)


def attention(width: int) -> nn.Module:
    """Lets the nodes compare notes, in any order and any number."""
    return nn.TransformerEncoderLayer(
        width, HEADS, 2 * width, dropout=0.0, batch_first=True, norm_first=True
    )


def bounded(values: Tensor, limit: float) -> Tensor:
    """Unchanged near zero, and never beyond ±`limit`."""
    return limit * (values / limit).tanh()


def over_nodes(states: Tensor) -> Tensor:
    """[batch, node, width] -> [batch, 2 * width]"""
    return torch.cat([states.mean(1), states.amax(1)], dim=-1)
