"""One LightningModule per task, torchmetrics metrics, and callbacks."""

from .fence_metrics import PESQ, SISDR, STOI, Attenuation, Fenced, RawPESQ, SegSNR, WideBandPESQ
from .localization_metrics import (
    MAE,
    CellAccuracy,
    InsideRadius,
    MedianError,
    SnappedMAE,
    Within30cm,
)
from .metrics import METRICS, SceneMetric, register_metric
from .modules import FenceModule, LocalizationModule
from .scoring import Answer, FenceScoring, LocalizationScoring
from .supervision import WholeCheckpoints

__all__ = [
    "MAE",
    "METRICS",
    "PESQ",
    "SISDR",
    "STOI",
    "Answer",
    "Attenuation",
    "CellAccuracy",
    "FenceModule",
    "FenceScoring",
    "Fenced",
    "InsideRadius",
    "LocalizationModule",
    "LocalizationScoring",
    "MedianError",
    "RawPESQ",
    "SceneMetric",
    "SegSNR",
    "SnappedMAE",
    "WholeCheckpoints",
    "WideBandPESQ",
    "Within30cm",
    "register_metric",
]
