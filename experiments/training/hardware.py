"""Where a command runs: its device and precision, and the processes that a launcher started."""

import logging
import os
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from ...support.devices import device_name, has_fast_bf16
from ...support.errors import require

log = logging.getLogger(__name__)


def without_auto(settings: dict[str, Any]) -> dict[str, Any]:
    """The trainer's settings, with the accelerator and precision that this machine gets."""
    accelerator = settings.get("accelerator", "auto")
    if accelerator == "auto":
        # Apple's GPU lacks the complex and integer operations that the simulator uses.
        accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    precision = settings.get("precision", "32-true")
    if precision == "auto":
        precision = "bf16-mixed" if has_fast_bf16(accelerator) else "32-true"
    return settings | {"accelerator": accelerator, "precision": precision}


def announce(work: str, settings: dict[str, Any], processes: int = 1) -> None:
    """A command's first line, so that nobody finds out hours later that the GPU was idle."""
    chosen = without_auto(settings)
    if chosen["accelerator"] in ("cuda", "gpu") and torch.cuda.is_available():
        device = device_name(torch.device("cuda"))
    elif chosen["accelerator"] == "cpu":
        reason = "" if torch.cuda.is_available() else " (no usable GPU)"
        device = f"the {device_name(torch.device('cpu'))}{reason}"
    else:
        device = chosen["accelerator"]
    ranks = f", in {processes} processes" if processes > 1 else ""
    log.info("%s on %s, with precision %s%s.", work, device, chosen["precision"], ranks)


@dataclass(frozen=True)
class Launch:
    """The processes that torchrun or srun has already started, of which this is one."""

    launcher: str
    devices: int  # on each node
    nodes: int

    @classmethod
    def find(cls, settings: dict[str, Any]) -> "Launch | None":
        if "LOCAL_WORLD_SIZE" in os.environ:
            devices = int(os.environ["LOCAL_WORLD_SIZE"])
            return cls("torchrun", devices, int(os.environ["WORLD_SIZE"]) // devices)
        tasks = _srun_tasks(settings)
        if tasks == 1:
            return None
        nodes = int(os.environ.get("SLURM_STEP_NUM_NODES") or os.environ.get("SLURM_NNODES", "1"))
        even = tasks % nodes == 0 and "," not in os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
        require(even, "srun must start as many tasks on every node; give it --ntasks-per-node.")
        return cls("srun", tasks // nodes, nodes)


def _srun_tasks(settings: dict[str, Any]) -> int:
    """SLURM_NTASKS only says what was reserved; a batch script has it with or without srun."""
    environment = os.environ
    # `srun --pty bash` starts one shell, whatever it reserves.
    if not SLURMEnvironment.detect() or "SLURM_PTY_PORT" in environment:
        return 1
    if "SLURM_STEP_NUM_TASKS" in environment:
        return int(environment["SLURM_STEP_NUM_TASKS"])
    # A container's wrapper may pass on only the variables that Lightning reads.
    batch_script = environment.get("ENVIRONMENT") == "BATCH" or "SLURM_GTIDS" in environment
    placed = {"SLURM_PROCID", "SLURM_NTASKS_PER_NODE"} <= environment.keys()
    several = (settings.get("devices"), settings.get("num_nodes")) != (1, 1)
    return int(environment["SLURM_NTASKS"]) if placed and several and not batch_script else 1


def cluster_environment(launch: Launch | None, nodes: Any) -> ClusterEnvironment | None:
    """Left to itself, Lightning takes any SLURM allocation for a launch by srun."""
    if launch and launch.launcher == "srun":
        # Lightning insists on this variable, which `srun --ntasks` does not set.
        os.environ["SLURM_NTASKS_PER_NODE"] = str(launch.devices)
        return SLURMEnvironment(auto_requeue=False)
    if TorchElasticEnvironment.detect() or not SLURMEnvironment.detect():
        return None
    require(
        nodes == 1 or "NODE_RANK" in os.environ,
        f"trainer.num_nodes={nodes} needs a process on each node; start the command with srun.",
    )
    return LightningEnvironment()
