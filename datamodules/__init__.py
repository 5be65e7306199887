"""Speech corpora, scene samplers and the LightningDataModules that render them."""

from .fence_samplers import FenceSampler
from .localize_samplers import LocalizeSampler
from .registration import register_sampler

__all__ = ["FenceSampler", "LocalizeSampler", "register_sampler"]
