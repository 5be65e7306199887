"""What every network has in common."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn


@dataclass
class NoOptions:
    pass


class Network(nn.Module):
    """Built from its `Options` dataclass alone, so that a model file can say how to rebuild it.

    Options named `cells`, `mics` or `zones` are filled in from the data.
    """

    task: ClassVar[str]
    Options: ClassVar[type] = NoOptions

    def __init__(self, options: Any = None) -> None:
        super().__init__()
        self.options = options or self.Options()

    def loss(self, batch: Any) -> Tensor:
        raise NotImplementedError

    @classmethod
    def learns(cls) -> bool:
        return cls.loss is not Network.loss


def full_precision(like: Tensor) -> torch.autocast:
    """Phases, correlations and distances need more than bf16's three digits."""
    return torch.autocast(like.device.type, enabled=False)
