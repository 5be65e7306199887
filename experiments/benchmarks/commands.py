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
from ...acoustics.files import write_yaml
from ..processes import soundfence_command
from .models import one_scene
from .timing import seconds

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


def bench_memory() -> list[dict[str, Any]]:
    """long recordings, of localize/sparse's nodes and the poster's array."""
    rows = []
    for config, words in (
        ("localize/sparse", ["locate", "--window", "2"]),
        ("fence/poster", ["fence", "--out", "zones"]),
    ):
        for minutes in (3, 30):
            with _recording(config, 60 * minutes) as (folder, files):
                command = [sys.executable, "-c", PEAK_MEMORY, *soundfence_command(*words, *files)]
                start = time.perf_counter()
                peak = int(subprocess.check_output(command, cwd=folder))
                spent = time.perf_counter() - start
            megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
            rows.append(
                {"command": words[0], "minutes": minutes, "seconds": spent, "peak_mb": megabytes}
            )
    return rows
