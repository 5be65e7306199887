"""The poster's three criteria, with SI-SDR and STOI.

Signals are [..., sample] at 16 kHz. `preds` is a zone's output and `target` its true signal.
`double_talk`, [...], limits a figure to the clips in which there is a sound outside the zone too.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional.audio import scale_invariant_signal_distortion_ratio

from ..networks.fencing import Separation
from ..processing.perceptual import narrow_band_pesq, raw_pesq, stoi_score, wide_band_pesq
from .judges import Judgement, judge
from .metrics import SceneMetric, register_metric
from .scoreboard import Columns, Scoreboard

SEGMENT = 512  # samples
SEGMENT_RANGE_DB = (-10, 35)
ACTIVE_RANGE_DB = 40.0
MAX_ATTENUATION_DB = 80.0
MAX_WAITING = 64  # clips that are held for their judges


class Fenced(NamedTuple):
    """[batch, zone, sample] at the reference microphone, in the poster's letters."""

    output: Tensor  # r′
    wanted: Tensor  # p
    passed: Tensor  # p′
    unwanted: Tensor  # b
    leaked: Tensor  # b′

    @classmethod
    def of(cls, batch: Any, separation: Separation) -> "Fenced":
        signals, apply = separation
        wanted = batch.parts[:, :-1]
        others = 1 - torch.eye(batch.parts.shape[1], device=wanted.device)[:-1]
        unwanted = torch.einsum("zp,bpms->bzms", others, batch.parts)
        return cls(signals, wanted[:, :, 0], apply(wanted), unwanted[:, :, 0], apply(unwanted))


def attenuation_db(after: Tensor, before: Tensor) -> Tensor:
    """Limited, so that one muted clip does not make the mean infinite."""
    ratio = before.square().sum(-1) / after.square().sum(-1)
    return (10 * torch.log10(ratio)).clamp(max=MAX_ATTENUATION_DB)


@register_metric("segsnr_db", "fence")
class SegSNR(SceneMetric):
    """Of the target after the fence's filters, over the segments within 40 dB of its loudest."""

    higher_is_better = True

    def update(self, passed: Tensor, target: Tensor) -> None:
        signal, error = (
            x.unfold(-1, SEGMENT, SEGMENT).square().sum(-1) for x in (target, target - passed)
        )
        ratio = (10 * torch.log10(signal / (error + 1e-30))).clamp(*SEGMENT_RANGE_DB)
        active = signal > signal.amax(-1, keepdim=True) * 10 ** (-ACTIVE_RANGE_DB / 10)
        self.record(ratio.where(active, 0).sum(-1) / active.sum(-1))


@register_metric("attenuation_db", "fence")
class Attenuation(SceneMetric):
    """By how much the fence's filters lower all that is outside the zone."""

    higher_is_better = True

    def update(self, leaked: Tensor, unwanted: Tensor) -> None:
        self.record(attenuation_db(leaked, unwanted))


@register_metric("si_sdr_db", "fence")
class SISDR(SceneMetric):
    higher_is_better = True

    def update(self, preds: Tensor, target: Tensor, double_talk: Tensor | None = None) -> None:
        ratios = scale_invariant_signal_distortion_ratio(preds, target)
        # A muted output has no error either, and would score 0 dB.
        ratios = ratios.where(preds.any(-1), -MAX_ATTENUATION_DB)
        self.record(ratios.where(_due(target, double_talk), torch.nan))


def _due(target: Tensor, double_talk: Tensor | None) -> Tensor:
    return target.any(-1) if double_talk is None else double_talk


class Perceptual(SceneMetric):
    """Scored by other processes, while the next scenes are simulated.

    torchmetrics' own PESQ and STOI keep no value for each clip, and raise on a silent one.
    """

    higher_is_better = True
    measure: ClassVar[Callable[[np.ndarray, np.ndarray], float]]

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.waiting: deque[Judgement | None] = deque()

    def update(self, preds: Tensor, target: Tensor, double_talk: Tensor | None = None) -> None:
        due = _due(target, double_talk).flatten().tolist()
        clips = (x.reshape(len(due), -1).float().numpy(force=True) for x in (target, preds))
        for is_due, clean, heard in zip(due, *clips, strict=True):
            self.waiting.append(judge(type(self).measure, clean, heard) if is_due else None)
        self._collect(leave=MAX_WAITING)

    def on_scale(self, score: float) -> float:
        return score

    def _collect(self, leave: int = 0) -> None:
        while len(self.waiting) > leave:
            judgement = self.waiting.popleft()
            self.record(self.on_scale(judgement.score) if judgement else math.nan)

    def sync(self, *arguments: Any, **options: Any) -> None:
        """`compute` begins with this, on one rank too."""
        self._collect()
        super().sync(*arguments, **options)

    def forward(self, *arguments: Any, **inputs: Any) -> Any:
        self._collect()
        return super().forward(*arguments, **inputs)

    def reset(self) -> None:
        self.waiting.clear()
        super().reset()


@register_metric("pesq_nb", "fence")
class PESQ(Perceptual):
    """Narrow band, as MOS-LQO."""

    measure = narrow_band_pesq


@register_metric("pesq_raw", "fence")
class RawPESQ(PESQ):
    """Narrow band, on the poster's scale of −0.5 to 4.5."""

    def on_scale(self, score: float) -> float:
        return raw_pesq(score)


@register_metric("pesq_wb", "fence")
class WideBandPESQ(Perceptual):
    measure = wide_band_pesq


@register_metric("stoi", "fence")
class STOI(Perceptual):
    measure = stoi_score


class FenceScoreboard(Scoreboard):
    """A row for each zone of each scene."""

    task = "fence"
    FACTS = ("scene", "zone", "nodes", "double_talk", "azimuth", "gain_db")

    def read(self, batch: Any, output: Fenced) -> tuple[dict[str, Any], dict[str, Any]]:
        scenes, zones, _ = output.output.shape
        preds, target, passed, unwanted, leaked = (x.flatten(0, 1) for x in output)
        double_talk = target.any(-1) & unwanted.any(-1)
        inputs = {
            "preds": preds,
            "target": target,
            "passed": passed,
            "unwanted": unwanted,
            "leaked": leaked,
            "double_talk": double_talk,
        }
        lone = [one.azimuths[0] if len(one.azimuths) == 1 else np.nan for one in batch.scenes]
        facts = {
            "scene": np.repeat([scene.index for scene in batch.scenes], zones),
            "zone": np.tile(np.arange(zones), scenes),
            "nodes": [batch.mixture.shape[1]] * len(preds),
            "double_talk": double_talk,
            "azimuth": np.repeat(lone, zones),
            "gain_db": -attenuation_db(output.output, batch.mixture[:, :1]),
        }
        return inputs, facts

    def details(self, columns: Columns) -> dict[str, Any]:
        due = columns["double_talk"] > 0
        unscored = {
            f"{name}_unscored": int(np.isnan(columns[name][due]).sum())
            for name in ("pesq_nb", "pesq_wb", "stoi")
        }
        return {"double_talk_clips": int(due.sum()), **unscored}
