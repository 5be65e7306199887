"""Reading a config from its files and overrides, and the parts that it names."""

from .experiment import Config
from .loading import (
    CONFIGS,
    PATH_KEYS,
    as_overrides,
    load_config,
    model_options,
    parse_overrides,
    shipped_configs,
    stated_values,
)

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
