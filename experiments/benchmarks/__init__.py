"""`soundfence bench`. Each part returns rows of figures, on the GPU where there is one."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from ...acoustics.errors import unknown
from ...acoustics.files import write_json
from ..printing import print_table
from .commands import bench_commands, bench_memory
from .models import bench_fence, bench_localizer, bench_training
from .simulator import bench_backends, bench_scenes, bench_simulator
from .timing import machine

PARTS: dict[str, Callable[[], list[dict[str, Any]]]] = {
    "simulator": bench_simulator,
    "backends": bench_backends,
    "scenes": bench_scenes,
    "training": bench_training,
    "localizer": bench_localizer,
    "fence": bench_fence,
    "commands": bench_commands,
    "memory": bench_memory,
}


def run_benchmarks(only: Sequence[str], out: Path | None) -> None:
    for name in set(only) - set(PARTS):
        raise unknown("benchmark", name, PARTS)
    results: dict[str, Any] = {"machine": machine(), "torch": torch.__version__}
    print("{machine}; torch {torch}".format(**results))
    for name in only or PARTS:
        print(f"\n{name}: {PARTS[name].__doc__}", flush=True)
        results[name] = rows = PARTS[name]()
        print_table(rows)
        if out:
            write_json(out, results)
