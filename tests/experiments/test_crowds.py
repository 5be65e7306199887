"""The crowd's scenes, its metrics, and the training of its part of pair-map."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist

from soundfence.inference.model_files import load_model
from soundfence.lightning_modules.localization_metrics import (
    CountAccuracy,
    TalkerPrecision,
    TalkerRecall,
)

SMALL = ["data.seconds=1", "data.t60=0.3", "data.talkers=2", "data.test_scenes=2"]
NOBODY = [np.nan, np.nan]


def test_a_worked_example_of_the_metrics():
    talkers = [[[0, 0], [0.4, 0], [3, 3]], [[1, 1], NOBODY, NOBODY]]
    # The first answer is nearest to the second talker, but only it can stand for the first.
    # In the second scene, two answers share one talker.
    answers = [[[0.25, 0], [0.6, 0], [3, 3.31]], [[1, 1.1], [1, 0.9], NOBODY]]
    figures = [
        float(kind()(torch.tensor(answers), torch.tensor(talkers)))
        for kind in (TalkerPrecision, TalkerRecall, CountAccuracy)
    ]
    assert figures == pytest.approx([(2 / 3 + 1 / 2) / 2, (2 / 3 + 1) / 2, 1 / 2])


def test_simulate_writes_every_talker_and_no_noise_source(cli):
    settings = ["data.seconds=0.5", "data.t60=0.3", "data.talkers=4", "data.fans=1"]
    assert not cli("simulate", "localize/crowd", *settings, "--count", 1, "--out", "out").error
    truth = json.loads(Path("out/scene0000/truth.json").read_text())
    assert truth["talkers"] == truth["sources"][:4] and len(truth["sources"]) == 5
    assert pdist(np.array(truth["talkers"])[:, :2]).min() >= 1


def test_every_localizer_is_scored_at_each_node_count(cli):
    models = ["--model", "default,srp-phat", "--nodes", "6,8"]
    assert not cli("ablate", "localize/crowd", *SMALL, *models, "--out", "run").error
    rows = csv.DictReader(Path("run/ablation.csv").read_text().splitlines())
    recall = {(row["model"], row["nodes"]): float(row["recall"]) for row in rows}
    assert len(recall) == 4 and recall["default", "8"] == 1 and recall["srp-phat", "8"] <= 0.5


def test_scenes_with_one_talker_to_find_have_no_figures_for_a_crowd(cli):
    scored = cli("evaluate", "room-centre", "localize/sparse", *SMALL[:2], SMALL[3], "--json")
    assert "recall" not in json.loads(scored.out)


def test_training_on_crowds_changes_all_of_that_part_and_nothing_else(cli):
    steps = ["trainer.max_steps=2", "data.batch_size=1", "data.valid_scenes=1", "test=false"]
    assert not cli("train", "localize/crowd", "init=default", *SMALL, *steps, "--out", "run").error
    before, after = (load_model(m, "localize").network.state_dict() for m in ("default", "run"))
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    assert changed == {key for key in before if key.startswith("crowd.")}
