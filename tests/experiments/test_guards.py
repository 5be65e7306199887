"""What commands say first, what they refuse to replace, and how they fail."""

import os
import resource
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
import yaml

from soundfence.datamodules.workers import default_workers
from soundfence.experiments.config import load_config
from soundfence.networks import NETWORKS

QUICK = [
    "data.seconds=0.25", "data.t60=0.3", "data.test_scenes=1", "data.valid_scenes=1",
    "data.batch_size=1", "data.nodes=4", "wandb.mode=disabled", "trainer.accelerator=cpu",
]  # fmt: skip
TINY = ["localize/paper", *QUICK, "model.name=e2esl", "model.width=16", "trainer.max_steps=1"]
SPEECH = Path(__file__).parents[2] / "datamodules" / "speech"


@pytest.mark.parametrize(
    "command",
    [
        ["train", *TINY, "trainer.precision=32-true"],
        ["evaluate", "room-centre", "localize/paper", *QUICK],
        ["ablate", "--model", "room-centre", "localize/paper", *QUICK],
        ["simulate", "localize/paper", *QUICK, "--out", "scenes"],
    ],
    ids=lambda command: command[0],
)
def test_the_first_line_names_the_device_and_precision(cli, command):
    result = cli(*command, f"data.speech={SPEECH / 'test'}")
    first = result.err.splitlines()[0]
    assert not result.error and "CPU" in first and "32-true" in first


@pytest.mark.parametrize(
    "text",
    [
        *("\\" * count + "${oc.env:SECRET}" for count in range(5)),
        *("???", "\\???", "${", "a\\", "100%24{seed}", "${oc.env:${oc.env:SECRET}}"),
    ],
)
def test_text_stays_text(text, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    nested = {"trainer": {"profiler": text}, "wandb": {"project": text}}
    Path("run.yaml").write_text(yaml.safe_dump({"extends": "localize/paper", **nested}))
    config = load_config("run.yaml", [f"wandb.group={text}"])
    assert config.wandb.group == config.wandb.project == config.trainer["profiler"] == text
    Path("stored.yaml").write_text(yaml.safe_dump(config.to_dict()))
    assert load_config("stored.yaml") == config


def test_a_variable_is_not_read_for_a_number_or_a_message(cli, monkeypatch):
    monkeypatch.setenv("SECRET", "12345")
    for key in ("seed", "data.nodes", "model.width", "data.variants.a.nodes"):
        error = cli("train", "localize/paper", key + "=\\${oc.env:SECRET}").error
        assert "${oc.env:SECRET}" in error and "12345" not in error


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("take.wav", "bench --only scenes --out"),
        ("run.json", "bench --only scenes --out"),
        ("take.wav", "reproduce --only fences --figures"),
        ("run.json", "reproduce --only fences --figures"),
        ("take.wav", "report . --out"),
        ("thesis.html", "report . --out"),
        ("take.wav", "evaluate mixture fence/poster --plot"),
        ("take.wav", "evaluate mixture fence/poster --out"),
        ("take.wav", "simulate fence/poster --out"),
        ("take.wav", "sweep localize --out"),
    ],
)
def test_no_output_replaces_a_file_of_another_kind(cli, name, command):
    Path(name).write_text('{"mine": 1}')
    assert name in cli(*command.split(), name).error
    assert Path(name).read_text() == '{"mine": 1}'


@contextmanager
def file_size_limit(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_is_named_and_the_last_checkpoint_is_kept(cli):
    assert not cli("train", *TINY, "--out", "run").error
    before = Path("run/checkpoints/last.ckpt").read_bytes()
    with file_size_limit(len(before) // 2):
        result = cli("train", "--resume", "run", "trainer.max_steps=2")
    assert "File too large" in result.error
    assert [path.read_bytes() for path in Path("run/checkpoints").iterdir()] == [before]


def test_a_batch_too_large_for_the_machine_is_refused_before_it_is_rendered(cli, monkeypatch):
    monkeypatch.setattr("soundfence.datamodules.module.memory_bytes", lambda: 8e9)
    large = ["data.seconds=300", "data.nodes=128"]
    assert "GB of memory" in cli("train", *TINY, *large).error


@pytest.mark.parametrize("allocate", [torch.empty, bytearray])
def test_running_out_of_memory_is_a_short_error(cli, monkeypatch, allocate):
    monkeypatch.setattr(NETWORKS["room-centre"], "forward", lambda *_: allocate(2**56))
    assert "Out of memory" in cli("evaluate", "room-centre", "localize/paper", *QUICK).error


@pytest.mark.parametrize(
    "command", [["train", *TINY], ["evaluate", "room-centre", "localize/paper", *QUICK]]
)
def test_scoring_is_not_in_tf32(cli, command):
    scored = []

    def note(module, *_):
        if type(module) in NETWORKS.values() and not module.training:
            scored.append(torch.backends.cudnn.allow_tf32)

    with torch.nn.modules.module.register_module_forward_hook(note):
        assert not cli(*command).error
    assert scored and not any(scored) and torch.backends.cudnn.allow_tf32


def test_a_gpu_gets_workers_from_its_share_of_the_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32), raising=False)
    assert (default_workers(True, 1), default_workers(True, 8)) == (8, 3)
    assert default_workers(False, 1) == 0


def test_a_full_disk_is_named_when_audio_is_written(cli):
    with file_size_limit(40_000):
        result = cli("simulate", "fence/poster", "data.seconds=0.5", "--out", "scenes")
    assert "disk" in result.error and not list(Path("scenes").rglob("*.wav"))
