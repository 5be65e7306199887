"""The parts that make up each task."""

from dataclasses import dataclass

from ...datamodules.module import FenceDataModule, LocalizationDataModule, SceneDataModule
from ...lightning_modules.fence_metrics import CRITERIA, FenceMetrics
from ...lightning_modules.illustrations import illustrate_fence, illustrate_location
from ...lightning_modules.localization_metrics import LocalizationMetrics
from ...lightning_modules.metrics import SceneMetric
from ...lightning_modules.modules import FenceModule, LocalizationModule, TaskModule
from ...lightning_modules.scoring import Illustrator


@dataclass(frozen=True)
class Task:
    default_model: str
    DataModule: type[SceneDataModule]
    Module: type[TaskModule]
    Metrics: type[SceneMetric]
    illustrate: Illustrator
    headline: tuple[str, ...]  # the metrics that charts show


TASKS = {
    "localize": Task(
        "pair-map",
        LocalizationDataModule,
        LocalizationModule,
        LocalizationMetrics,
        illustrate_location,
        ("mae_m", "accuracy"),
    ),
    "fence": Task(
        "beam-fence",
        FenceDataModule,
        FenceModule,
        FenceMetrics,
        illustrate_fence,
        CRITERIA,
    ),
}
