"""Speech corpora, scene samplers and the LightningDataModules that render them."""

from .fence_samplers import FenceSampler
from .localize_samplers import LocalizeSampler
from .module import FenceDataModule, LocalizationDataModule
from .registration import register_sampler

__all__ = [
    "FenceDataModule",
    "FenceSampler",
    "LocalizationDataModule",
    "LocalizeSampler",
    "register_sampler",
]
