"""Speech corpora, scene samplers and the LightningDataModules that render them."""

from .fence_samplers import FenceSampler
from .localize_samplers import LocalizeSampler
from .meeting_samplers import MeetingSampler
from .module import FenceDataModule, LocalizationDataModule, MeetingDataModule
from .registration import register_sampler

__all__ = [
    "FenceDataModule",
    "FenceSampler",
    "LocalizationDataModule",
    "LocalizeSampler",
    "MeetingDataModule",
    "MeetingSampler",
    "register_sampler",
]
