"""Whole commands, as users run them."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import soundfile

from ...acoustics import SAMPLE_RATE
from ...support.files import write_yaml
from ..training.processes import soundfence_command
from .models import one_scene
from .timing import seconds

TINY_TRAINING = (
    "localize/e2esl-narrow model.width=16 data.nodes=4 data.batch_size=20 data.valid_scenes=2 "
    "test=false wandb.mode=disabled"
)
# A small parent of its own, because a child's peak starts from its parent's size.
PEAK_MEMORY = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@contextmanager
def _recording(config: str, length: int) -> Iterator[tuple[Path, list[Any]]]:
    """A scratch folder, and the arguments that name a recording and its layout."""
    audio, layout = one_scene(config)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_yaml(folder / "layout.yaml", layout.to_dict())
        with soundfile.SoundFile(folder / "take.wav", "w", SAMPLE_RATE, len(audio)) as file:
            for _ in range(max(1, length * SAMPLE_RATE // audio.shape[1])):
                file.write(0.5 * audio.T / abs(audio).max())
        yield folder, [folder / "take.wav", "--layout", folder / "layout.yaml"]


def bench_commands() -> list[dict[str, Any]]:
    """from start to exit, on 2 s from 30 nodes or 4 s from 9 microphones."""
    with (
        _recording("localize/paper", 2) as (folder, room),
        _recording("fence/poster", 4) as (_, array),
    ):
        commands = {
            "python -c 'import torch'": [sys.executable, "-c", "import torch"],
            "--help": soundfence_command("--help"),
            "locate": soundfence_command("locate", *room),
            "locate --plot": soundfence_command("locate", *room, "--plot", folder / "room.png"),
            "fence": soundfence_command("fence", *array, "--out", folder / "zones"),
        }
        run = partial(subprocess.run, check=True, capture_output=True)
        return [
            {"command": name, "seconds": seconds(partial(run, words), 3)}
            for name, words in commands.items()
        ]


def _time_and_peak(folder: Path, *words: object) -> dict[str, float]:
    start = time.perf_counter()
    command = [sys.executable, "-c", PEAK_MEMORY, *soundfence_command(*words)]
    peak = int(subprocess.check_output(command, cwd=folder))
    return {
        "seconds": time.perf_counter() - start,
        "peak_mb": peak / (2**20 if sys.platform == "darwin" else 2**10),
    }


def bench_memory() -> list[dict[str, Any]]:
    """long recordings, and a long training run of a tiny E2ESL."""
    rows = []
    for config, words in (
        ("localize/sparse", ["locate", "--window", "2"]),
        ("fence/poster", ["fence", "--out", "zones"]),
    ):
        for minutes in (3, 30):
            with _recording(config, 60 * minutes) as (folder, files):
                figures = _time_and_peak(folder, *words, *files)
            rows.append({"command": words[0], "input": f"{minutes} minutes", **figures})
    for scenes in (1000, 10_000):
        with tempfile.TemporaryDirectory() as name:
            steps = f"trainer.max_steps={scenes // 20}"
            figures = _time_and_peak(Path(name), "train", *TINY_TRAINING.split(), steps)
        rows.append({"command": "train", "input": f"{scenes:,} scenes", **figures})
    return rows
