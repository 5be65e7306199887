"""`soundfence reproduce`: the figures that take a GPU, with both papers' networks at full size."""

import logging
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...simulators.images import chosen_backend
from ...simulators.responses import check_backend
from ...support.errors import InputError, require, unknown
from ...support.files import write_json
from ..benchmarks.models import TRAININGS, bench_training
from ..benchmarks.simulator import bench_backends, bench_scenes
from ..benchmarks.timing import best_device, machine
from ..config import load_config
from ..printing import figure_names, print_table
from ..training.ablate import ablate
from ..training.hardware import announce
from ..training.runs import new_folder, read_json
from .published import E2ESL_CELLS, E2ESL_MAE, E2ESL_ROOMS, beside_table_iii

# Batches that keep a GPU busy. They are first guesses: none has been tuned on one.
SETTINGS = {
    "e2esl": "data.batch_size=128 data.eval_batch_size=25 data.train_seconds=0.5 "
    "optim.name=muon optim.lr=0.001",
    "pair-map": "data.batch_size=64 data.group_size=32 optim.lr=0.002",
    "beam-fence": "data.batch_size=64 data.group_size=16 optim.lr=0.004",
    "ddess": "data.batch_size=32 data.train_seconds=2.032",
    "conv-tasnet": "data.batch_size=16 data.train_seconds=2",
}
SHIPPED, FENCES = ("pair-map", "beam-fence"), ("ddess", "conv-tasnet")
EXACT_DB, GPURIR_DB = -60, -40  # the errors that pass; gpuRIR interpolates another way
MAX_MINUTES = 100_000

Rows = list[dict[str, Any]]
Tables = Iterator[tuple[str, Rows, dict[str, Any]]]  # a title, its rows, and headline figures
log = logging.getLogger(__name__)


def training_settings(network: str, seconds: int, overrides: Sequence[str]) -> list[str]:
    """The overrides come last, and so win."""
    limits = [
        f"trainer.max_time={{seconds: {seconds}}}",
        "trainer.max_steps=-1",
        "trainer.val_check_interval=5000",
    ]
    return [*SETTINGS[network].split(), *limits, *overrides]


@dataclass(frozen=True)
class Plan:
    overrides: Sequence[str]
    seconds: int
    folder: Path
    backend: str
    backends: Rows  # the check that it passed

    def settings(self, network: str, *more: str) -> list[str]:
        return training_settings(network, self.seconds, [*more, *self.overrides])

    def train_and_test(
        self, name: str, models: list[str], *more: str, nodes: Sequence[int] = ()
    ) -> Rows:
        """Trains the first of the models, and tests them all."""
        config, settings = TRAININGS[models[0]], self.settings(models[0], *more)
        torch.cuda.empty_cache()  # training is another process, which needs the memory
        return ablate(config, models, nodes, (), True, settings, self.folder / name)[1]


def _summary(result: dict[str, Any]) -> dict[str, Any]:
    training = result["about"]["training"]
    budget = {"trained_scenes": training["scenes"], "minutes": training["wall_minutes"]}
    metrics = {key: result[key] for key in ("scenes", *figure_names(result))}
    return {"model": result["model"], **metrics, **budget, "trained_in": training["precision"]}


def _checked_backends(used: str, others_too: bool) -> Rows:
    """Nothing is measured with a kernel that gives other responses than the CPU's."""
    rows = bench_backends("" if others_too else used)
    for row in rows:
        limit = GPURIR_DB if row["backend"] == "gpurir" else EXACT_DB
        row["passed"] = (row["error_db"] or limit) <= limit and row["repeats_exactly"]
    if any(row["backend"] == used and not row["passed"] for row in rows):
        print_table(rows)
        raise InputError(f"The {used} backend failed its check; choose another simulator.backend.")
    return rows


def _speed(plan: Plan) -> Tables:
    used = next((row for row in plan.backends if row["backend"] == plan.backend), {})
    if "speedup_over_gpurir" not in used:
        log.info("gpuRIR is not installed or cannot run here, so nothing is compared with it.")
    headline = {key: used.get(key) for key in ("speedup_over_gpurir", "speedup_over_gpurir_tail")}
    yield "backends", plan.backends, {"backend": plan.backend, **headline}
    scenes = bench_scenes(plan.overrides)
    yield "scenes", scenes, {"scenes_per_second": scenes[0]["scenes_per_second"]}
    yield "training", bench_training({name: plan.settings(name) for name in TRAININGS}), {}


def _e2esl(plan: Plan) -> Tables:
    results = plan.train_and_test("e2esl", ["e2esl"], nodes=list(E2ESL_MAE))[::-1]
    yield "table_iii", [row for result in results for row in beside_table_iii(result)], {}
    yield "30_nodes", [_summary(results[0])], {"e2esl_mae_m": results[0]["mae_m"]}


def _shipped(plan: Plan) -> Tables:
    """Each shipped model, trained further, beside itself."""
    for name in SHIPPED:
        rows = plan.train_and_test(name, [name, "default"], "init=default", "data.test_scenes=300")
        yield name, [_summary(row) for row in rows], {}


def _fences(plan: Plan) -> Tables:
    for name in FENCES:
        yield name, [_summary(row) for row in plan.train_and_test(name, [name])], {}


def _cells(plan: Plan) -> Tables:
    for side in (10, 8):
        # Five talkers in each cell of the paper's first test room.
        room = f"data.test_rooms=[[{E2ESL_ROOMS[0].replace('x', ', ')}, 3]]"
        scenes = [f"data.cells={side}", room, f"data.test_scenes={5 * side**2}"]
        (result,) = plan.train_and_test(f"cells-{side**2}", ["e2esl"], *scenes)
        published = {f"published_{key}": value for key, value in E2ESL_CELLS[side**2].items()}
        yield f"{side**2}_cells", [_summary(result) | published], {}


# Each part, and the networks that it trains.
PARTS: dict[str, tuple[Callable[[Plan], Tables], Sequence[str]]] = {
    "speed": (_speed, list(TRAININGS)),
    "e2esl": (_e2esl, ["e2esl"]),
    "shipped": (_shipped, SHIPPED),
    "fences": (_fences, FENCES),
    "cells": (_cells, ["e2esl"]),
}


def _earlier_figures(file: Path) -> dict[str, Any]:
    require(file.suffix.lower() == ".json", f"--figures must end in .json, not '{file}'.")
    figures = read_json(file) if file.exists() else {"parts": {}}
    parts = figures.get("parts") if isinstance(figures, dict) else None
    ours = isinstance(parts, dict) and parts.keys() <= PARTS.keys()
    require(ours, f"{file} is not a figures file; choose another --figures.")
    return figures


def _record(file: Path, name: str, part: dict[str, Any], headline: dict[str, Any]) -> None:
    figures = _earlier_figures(file) | headline
    figures["parts"][name] = part
    for key in ("card", "speech"):
        figures[key] = ", ".join(sorted({one[key] for one in figures["parts"].values()}))
    write_json(file, figures)


def reproduce(
    only: Sequence[str],
    overrides: Sequence[str],
    minutes: float,
    out: Path | None,
    file: Path | None,
) -> Path:
    """Runs the parts in order. Each table joins the file as soon as it is measured."""
    for name in set(only) - set(PARTS):
        raise unknown("part", name, PARTS)
    require(0 < minutes <= MAX_MINUTES, f"--minutes must be above 0 and at most {MAX_MINUTES:,}.")
    names = [name for name in PARTS if name in only or not only]
    on_gpu = best_device().type == "cuda"
    seconds = max(1, round(60 * minutes))
    hardware_keys = [item for item in overrides if item.startswith("trainer.")]
    announce("Measuring and training", load_config(TRAININGS["e2esl"], hardware_keys).trainer)
    # A mistake must show now, not after the first networks have been trained.
    for network in dict.fromkeys(network for name in names for network in PARTS[name][1]):
        settings = training_settings(network, seconds, overrides)
        config = load_config(TRAININGS[network], [f"model.name={network}", *settings])
        check_backend(config.simulator.backend, best_device())
        config.datamodule()
    if file:
        _earlier_figures(file)
        file.parent.mkdir(parents=True, exist_ok=True)
    folder = new_folder(out, "reproduce")
    backend = chosen_backend(config.simulator.backend, best_device())
    plan = Plan(overrides, seconds, folder, backend, _checked_backends(backend, "speed" in names))
    file = file or folder / "figures.json"
    speech = config.data.speech_name
    if speech == "synthetic":
        log.info("The speech is synthetic, with the same voices in training and test; "
                 "set data.speech=FOLDER for accuracy that can be compared.")  # fmt: skip
    for name in names:
        words = ["soundfence", "reproduce", "--only", name, "--minutes", f"{minutes:g}", *overrides]
        part: dict[str, Any] = {
            "command": shlex.join(words),
            "card": torch.cuda.get_device_name() if on_gpu else "none",
            "machine": machine(),
            "torch": torch.__version__,
            "speech": speech,
        }
        for title, rows, headline in PARTS[name][0](plan):
            print(f"\n{name}: {title}", flush=True)
            print_table(rows)
            part[title] = rows
            _record(file, name, part, headline)
    return file
