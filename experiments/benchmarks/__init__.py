"""`soundfence bench`. Each part returns rows of figures, on the GPU where there is one."""

import os
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ...acoustics.errors import unknown
from ...acoustics.files import write_json
from ..printing import print_table
from .commands import bench_commands, bench_memory
from .models import bench_fence, bench_localizer, bench_training
from .simulator import bench_scenes, bench_simulator
from .timing import best_device

PARTS = {
    "simulator": bench_simulator,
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
    device = best_device()
    machine = f"{torch.get_num_threads()} of {os.cpu_count()} {platform.machine()} cores"
    if device.type == "cuda":
        machine = f"{torch.cuda.get_device_name(device)}, {machine}"
    results: dict[str, Any] = {"machine": machine, "torch": torch.__version__}
    print(f"{machine}; torch {torch.__version__}")
    for name in only or PARTS:
        print(f"\n{name}: {PARTS[name].__doc__}", flush=True)
        results[name] = rows = PARTS[name]()
        print_table(rows, list(dict.fromkeys(key for row in rows for key in row)))
        if out:
            write_json(out, results)
