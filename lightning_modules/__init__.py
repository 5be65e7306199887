"""One LightningModule per task, torchmetrics metrics, and callbacks."""

from .fence_metrics import PESQ, SISDR, STOI, Attenuation, Fenced, RawPESQ, SegSNR, WideBandPESQ
from .localization_metrics import (
    MAE,
    CellAccuracy,
    CountAccuracy,
    InsideRadius,
    MedianError,
    SnappedMAE,
    TalkerPrecision,
    TalkerRecall,
    Within30cm,
)
from .meeting_metrics import DER, SDR, CountRight, TalkerError, TalkerInsideRadius
from .meeting_module import MeetingModule
from .metrics import METRICS, SceneMetric, register_metric
from .modules import FenceModule, LocalizationModule
from .scoring import Answer, FenceScoring, LocalizationScoring, MeetingScoring
from .supervision import WholeCheckpoints

__all__ = [
    "DER",
    "MAE",
    "METRICS",
    "PESQ",
    "SDR",
    "SISDR",
    "STOI",
    "Answer",
    "Attenuation",
    "CellAccuracy",
    "CountAccuracy",
    "CountRight",
    "FenceModule",
    "FenceScoring",
    "Fenced",
    "InsideRadius",
    "LocalizationModule",
    "LocalizationScoring",
    "MedianError",
    "MeetingModule",
    "MeetingScoring",
    "RawPESQ",
    "SceneMetric",
    "SegSNR",
    "SnappedMAE",
    "TalkerError",
    "TalkerInsideRadius",
    "TalkerPrecision",
    "TalkerRecall",
    "WholeCheckpoints",
    "WideBandPESQ",
    "Within30cm",
    "register_metric",
]
