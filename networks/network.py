"""What every network has in common."""

import json
from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..support.errors import InputError, require


@dataclass
class NoOptions:
    pass


class Network(nn.Module):
    """Built from its `Options` dataclass alone, so that a model file can say how to rebuild it.

    Options named `cells`, `mics` or `zones` are filled in from the data.
    """

    task: ClassVar[str]
    Options: ClassVar[type] = NoOptions
    # Whether every batch's loss depends on every weight. DDP then need not search for the others.
    uses_all_weights: ClassVar[bool] = False
    # The layers or tensors that each version of the stored format added, by their dotted names.
    # Older files lack them, and open with those as they are in a network that is newly built.
    added_layers: ClassVar[dict[int, tuple[str, ...]]] = {}

    def __init__(self, options: Any = None) -> None:
        super().__init__()
        self.options = options or self.Options()

    def loss(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def stored_options(self) -> dict[str, Any]:
        """As model files and checkpoints hold them."""
        values = {
            option.name: getattr(self.options, option.name) for option in fields(self.options)
        }
        for key, value in values.items():
            try:
                json.dumps(value)
            except TypeError:
                raise InputError(
                    f"{type(self).__name__}.Options.{key} is of type {type(value).__name__}, but a "
                    "model file can rebuild only numbers, text, None, and lists or dicts of them."
                ) from None
        return values

    @classmethod
    def learns(cls) -> bool:
        return cls.loss is not Network.loss

    @classmethod
    def check_definition(cls) -> None:
        """Builds one, to find the slips that would otherwise show late, or never."""
        name = cls.__name__
        is_dataclass = "__dataclass_fields__" in vars(cls.Options)
        require(is_dataclass, f"{name}.Options must be a @dataclass.")
        for option in fields(cls.Options):
            has_default = option.default is not MISSING or option.default_factory is not MISSING
            require(has_default, f"{name}.Options.{option.name} needs a default.")
        options = cls.Options()
        network = cls(options)
        # Its model file would hold the defaults, whatever it was trained with.
        require(network.options is options, f"{name} must call super().__init__(options).")
        network.stored_options()
        # It would be taken to need no training, and be scored with random weights.
        require(
            cls.learns() or not any(w.requires_grad for w in network.parameters()),
            f"{name} has weights to train, but no method 'loss'. "
            "If they are trained already, freeze them with requires_grad_(False).",
        )

    def check_output(self, name: str, output: object, **axes: int | None) -> None:
        """Refuses a tensor that lacks these axes. One of size None may have any size above 1."""
        shape = list(output.shape) if isinstance(output, Tensor) else []
        if len(shape) != len(axes) or not all(
            size == wanted if wanted else size > 1
            for size, wanted in zip(shape, axes.values(), strict=True)
        ):
            wanted = ", ".join(f"{axis}={size}" if size else axis for axis, size in axes.items())
            found = shape if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise InputError(f"{type(self).__name__}'s {name} must be [{wanted}], not {found}.")


def full_precision(like: Tensor) -> torch.autocast:
    """Phases, correlations and distances need more than bf16's three digits."""
    return torch.autocast(like.device.type, enabled=False)
