"""Reading a config from its files and overrides, and the parts that it names."""

from .experiment import Config
from .layers import (
    CONFIGS,
    PATH_KEYS,
    as_overrides,
    parse_overrides,
    shipped_configs,
    stated_values,
)
from .loading import load_config, model_options

__all__ = [
    "CONFIGS",
    "PATH_KEYS",
    "Config",
    "as_overrides",
    "load_config",
    "model_options",
    "parse_overrides",
    "shipped_configs",
    "stated_values",
]
