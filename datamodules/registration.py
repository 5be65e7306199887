"""Adding a kind of scene."""

from collections.abc import Callable
from typing import TypeVar

from ..support.errors import InputError, require
from ..support.plugins import register
from .fence_samplers import FenceSampler
from .fence_scenes import FenceScenes
from .localize_samplers import LocalizeSampler
from .localize_scenes import LocalizeScenes
from .meeting_samplers import MeetingSampler
from .meeting_scenes import MeetingScenes
from .sampler import Sampler

Kind = TypeVar("Kind", bound=type[Sampler])
TASK_SCENES = {
    LocalizeSampler: LocalizeScenes,
    FenceSampler: FenceScenes,
    MeetingSampler: MeetingScenes,
}


def register_sampler(name: str) -> Callable[[Kind], Kind]:
    """A class decorator. `data.scenes=NAME` then chooses the sampler, in its own task."""
    require(isinstance(name, str), 'Give the sampler a name: @register_sampler("my-scenes").')

    def decorate(kind: Kind) -> Kind:
        for base, scenes in TASK_SCENES.items():
            if isinstance(kind, type) and issubclass(kind, base):
                _check(kind, base)
                register(scenes.samplers, "sampler", name, kind)
                return kind
        raise InputError(
            f"'{name}' must be a subclass of LocalizeSampler, FenceSampler or MeetingSampler."
        )

    return decorate


def _check(kind: type[Sampler], base: type[Sampler]) -> None:
    require(kind.sample is not Sampler.sample, f"{kind.__name__} needs a method 'sample'.")
    require(
        issubclass(kind.Settings, base.Settings) and "__dataclass_fields__" in vars(kind.Settings),
        f"{kind.__name__}.Settings must be a @dataclass, derived from {base.__name__}.Settings.",
    )
