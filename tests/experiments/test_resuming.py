"""Stopped work continues, and a mistake in continuing it loses nothing."""

import json
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import soundfile

from soundfence.experiments.training import leases
from soundfence.experiments.training.runs import Run
from soundfence.networks import NETWORKS

SCENES = [
    "localize/paper", "data.nodes=4", "data.seconds=0.25", "data.t60=0.3", "data.test_scenes=2",
    "data.valid_scenes=1", "data.batch_size=1", "wandb.mode=disabled", "trainer.accelerator=cpu",
]  # fmt: skip
TINY = [*SCENES, "model.name=e2esl", "model.width=16", "trainer.max_steps=2", "test=false"]


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr("soundfence.lightning_modules.scoring.Scoring._show", lambda *_: None)


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def steps(run):
    return json.loads(Path(run, "metrics.json").read_text())["training"]["steps"]


def corpus(folder, seed):
    """Corpora of any seed have the same names and sizes."""
    rng = np.random.default_rng(seed)
    for speaker in ("ann", "bob", "cy", "di"):
        Path(folder, speaker).mkdir(parents=True, exist_ok=True)
        soundfile.write(Path(folder, speaker, "one.wav"), 0.1 * rng.normal(size=16000), 16000)


def test_a_bad_override_leaves_the_run_as_it_was(cli):
    assert not cli("train", *TINY, "--out", "run").error
    before = snapshot("run")
    for override, cause in [
        ("trainer.precision=7", "trainer setting"),
        ("trainer.max_steps=1", "at step 2"),
        ("trainer.gradient_clip_algorithm=none", "trainer setting"),
        ("data.variants.new.share=1", "cannot change"),
        ("data.noise=noise", "cannot change"),
        ("trainer.limit_val_batches=0.01", "trainer setting"),
    ]:
        assert cause in cli("train", "--resume", "run", "trainer.max_steps=3", override).error
        assert snapshot("run") == before
    assert not cli("train", "--resume", "run", "trainer.max_steps=3").error
    assert steps("run") == 3 and "max_steps: 3" in Path("run/config.yaml").read_text()


def test_a_checkpoint_that_is_cut_altered_or_gone_is_named(cli):
    assert not cli("train", *TINY, "--out", "run").error
    file = Path("run/checkpoints/last.ckpt")
    whole = file.read_bytes()
    half = len(whole) // 2
    for content in (
        b"",
        whole[:5000],
        whole[:half],
        whole[:half] + bytes(999) + whole[half + 999 :],
    ):
        file.write_bytes(content)
        assert "last.ckpt is damaged" in cli("train", "--resume", "run").error
    shutil.rmtree(file.parent)
    before = snapshot("run")
    assert "checkpoint is gone" in cli("train", "--resume", "run").error
    assert snapshot("run") == before


@pytest.mark.parametrize("version_1", [False, True])
def test_a_corpus_may_move_but_not_change(cli, version_1):
    corpus("voices", 0)
    corpus("others", 1)
    assert not cli("train", *TINY, "data.speech=voices", "--out", "run").error
    if version_1:
        about = json.loads(Path("run/run.json").read_text())
        del about["inputs"]
        Path("run/run.json").write_text(json.dumps(about))
    before, resume = snapshot("run"), ["train", "--resume", "run", "trainer.max_steps=3"]
    assert "does not hold what" in cli(*resume, "data.speech=others").error
    assert snapshot("run") == before
    shutil.move("voices", "moved")
    assert not cli(*resume, "data.speech=moved").error and steps("run") == 3


def test_a_layout_may_move_but_not_change(cli):
    layout = "mics: [[0, 0], [0.06, 0], [0, 0.06]]\nzones: {desk: [20, 110]}"
    Path("array.yaml").write_text(layout)
    settings = [*SCENES[2:], "test=false", "trainer.max_steps=1", "trainer.limit_val_batches=0"]
    assert not cli("train", "fence/own", *settings, "data.layout=array.yaml", "--out", "run").error
    Path("other.yaml").write_text(layout.replace("110", "120"))
    assert "does not hold what" in cli("train", "--resume", "run", "data.layout=other.yaml").error
    shutil.move("array.yaml", "moved.yaml")
    assert not cli("train", "--resume", "run", "data.layout=moved.yaml").error


@pytest.mark.parametrize("again", [[*TINY, "--out"], ["--resume"]])
def test_a_run_that_was_killed_as_it_began_is_taken_up(cli, monkeypatch, again):
    def kill(*_):
        raise SystemExit(137)

    with monkeypatch.context() as patch:
        patch.setattr("soundfence.experiments.training.runs.write_json", kill)
        assert cli("train", *TINY, "--out", "run").error == 137
    Path("run/.partial1-run.json").touch()
    assert "not empty" in cli("train", *TINY, "seed=1", "--out", "run").error
    assert not cli("train", *again, "run").error and steps("run") == 2


def test_a_live_run_is_left_alone_even_where_flock_does_not_reach(cli, monkeypatch):
    assert not cli("train", *TINY, "--out", "run").error
    monkeypatch.setattr(leases, "LEASE_SECONDS", 6.0)
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    with Run.open(Path("run")).held():
        assert "in use" in cli("train", "--resume", "run").error
        marker = Path("run/.lease").read_text()
    # As another machine leaves it when it loses power.
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.5)
    Path("run/.lease").write_text(re.sub("host=.*", "host=other", marker).replace("=6.0", "=0.5"))
    assert not cli("train", "--resume", "run").error


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_ablation_says_what_it_kept_and_continues(cli, monkeypatch, number):
    ablate = ["ablate", *SCENES, "--model", "room-centre", "--vary", "seed=1,2,3", "--out"]
    assert not cli(*ablate, "whole").error
    kind, calls = NETWORKS["room-centre"], []
    forward = kind.forward

    def counted(*arguments):
        calls.append(1)
        if len(calls) == 4:
            signal.raise_signal(number)
        return forward(*arguments)

    monkeypatch.setattr(kind, "forward", counted)
    stopped = cli(*ablate, "out")
    assert stopped.error == 128 + number and "Kept 1 of 3 settings" in stopped.err
    assert "other settings" in cli(*ablate, "out", "data.t60=0.4").error
    assert not cli(*ablate, "out").error and len(calls) == 4 + 2 * 2
    for name in ("ablation.csv", "scenes.csv", "metrics.json"):
        assert Path("out", name).read_text() == Path("whole", name).read_text()
    assert "already exists" in cli(*ablate, "out").error


def test_a_variants_noise_may_move_but_not_change(cli):
    for seed, folder in enumerate(("hum", "fans")):
        corpus(folder, seed)
    noise = ["data.point_noise=1", "data.noise=hum", "data.variants={a: {noise: fans}, b: {}}"]
    assert not cli("train", *TINY, *noise, "--out", "run").error
    Path("hum").rename("moved")
    assert not cli("train", "--resume", "run", "data.noise=moved").error
    assert str(Path("fans").resolve()) in Path("run/config.yaml").read_text()
    corpus("other", 2)
    refused = cli("train", "--resume", "run", "data.variants.a.noise=other")
    assert "data.variants.a.noise does not hold" in refused.error
