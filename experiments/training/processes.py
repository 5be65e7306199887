"""Running soundfence in a process of its own, so that a crash ends only that process."""

import os
import subprocess
import sys

import torch

# Not for a child: a W&B service that stops with this process, and its place among srun's tasks.
OWN = ("WANDB_SERVICE", "SLURM_PROCID", "SLURM_STEP_")


def soundfence_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "soundfence.experiments.cli", *map(str, arguments)]


def child_environment(**extra: str) -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if not key.startswith(OWN)} | extra


def run_child(*arguments: object) -> int:
    """Its exit status. If this process is stopped meanwhile, the child first gets to save."""
    child = subprocess.Popen(soundfence_command(*arguments), env=child_environment(), stdout=2)
    try:
        return child.wait()
    finally:
        child.terminate()
        child.wait()


def worker_environments(workers: int | None) -> list[dict[str, str]]:
    """One for each GPU; with none, one for each core up to four. They share the cores evenly."""
    gpus = [str(gpu) for gpu in range(torch.cuda.device_count())]
    if gpus and "CUDA_VISIBLE_DEVICES" in os.environ:
        gpus = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[: len(gpus)]
    cores = torch.get_num_threads()
    count = workers or len(gpus) or min(cores, 4)
    environments = [
        child_environment(OMP_NUM_THREADS=str(max(1, cores // count))) for _ in range(count)
    ]
    for place, environment in enumerate(environments if gpus else []):
        environment["CUDA_VISIBLE_DEVICES"] = gpus[place % len(gpus)]
    return environments
