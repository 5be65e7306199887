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


def taught_by_few(network: nn.Module, inputs: Tensor, one_in: int) -> list[Tensor]:
    """Runs a network on each node of [batch, node, ...], and gives its outputs in that shape.

    Only the first 1/`one_in` of the nodes have a backward pass, and stand for all. As nodes come in
    no order, the weights' gradient is right on average.
    """

    def run(part: Tensor) -> list[Tensor]:
        return [output.unflatten(0, part.shape[:2]) for output in network(part.flatten(0, 1))]

    if not (network.training and torch.is_grad_enabled()):
        return run(inputs)
    count = inputs.shape[1]
    taught = -(-count // one_in)
    teaching = run(inputs[:, :taught])
    for output in teaching:
        output.register_hook(lambda gradient: gradient * (count / taught))
    with torch.no_grad():
        rest = run(inputs[:, taught:])
    return [torch.cat(parts, dim=1) for parts in zip(teaching, rest, strict=True)]
