"""The parts that make up each task, and all that the commands do differently for it."""

from dataclasses import dataclass

from ...datamodules.module import (
    FenceDataModule,
    LocalizationDataModule,
    MeetingDataModule,
    SceneDataModule,
)
from ...lightning_modules.meeting_module import MeetingModule
from ...lightning_modules.metrics import METRICS, SceneMetric
from ...lightning_modules.modules import FenceModule, LocalizationModule, TaskModule


@dataclass(frozen=True)
class Task:
    default_model: str
    default_config: str  # of a sweep that names none
    DataModule: type[SceneDataModule]
    Module: type[TaskModule]
    headline: tuple[str, ...]  # the metrics that charts show
    nodes_are_subsets: bool  # whether fewer microphones can be cut from the same scenes
    has_gain_pattern: bool  # what `evaluate --plot` draws

    @property
    def metrics(self) -> dict[str, type[SceneMetric]]:
        return METRICS[self.Module.task]


TASKS = {
    "localize": Task(
        default_model="pair-map",
        default_config="localize/paper",
        DataModule=LocalizationDataModule,
        Module=LocalizationModule,
        headline=("mae_m", "accuracy"),
        nodes_are_subsets=True,
        has_gain_pattern=False,
    ),
    "fence": Task(
        default_model="beam-fence",
        default_config="fence/poster",
        DataModule=FenceDataModule,
        Module=FenceModule,
        headline=("segsnr_db", "attenuation_db", "si_sdr_db", "pesq_nb", "pesq_wb", "stoi"),
        nodes_are_subsets=False,  # a smaller ring is another array
        has_gain_pattern=True,
    ),
    "meeting": Task(
        default_model="by-place",
        default_config="meeting/room",
        DataModule=MeetingDataModule,
        Module=MeetingModule,
        headline=("der", "sdr_db", "count_right"),
        nodes_are_subsets=True,
        has_gain_pattern=False,
    ),
}
