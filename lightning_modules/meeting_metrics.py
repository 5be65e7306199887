"""Who spoke when, how clean their tracks are, and where they were.

Each `update` takes one meeting, and records a row for each of its true talkers. A figure of the
whole meeting stands in the first of them. `preds` and `target` need not be in the same order.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import normalize
from torchmetrics.functional.audio import signal_distortion_ratio

from ..acoustics.stft import stft
from ..acoustics.turns import joined, speaking
from ..networks.meetings import Voices
from .localization_metrics import InsideRadius, MedianError
from .metrics import SceneMetric, register_metric
from .scoreboard import Columns, Scoreboard

COLLAR = 0.25  # seconds, centred on each start and end of a true turn, that are not scored
SDR_TAPS = 512
MUTED_SDR_DB = -30.0

People = Sequence[np.ndarray]  # each one's turns


def diarization_error(found: People, true: People, collar: float = COLLAR) -> float:
    """Missed, false and confused speech, as a share of the true speech. Overlap counts."""
    changes = np.concatenate([np.ravel(turns) for turns in true])
    collars = joined(changes[:, None] + [-collar / 2, collar / 2], pause=0)
    edges = np.unique(np.concatenate([np.ravel(turns) for turns in (*found, *true, collars)]))
    middles = (edges[1:] + edges[:-1]) / 2
    seconds = np.diff(edges) * ~speaking([collars], middles)[0]
    said, heard = speaking(true, middles), speaking(found, middles)
    shared = (said * seconds) @ heard.T
    right = shared[linear_sum_assignment(shared, maximize=True)].sum()
    return max(np.maximum(said.sum(0), heard.sum(0)) @ seconds - right, 0) / (said.sum(0) @ seconds)


def matching_tracks(tracks: Tensor, speech: Tensor) -> np.ndarray:
    """[talker]: the track of each, by their spectrograms. One who was missed shares the likest."""
    found, true = (normalize(stft(audio).abs().flatten(1)) for audio in (tracks, speech))
    likeness = (true @ found.T).numpy(force=True)
    chosen = likeness.argmax(1)
    talkers, own = linear_sum_assignment(likeness, maximize=True)
    chosen[talkers] = own
    return chosen


def _of_meeting(value: float, talkers: int) -> list[float]:
    return [value] + [math.nan] * (talkers - 1)


@register_metric("der", "meeting")
class DER(SceneMetric):
    """The diarization error rate, as a mean over meetings."""

    higher_is_better = False

    def update(self, turns: People | None, true_turns: People) -> None:
        error = math.nan if turns is None else diarization_error(turns, true_turns)
        self.record(_of_meeting(error, len(true_turns)))


@register_metric("sdr_db", "meeting")
class SDR(SceneMetric):
    """BSS-eval's, against the dry speech, so it does not depend on the microphone followed."""

    higher_is_better = True

    def update(self, preds: Tensor, target: Tensor) -> None:
        """[talker, sample] each"""
        ratios = torch.full((len(target),), MUTED_SDR_DB)
        for talker, track in enumerate(matching_tracks(preds, target) if len(preds) else ()):
            if preds[track].any():
                ratios[talker] = signal_distortion_ratio(
                    preds[track], target[talker], filter_length=SDR_TAPS
                )
        self.record(ratios)


@register_metric("count_right", "meeting")
class CountRight(SceneMetric):
    """The share of meetings with as many people found as there were."""

    higher_is_better = True

    def update(self, turns: People | None, true_turns: People) -> None:
        right = math.nan if turns is None else float(len(turns) == len(true_turns))
        self.record(_of_meeting(right, len(true_turns)))


def _paired(positions: Tensor, radii: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    """The answer and its radius for each place. One who was missed gets NaN, and a radius of 0."""
    distances = torch.cdist(places[:, :2], positions[:, :2]).nan_to_num(1e9)
    talkers, own = linear_sum_assignment(distances.numpy(force=True))
    answers, reach = torch.full_like(places[:, :2], math.nan), torch.zeros_like(places[:, 0])
    answers[talkers], reach[talkers] = positions[own, :2], radii[own]
    return answers, reach


@register_metric("median_m", "meeting")
class TalkerError(MedianError):
    """The median distance on the floor plan. One who was missed is infinitely far off."""

    def update(self, positions: Tensor | None, places: Tensor) -> None:  # type: ignore[override]
        if positions is None:
            self.record([math.nan] * len(places))
        else:
            super().update(_paired(positions, positions[:, 0], places)[0], places)


@register_metric("inside_radius", "meeting")
class TalkerInsideRadius(InsideRadius):
    def update(self, positions: Tensor | None, radii: Tensor | None, places: Tensor) -> None:  # type: ignore[override]
        if positions is None or radii is None:
            self.record([math.nan] * len(places))
        else:
            answers, reach = _paired(positions, radii, places)
            super().update(answers, places, reach)


class MeetingScoreboard(Scoreboard):
    """A row for each talker of each meeting."""

    task = "meeting"
    FACTS = ("scene", "talker", "nodes", "found")

    def update(self, batch: Any, output: Sequence[Voices]) -> None:
        for place, voices in enumerate(output):
            one = slice(place, place + 1)
            only = replace(
                batch,
                mixture=batch.mixture[one],
                scenes=batch.scenes[one],
                talkers=batch.talkers[one],
            )
            super().update(only, voices)

    def read(self, batch: Any, output: Voices) -> tuple[dict[str, Any], dict[str, Any]]:
        (scene,), (truth,) = batch.scenes, batch.talkers
        positions, radii = (
            None if values is None else torch.as_tensor(values).double()
            for values in (output.positions, output.radii)
        )
        inputs = {
            "preds": output.tracks,
            "target": truth.speech,
            "turns": output.turns,
            "true_turns": truth.turns,
            "positions": positions,
            "radii": radii,
            "places": torch.from_numpy(truth.places),
        }
        count = len(truth.turns)
        facts = {
            "scene": [scene.index] * count,
            "talker": np.arange(count),
            "nodes": [batch.mixture.shape[1]] * count,
            "found": [len(output.tracks)] * count,
        }
        return inputs, facts

    def details(self, columns: Columns) -> dict[str, Any]:
        return {"talkers": len(columns["scene"])}
