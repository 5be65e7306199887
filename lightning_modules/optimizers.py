"""The optimizer and its schedule."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Timer
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from ..support.devices import has_fast_bf16
from ..support.errors import require, unknown

OPTIMIZERS = ("adam", "muon")
FIRST_RATE = 1e-3  # of the full one
DEFAULT_EPOCHS = 1000  # what Lightning sets when it is given no limit
OPEN_WARMUP_STEPS = 100  # of training that has no limit
MIN_MUON_SIDE = 8
MIN_BF16_SIDE = 200  # from here on, orthogonalizing in fp32 would take most of a step


@dataclass
class OptimConfig:
    name: str = "adam"
    lr: float = 1e-3
    weight_decay: float = 0.0
    warmup: float = 0.03  # the share of training over which the rate rises; it then falls to 0

    def __post_init__(self) -> None:
        if self.name not in OPTIMIZERS:
            raise unknown("optim.name", self.name, OPTIMIZERS)
        require(0 < self.lr < math.inf, "optim.lr must be positive.")
        require(self.weight_decay >= 0, "optim.weight_decay cannot be negative.")
        require(0 <= self.warmup < 1, "optim.warmup must be a share of training, below 1.")

    def rate(self, done: float, risen: float = 0.0) -> float:
        """`done` is the share of training, and the warm-up has `risen` at least so far."""
        rise = (done + FIRST_RATE * self.warmup) / self.warmup if self.warmup else 1.0
        fall = (1 - done) / (1 - self.warmup)
        return self.lr * max(0.0, min(max(rise, risen), fall, 1.0))

    def build(self, network: nn.Module) -> torch.optim.Optimizer:
        kind = MuonAdam if self.name == "muon" else torch.optim.AdamW
        return kind(network.parameters(), lr=self.lr, weight_decay=self.weight_decay)


def make_room(stored: dict[str, Any], is_new: list[bool]) -> None:
    """Renumbers the state of an optimizer from `build` for a network that has gained weights."""
    places = [place for place, new in enumerate(is_new) if not new]
    group = stored["param_groups"][0]
    if len(group["params"]) == len(places) < len(is_new):
        stored["state"] = {places[old]: state for old, state in stored["state"].items()}
        group["params"] = list(range(len(is_new)))


def _time_limits(trainer: Any) -> list[Timer]:
    timers = [callback for callback in trainer.callbacks if isinstance(callback, Timer)]
    return [timer for timer in timers if timer.time_remaining() is not None]


def progress(trainer: Trainer) -> float:
    """From 0 to 1, by the nearest limit in steps, epochs or time. Ranks call it together."""
    if not trainer.global_step:
        return 0.0
    done = trainer.global_step / trainer.estimated_stepping_batches
    for timer in _time_limits(trainer):
        spent, left = timer.time_elapsed(), timer.time_remaining() or 0.0
        done = max(done, trainer.strategy.broadcast(spent / (spent + left)))
    return min(done, 1.0)


class Schedule(LRScheduler):
    """The module's `optim.rate`. It has no state, so a resumed run may have other limits."""

    def __init__(self, optimizer: torch.optim.Optimizer, module: Any) -> None:
        self.module, self.done = module, 0.0
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        trainer = self.module.trainer
        self.done = progress(trainer)
        limited = trainer.max_epochs not in (-1, DEFAULT_EPOCHS) or trainer.max_steps > 0
        open_ended = not limited and not _time_limits(trainer)
        risen = (trainer.global_step + 1) / OPEN_WARMUP_STEPS if open_ended else 0.0
        return [self.module.optim.rate(self.done, risen)] * len(self.optimizer.param_groups)

    def catch_up(self) -> None:
        """A checkpoint holds the rate for the limits that it was saved under."""
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate

    def state_dict(self) -> dict[str, Any]:
        return {}


class MuonAdam(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024) for weight matrices and Adam for the rest, at one rate.

    torch's own Muon takes neither convolutions nor biases, and Lightning steps one optimizer.
    """

    def __init__(self, parameters: Any, lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        (group,) = self.param_groups
        with torch.no_grad():
            for weight in group["params"]:
                if weight.grad is not None:
                    weight.sub_(self._update(weight, group["weight_decay"]), alpha=group["lr"])
        return loss

    def _update(self, weight: Tensor, decay: float) -> Tensor:
        state, grad = self.state[weight], weight.grad
        assert grad is not None
        if not state:
            state.update(count=0, mean=torch.zeros_like(grad), square=torch.zeros_like(grad))
        state["count"] += 1
        mean = state["mean"].lerp_(grad, 0.08)
        if weight.ndim > 1 and min(len(weight), weight[0].numel()) >= MIN_MUON_SIDE:
            matrix = _orthogonalize(grad.lerp(mean, 0.92).flatten(1))
            # Scaled to the size of Adam's steps (Liu et al., 2025).
            return matrix.reshape(weight.shape) * 0.2 * max(matrix.shape) ** 0.5 + decay * weight
        square = state["square"].lerp_(grad.square(), 0.01) / (1 - 0.99 ** state["count"])
        return mean / (square.sqrt() + 1e-10)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Newton-Schulz steps bring every singular value near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    if len(x) >= MIN_BF16_SIDE and has_fast_bf16(x.device.type):
        x = x.bfloat16()
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.to(matrix.dtype)
