"""The poster's three criteria, with SI-SDR and STOI."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional.audio import scale_invariant_signal_distortion_ratio as si_sdr

from ..acoustics.zones import MAX_ZONES
from .metrics import SceneMetric, mean_with_interval
from .modules import Fenced
from .perceptual import MAX_WAITING, Judges

FRAME = 512
ACTIVE_RANGE_DB = 40.0
MAX_ATTENUATION_DB = 80.0
PERCEPTUAL = ("pesq_nb", "pesq_wb", "stoi")
CRITERIA = ("segsnr_db", "attenuation_db", "si_sdr_db", *PERCEPTUAL)


def pass_segsnr(wanted: Tensor, passed: Tensor) -> Tensor:
    """dB, over the frames within 40 dB of the loudest, each limited to [-10, 35]."""
    signal, error = (x.unfold(-1, FRAME, FRAME).square().sum(-1) for x in (wanted, wanted - passed))
    ratio = (10 * torch.log10(signal / (error + 1e-30))).clamp(-10, 35)
    active = signal > signal.amax(-1, keepdim=True) * 10 ** (-ACTIVE_RANGE_DB / 10)
    return ratio.where(active, 0).sum(-1) / active.sum(-1)


def block_attenuation(unwanted: Tensor, leaked: Tensor) -> Tensor:
    """dB; larger is better. Limited, so that one muted clip does not make the mean infinite."""
    ratio = unwanted.square().sum(-1) / leaked.square().sum(-1)
    return (10 * torch.log10(ratio)).clamp(max=MAX_ATTENUATION_DB)


class FenceMetrics(SceneMetric):
    """A row for each zone of each scene.

    SegSNR needs a talker in the zone, attenuation needs a sound outside it, and the rest need both.
    """

    COLUMNS = ("zone", "double_talk", "azimuth", "gain_db", *CRITERIA)

    def __init__(self, scenes: int) -> None:
        super().__init__(scenes, MAX_ZONES)
        self.judges = Judges(torch.get_num_threads())

    def update(self, batch: Any, fenced: Fenced) -> None:
        figures = {
            "double_talk": fenced.wanted.any(-1) & fenced.unwanted.any(-1),
            "gain_db": -block_attenuation(batch.mixture[:, :1], fenced.output),
            "segsnr_db": pass_segsnr(fenced.wanted, fenced.passed),
            "attenuation_db": block_attenuation(fenced.unwanted, fenced.leaked),
        }
        ratios = si_sdr(fenced.output, fenced.wanted)
        # A muted output has no error either, and would score 0 dB.
        ratios = ratios.where(fenced.output.any(-1), -MAX_ATTENUATION_DB)
        figures["si_sdr_db"] = ratios.where(figures["double_talk"], torch.nan)
        for place, zone in np.ndindex(*ratios.shape):
            scene = batch.scenes[place]
            row = {name: values[place, zone].item() for name, values in figures.items()}
            row |= {
                "zone": zone,
                "azimuth": scene.azimuths[0] if len(scene.azimuths) == 1 else np.nan,
            }
            if row["double_talk"]:
                clips = (x[place, zone].cpu().numpy() for x in (fenced.wanted, fenced.output))
                self.judges.submit((scene.index, zone, row), *clips)
            else:
                self.record(scene.index, zone, row)
        self.finish(leave=MAX_WAITING)

    def finish(self, leave: int = 0) -> None:
        for (scene, zone, row), scores in self.judges.collect(leave):
            self.record(scene, zone, row | scores)

    def summarize(self, columns: dict[str, np.ndarray]) -> dict[str, Any]:
        summary: dict[str, Any] = {}
        for name in CRITERIA:
            summary |= mean_with_interval(name, columns[name], columns["scene"])
        due = columns["double_talk"] > 0
        summary["double_talk_clips"] = int(due.sum())
        for name in PERCEPTUAL:
            summary[f"{name}_unscored"] = int(np.isnan(columns[name][due]).sum())
        return summary
