import json
from pathlib import Path

import pytest
import torch

from soundfence.experiments.benchmarks import simulator
from soundfence.experiments.config import load_config
from soundfence.experiments.papers import reproduce
from soundfence.simulators import kernel_torch

SMALL = [
    "data.batch_size=1",
    "data.valid_scenes=1",
    "data.test_scenes=5",
    "data.seconds=0.25",
    "data.train_seconds=0.25",
    "data.t60=0.25",
    "data.workers=0",
    "trainer.max_steps=1",
    "wandb.mode=disabled",
]


def test_parts_that_are_run_apart_add_up_in_one_file(cli, monkeypatch):
    monkeypatch.setattr(reproduce, "bench_training", lambda settings: [{"networks": len(settings)}])
    # A key that only localization has is fine where only localization runs.
    for words in (["speed"], ["e2esl", "data.train_nodes=4", "model.width=8"]):
        assert not cli("reproduce", "--only", *words, *SMALL, "--figures", "all.json").error
    figures = json.loads(Path("all.json").read_text())
    speed, e2esl = figures["parts"].values()
    assert all(row["passed"] for row in speed["backends"])
    assert figures["scenes_per_second"] == speed["scenes"][0]["scenes_per_second"] > 0
    assert (figures["card"] == "none") == (not torch.cuda.is_available())
    assert figures["speech"] == "synthetic"
    assert e2esl["command"].startswith("soundfence reproduce --only e2esl --minutes 5 data.")
    table = {(row["nodes"], row["room"]): row for row in e2esl["table_iii"]}
    assert len(table) == 11 * 6 and table[20, "6x9"]["published_mae_m"] == 0.4075
    rooms = [row["mae_m"] for (nodes, room), row in table.items() if nodes == 30 and room != "all"]
    assert figures["e2esl_mae_m"] == pytest.approx(sum(rooms) / 5)
    assert e2esl["30_nodes"][0]["trained_scenes"] == 1


def test_figures_outlive_a_later_failure(cli, monkeypatch):
    def run_out(_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(reproduce, "bench_scenes", run_out)
    with pytest.raises(torch.OutOfMemoryError):
        cli("reproduce", "--out", "run")
    assert json.loads(Path("run/figures.json").read_text())["parts"]["speed"]["backends"]


@pytest.mark.parametrize("network", reproduce.TRAININGS)
def test_only_the_minutes_limit_a_training_run(network):
    settings = [f"model.name={network}", *reproduce.training_settings(network, 90, [])]
    limits = load_config(reproduce.TRAININGS[network], settings).trainer
    assert limits["max_steps"] == -1 and limits["max_time"] == {"seconds": 90}


@pytest.mark.parametrize("gain", [1.01, float("nan")])
def test_a_wrong_backend_gives_no_figures(cli, monkeypatch, gain):
    right = kernel_torch.add_images
    monkeypatch.setattr(kernel_torch, "add_images", lambda *given: gain * right(*given))
    result = cli("reproduce", "--only", "e2esl", "simulator.backend=torch", *SMALL, "--out", "run")
    assert "The torch backend failed its check" in result.error
    assert not list(Path().glob("run/*"))


def test_gpurir_is_timed_on_the_same_rooms_with_and_without_its_tail(monkeypatch):
    """On a clock that a stand-in moves by a second for each second of exact response."""
    clock = [0.0]

    def advance(by):
        clock[0] += by

    def simulate(rooms, device, backend="numba"):
        advance(sum(room.seconds for room in rooms) * (1 if backend == "gpurir" else 0.01))
        return torch.ones(3)

    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    monkeypatch.setattr(simulator, "best_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(simulator, "_installed", lambda name: True)
    monkeypatch.setattr(simulator, "load_gpurir", lambda device: None)
    monkeypatch.setattr(simulator, "simulate", simulate)
    monkeypatch.setattr(
        simulator, "room_responses", lambda _, room, rate, share: advance(share * room.seconds)
    )
    rows = {row["backend"]: row for row in simulator.bench_backends()}
    assert rows["triton"]["speedup_over_gpurir"] == pytest.approx(100)
    assert rows["triton"]["speedup_over_gpurir_tail"] == pytest.approx(25)


@pytest.mark.parametrize(
    "words, cause",
    [
        (["--only", "e2els"], "e2esl"),
        (["--minutes", "0"], "--minutes must be above 0"),
        (["--minutes", "nan"], "--minutes must be above 0"),
        (["data.speach=x"], "data.speech"),
        (["data.speech=nowhere"], "There is no folder"),
        (["--figures", "notes.json"], "notes.json is not a figures file"),
        (["--figures", "notes.json/more.json"], "notes.json"),
    ],
)
def test_a_mistake_is_refused_before_any_work(cli, words, cause):
    Path("notes.json").write_text("[1]")
    assert cause in cli("reproduce", *words).error
    assert not Path("runs").exists() and Path("notes.json").read_text() == "[1]"
