import csv
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml

from soundfence.experiments.config import load_config

QUICK = [
    "data.seconds=0.5",
    "data.t60=0.3",
    "data.test_scenes=3",
    "data.valid_scenes=2",
    "data.batch_size=2",
]
UNLOGGED = [*QUICK, "wandb.mode=disabled"]


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("localize/papr", "did you mean 'localize/paper'"),
        ("localize/paper data.node=4", "did you mean 'data.nodes'"),
        ("localize/paper trainer.max_step=4", "did you mean 'trainer.max_steps'"),
        ("localize/paper model.name=ddess", "Unknown model.name"),
        ("localize/paper model.name=srp-phat", "needs no training"),
        ("localize/paper model.width=wide", "model.width"),
        ("localize/paper model.width=0", "model.width"),
        ("localize/paper data.nodes=2", "from 3 to 128"),
        ("localize/paper data.nodes=[9,4]", "lowest, highest"),
        ("localize/paper data.nodes=4.5", "whole number"),
        ("localize/paper data.cells=5", "do not fit in distinct cells"),
        ("localize/paper data.t60=0.05", "shortest possible"),
        ("localize/paper data.t60=100", "from 0.01 to 10"),
        ("localize/paper data.speech=nowhere", "no folder"),
        ("localize/paper data=3", "must hold keys"),
        ("localize/paper optim.lr=-1", "positive"),
        ("localize/paper trainer.max_steps=0", "positive whole number"),
        ("localize/paper trainer.logger=true", "cannot be set"),
        ("localize/paper trainer.precision=7", "trainer setting"),
        ("localize/paper simulator.backend=triton", "needs Triton and CUDA"),
        ("localize/paper trainer.max_time=600", "DD:HH:MM:SS"),
        ("localize/paper data.room_side=12", "would have no effect"),
        ("localize/paper init=default model.width=32", "do not fit"),
        ("localize/paper seed", "key=value"),
        (f"localize/paper seed={10**22}", "seed is too large"),
        (f"localize/paper data.t60=[1,{10**22}]", "data.t60 is too large"),
        (f"localize/paper data.train_scenes={10**18}", "data.train_scenes"),
        ("localize/recordings", "data.manifest"),
        ("fence/poster data.zones=9", "from 1 to 8"),
        ("fence/poster data.zones=2 model.name=ddess", "same"),
    ],
)
def test_a_bad_setting_is_refused_before_any_work(arguments, cause, cli):
    assert cause in cli("train", *arguments.split(), "trainer.accelerator=cpu").error
    assert not list(Path().iterdir())


def test_an_override_reaches_every_variant_and_leaves_its_siblings():
    data = load_config("fence/default", ["data.nodes=3", "data.variants.hard.share=30"]).data
    shares, variants = data.shares_and_variants()
    assert len(shares) == 8 and {variant.nodes for variant in variants} == {3}
    zones = load_config("fence/poster", ["data.zones.left.azimuth=[0,90]"]).data.fixed_zones
    assert [zone.width for zone in zones] == [90, 60]


def test_a_config_file_extends_another_and_finds_files_beside_it():
    Path("mine").mkdir()
    Path("mine/run.yaml").write_text(
        "extends: localize/demo\ndata: {speech: voices, nodes: 8}\noptim: {lr: 1e-4}\n"
        "wandb: {group: '${oc.env:HOME}'}"
    )
    config = load_config("mine/run.yaml", ["data.train_nodes=None", "model.name=e2esl"])
    assert (config.data.nodes, config.data.train_nodes, config.data.in_cells) == (8, None, True)
    assert (config.optim.lr, config.data.speech) == (1e-4, str(Path("mine/voices").resolve()))
    assert config.model == {"name": "e2esl", "width": 512, "cells": 15}
    assert config.wandb.group == "${oc.env:HOME}"


@pytest.mark.parametrize(
    ("config", "model", "metric"),
    [
        ("localize/paper", ["model.name=e2esl", "model.width=16", "data.nodes=4"], "mae_m"),
        ("fence/poster", ["model.name=ddess", "model.width=4"], "si_sdr_db"),
    ],
)
def test_a_trained_run_is_a_model_and_is_never_overwritten(config, model, metric, cli):
    train = ["train", config, *QUICK, *model, "trainer.max_steps=2", "--out", "run"]
    assert not cli(*train).error
    stored = json.loads(Path("run/metrics.json").read_text())
    assert list(Path("run/wandb").glob("offline-run-*/*.wandb")) and list(
        Path("run/media").glob("*.png")
    )
    scored = json.loads(cli("evaluate", "run", config, *UNLOGGED, *model[2:], "--json").out)
    assert (scored["scenes"], scored["world_size"], scored["speech"]) == (3, 1, "synthetic")
    assert scored[metric] == pytest.approx(stored["test"][metric], abs=1e-4)
    assert "already exists" in cli(*train).error
    assert "cannot change" in cli("train", "--resume", "run", "seed=5").error
    assert json.loads(Path("run/metrics.json").read_text()) == stored


@pytest.mark.parametrize(
    ("limits", "steps"),
    [("data.train_scenes=6", 6), ("trainer.limit_train_batches=2", 4), ("trainer.max_steps=3", 3)],
)
def test_epochs_are_counted_in_steps(limits, steps, cli):
    settings = ["data.nodes=3", "model.name=e2esl", "model.width=16", "test=false", limits]
    assert not cli(
        "train", "localize/paper", *UNLOGGED, *settings, "trainer.max_epochs=2", "--out", "run"
    ).error
    assert json.loads(Path("run/metrics.json").read_text())["training"]["steps"] == steps


def test_a_login_with_no_server_falls_back_to_offline():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        script = (
            "import soundfence.lightning_modules.tracking as t; t.CONNECT_SECONDS = 2;"
            "from soundfence.experiments.cli import main; main()"
        )
        command = [
            sys.executable,
            "-c",
            script,
            "evaluate",
            "room-centre",
            "localize/sparse",
            *QUICK,
            "--json",
            "--out",
            "run",
        ]
        login = {"WANDB_BASE_URL": address, "WANDB_API_KEY": "0" * 40}
        printed = subprocess.check_output(command, env=os.environ | login, timeout=120)
    assert json.loads(printed)["scenes"] == 3 and list(Path("run/wandb").glob("offline-run-*"))


def test_a_run_that_diverges_says_so(cli):
    settings = [
        "data.nodes=4",
        "model.name=e2esl",
        "model.width=16",
        "optim.lr=1e30",
        "trainer.max_steps=6",
    ]
    assert "NaN" in cli("train", "localize/paper", *UNLOGGED, *settings, "--out", "run").error
    assert not Path("run/model.safetensors").exists()


def test_the_untrained_rows_score_as_theory_says(cli):
    models = "mixture,superdirective,oracle-binary,oracle-wiener"
    assert not cli(
        "ablate", "fence/poster", "--model", models, *UNLOGGED, "data.seconds=1.5", "--out", "out"
    ).error
    mixture, beam, binary, wiener = (
        {k: float(v) for k, v in row.items() if "_db" in k} for row in table("out/ablation.csv")
    )
    assert (mixture["segsnr_db"], mixture["attenuation_db"]) == (35, 0) and abs(
        mixture["si_sdr_db"]
    ) < 0.5
    assert beam["attenuation_db"] > 2 and 9 < binary["si_sdr_db"] < wiener["si_sdr_db"]


def test_evaluate_draws_the_fence(cli, monkeypatch):
    monkeypatch.setattr("soundfence.experiments.training.evaluate.PATTERN_ROOMS", 1)
    monkeypatch.setattr("soundfence.experiments.training.evaluate.PATTERN_STEP", 30)
    result = json.loads(
        cli("evaluate", "default", "fence/poster", *UNLOGGED, "--plot", "fence.png", "--json").out
    )
    assert result["lone_inside_db"] > -1 and result["lone_outside_db"] < -20
    assert Path("fence.png").stat().st_size > 10000


def test_an_ablation_equals_separate_evaluations(cli):
    models = [
        "--model",
        "srp-phat,loudest-node",
        "--nodes",
        "4,9",
        "--vary",
        "data.snr_db=40,[0,5]",
    ]
    assert not cli("ablate", "localize/paper", *models, *QUICK, "--out", "out").error
    rows = table("out/ablation.csv")
    assert len(rows) == 8 and "mae_m_5x6" in rows[0]
    (row,) = [
        r for r in rows if (r["model"], r["nodes"], r["data.snr_db"]) == ("srp-phat", "4", "40")
    ]
    alone = cli(
        "evaluate",
        "srp-phat",
        "localize/paper",
        *UNLOGGED,
        "data.nodes=4",
        "data.snr_db=40",
        "--json",
    )
    assert float(row["mae_m"]) == pytest.approx(json.loads(alone.out)["mae_m"], abs=1e-3)
    logged = next(Path("out/wandb").glob("offline-run-*/*.wandb")).read_bytes()
    assert b"ablation/table" in logged and b"ablation/mae_m_by_nodes" in logged


def test_a_key_is_varied_only_once(cli):
    twice = ["--vary", "seed=1,2", "--vary", "seed=3"]
    assert "seed twice" in cli("ablate", "localize/paper", "--model", "srp-phat", *twice).error


def test_an_ablation_trains_a_model_for_each_value(cli):
    settings = [
        "data.nodes=4",
        "model.width=16",
        "trainer.max_steps=1",
        "--vary",
        "data.cells=4,3",
        "--train",
    ]
    assert not cli(
        "ablate", "localize/paper", "--model", "e2esl", *UNLOGGED, *settings, "--out", "out"
    ).error
    configs = [
        yaml.safe_load(path.read_text())
        for path in sorted(Path("out/models").glob("*/config.yaml"))
    ]
    assert [config["model"]["cells"] for config in configs] == [4, 3]
    assert [row["data.cells"] for row in table("out/ablation.csv")] == ["4", "3"]


def test_simulated_files_can_be_located_scored_and_trained_on(cli):
    assert not cli(
        "simulate",
        "localize/sparse",
        "data.nodes=7",
        "data.t60=0.3",
        "--count",
        5,
        "--out",
        "scenes",
    ).error
    truth = json.loads(Path("scenes/scene0001/truth.json").read_text())
    found = json.loads(
        cli(
            "locate",
            "scenes/scene0001/mixture.wav",
            "--layout",
            "scenes/scene0001/layout.yaml",
            "--json",
        ).out
    )
    np.testing.assert_allclose(found["position"], truth["talker"][:2], atol=0.05)

    manifest = ["data.manifest=scenes/manifest.csv", "wandb.mode=disabled"]
    scored = json.loads(cli("evaluate", "default", "localize/recordings", *manifest, "--json").out)
    assert scored["scenes"] == 5 and scored["mae_m"] < 0.05
    assert not cli(
        "train", "localize/recordings", *manifest, "trainer.max_steps=2", "--out", "tuned"
    ).error
    tuned = json.loads(Path("tuned/metrics.json").read_text())
    assert (
        tuned["training"]["fine_tuned"]
        and tuned["test"]["scenes"] == 1
        and tuned["test"]["mae_m"] < 0.05
    )


def test_a_fence_is_fine_tuned_on_a_users_layout(cli):
    Path("array.yaml").write_text("mics: [[0, 0], [0.06, 0], [0, 0.06]]\nzones: {desk: [20, 110]}")
    settings = [*UNLOGGED, "data.layout=array.yaml"]
    assert not cli("simulate", "fence/own", *settings, "--out", "scenes").error
    assert soundfile.info("scenes/scene0002/mixture.wav").channels == 3
    assert not cli("train", "fence/own", *settings, "trainer.max_steps=2", "--out", "run").error
    assert not cli(
        "fence",
        "scenes/scene0000/mixture.wav",
        "--layout",
        "array.yaml",
        "--model",
        "run",
        "--out",
        "out",
    ).error
    assert soundfile.info("out/desk.wav").frames == 8000
