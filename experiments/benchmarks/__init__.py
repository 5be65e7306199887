"""`soundfence bench`. Each part returns rows of figures, on the GPU where there is one."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from ...support.errors import require, unknown
from ...support.files import write_json
from ..printing import print_table
from ..training.hardware import announce
from ..training.runs import read_json
from .commands import bench_commands, bench_memory
from .crowds import bench_crowd
from .meetings import bench_meeting, bench_meeting_length
from .models import bench_fence, bench_localizer, bench_training
from .simulator import (
    bench_backends,
    bench_furnished,
    bench_movement,
    bench_scenes,
    bench_simulator,
)
from .timing import machine

PARTS: dict[str, Callable[[], list[dict[str, Any]]]] = {
    "simulator": bench_simulator,
    "furnished": bench_furnished,
    "movement": bench_movement,
    "backends": bench_backends,
    "scenes": bench_scenes,
    "training": bench_training,
    "localizer": bench_localizer,
    "crowd": bench_crowd,
    "fence": bench_fence,
    "meeting": bench_meeting,
    "meeting-length": bench_meeting_length,
    "commands": bench_commands,
    "memory": bench_memory,
}


def _check_out(out: Path) -> None:
    require(out.suffix.lower() == ".json", f"--out must end in .json, not '{out}'.")
    if out.exists():
        earlier = read_json(out)
        ours = isinstance(earlier, dict) and earlier.keys() - PARTS.keys() == {"machine", "torch"}
        require(ours, f"{out} does not hold benchmarks; choose another --out.")


def run_benchmarks(only: Sequence[str], out: Path | None) -> None:
    for name in set(only) - set(PARTS):
        raise unknown("benchmark", name, PARTS)
    if out:
        _check_out(out)
    announce("Timing", {"precision": "auto"})
    results: dict[str, Any] = {"machine": machine(), "torch": torch.__version__}
    print("{machine}; torch {torch}".format(**results))
    for name in only or PARTS:
        print(f"\n{name}: {PARTS[name].__doc__}", flush=True)
        results[name] = rows = PARTS[name]()
        print_table(rows)
        if out:
            write_json(out, results)
