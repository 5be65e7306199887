"""Configs, the command line, and what its commands do."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .config import load_config

__all__ = ["load_config"]


def __getattr__(name: str) -> Any:
    """Configs need Lightning, which takes seconds to import and which `locate` does without."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import config

    return getattr(config, name)
