"""The meeting task's figures, against pyannote.metrics and worked examples, and its commands."""

import csv
import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

from soundfence.acoustics.turns import joined
from soundfence.lightning_modules import DER, SDR, CountRight, TalkerError

SMALL = ["data.seconds=7", "data.talkers=2", "data.nodes=4", "data.t60=0.25", "data.sway=0"]
SMALL += ["data.test_scenes=1", "wandb.mode=disabled"]


def annotation(people):
    whole = Annotation()
    for person, turns in enumerate(people):
        for turn in turns:
            whole[Segment(*turn), person] = str(person)
    return whole


@pytest.mark.parametrize("found", [0, 2, 3, 4])
def test_der_is_pyannotes(found):
    rng = np.random.default_rng(found)
    people = [joined(np.sort(rng.uniform(1, 40, 8))) for _ in range(7)]
    true = people[:3]
    guess = [joined(one + rng.uniform(-0.5, 0.5, (len(one), 1))) for one in people[:found]][::-1]
    metric, peer = DER(), DiarizationErrorRate(collar=0.25)
    metric.update(guess, true)
    theirs = peer(annotation(true), annotation(guess), uem=Timeline([Segment(0, 42)]))
    assert float(metric.compute()) == pytest.approx(theirs, abs=1e-5)


def test_sdr_finds_each_talkers_track_and_forgives_a_short_delay():
    generator = torch.Generator().manual_seed(0)
    speech, noise = torch.randn(2, 2, 64000, generator=generator)
    speech[0, 32000:] = speech[1, :32000] = speech[1, -200:] = 0
    metric = SDR()
    metric.update((speech.roll(100, 1) + 0.1 * math.sqrt(0.5) * noise).flip(0), speech)
    assert metric.recorded() == pytest.approx([20, 20], abs=0.3)


def test_a_missed_talker_counts_against_the_count_and_the_positions():
    error, count, turn = TalkerError(), CountRight(), np.array([[0, 1]])
    error.update(torch.tensor([[3.0, 4.1], [1.2, 1]]), torch.tensor([[1.0, 1], [2, 2], [3, 4]]))
    assert error.recorded() == pytest.approx([0.2, math.inf, 0.1], abs=1e-5)
    count.update(2 * [turn], 3 * [turn])
    count.update(2 * [turn], 2 * [turn])
    assert count.compute() == 0.5


def test_rows_are_compared_over_node_counts_and_reach_the_dashboard(cli):
    models = ["--model", "default,nearest-mic,oracle-masks", "--nodes", "3,4"]
    assert not cli("ablate", "meeting/room", *SMALL, *models, "--out", "runs/nodes").error
    table = csv.DictReader(Path("runs/nodes/ablation.csv").read_text().splitlines())
    rows = {(row["model"], row["nodes"]): row for row in table}
    ours, nearest, oracle = (rows[name, "4"] for name in models[1].split(","))
    assert len(rows) == 6 and float(ours["count_right"]) == 1 and float(ours["der"]) < 0.1
    assert min(float(ours["sdr_db"]), float(oracle["sdr_db"])) > float(nearest["sdr_db"]) + 4
    assert not cli("report", "runs", "--out", "page.html").error
    assert "DER (%)" in Path("page.html").read_text("utf-8")


def test_the_peers_row_runs_or_says_what_to_install(cli, monkeypatch):
    command = ["evaluate", "wpe-auxiva", "meeting/room", *SMALL, "data.nodes=2", "--json"]
    result = json.loads(cli(*command).out)
    assert result["sdr_db"] > -10 and result["der"] is None
    monkeypatch.setitem(sys.modules, "nara_wpe", None)
    assert "pip install nara-wpe" in cli(*command).error
