"""Real processes: DDP on gloo, torchrun, SLURM's environment, signals and kills."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from soundfence.experiments.processes import soundfence_command

SBATCH = Path(__file__).parents[2] / "examples" / "train.sbatch"
SCENES = [
    "data.seconds=0.25",
    "data.t60=0.3",
    "data.nodes=4",
    "data.test_scenes=5",
    "data.valid_scenes=1",
]
COMMON = [*SCENES, "data.batch_size=2", "trainer.accelerator=cpu", "trainer.precision=32-true"]
TINY = ["localize/paper", *COMMON, "model.name=e2esl", "model.width=16", "wandb.mode=disabled"]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return str(listener.getsockname()[1])


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")


def wait_for(condition, process):
    deadline = time.monotonic() + 240
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)


def assert_same_weights(first, second, **tolerance):
    weights = [load_file(Path(run) / "model.safetensors") for run in (first, second)]
    for one in weights if tolerance else []:
        # Attention ignores its keys' bias, so Adam moves that by rounding noise alone.
        for key in [key for key in one if key.endswith("in_proj_bias")]:
            del one[key]
    torch.testing.assert_close(*weights, **{"rtol": 0, "atol": 0} | tolerance)


def metrics(run):
    return json.loads((Path(run) / "metrics.json").read_text())


def test_two_processes_make_one_run_and_score_each_scene_once(cli):
    settings = ["localize/paper", *COMMON, "trainer.max_steps=3", "trainer.val_check_interval=2"]
    subprocess.run(
        soundfence_command("train", *settings, "trainer.devices=2"), check=True, timeout=300
    )
    (run,) = Path("runs").iterdir()
    assert len(list(run.glob("wandb/offline-run-*"))) == 1
    assert metrics(run)["training"]["scenes"] == 12
    alone = json.loads(
        cli("evaluate", run, "localize/paper", *COMMON, "wandb.mode=disabled", "--json").out
    )
    assert metrics(run)["test"]["scenes"] == alone["scenes"] == 5
    assert metrics(run)["test"]["mae_m"] == pytest.approx(alone["mae_m"], abs=1e-6)


def test_a_fence_is_scored_alike_when_one_rank_has_no_scene(cli):
    arguments = [
        "evaluate",
        "oracle-wiener",
        "fence/poster",
        "data.seconds=1.5",
        "data.test_scenes=1",
    ]
    arguments += ["wandb.mode=disabled", "trainer.accelerator=cpu", "--json"]
    two = json.loads(
        subprocess.check_output(soundfence_command(*arguments, "trainer.devices=2"), timeout=300)
    )
    assert two == json.loads(cli(*arguments).out) | {"world_size": 2}


def test_two_torchrun_nodes_learn_what_one_process_would_from_both_batches(cli):
    settings = [*TINY, "trainer.max_steps=3"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    launcher += [
        "--master-addr=127.0.0.1",
        "--local-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    train = soundfence_command("train", *settings, "--out", "two")[1:]
    nodes = [subprocess.Popen([*launcher, f"--node-rank={rank}", *train]) for rank in range(2)]
    assert [node.wait(300) for node in nodes] == [0, 0]
    assert not cli("train", *settings, "data.batch_size=4", "--out", "one").error
    assert metrics("two")["training"]["world_size"] == 2
    assert_same_weights("one", "two", atol=5e-5)


def saved_step(run):
    checkpoint = Path(run) / "checkpoints" / "last.ckpt"
    return torch.load(checkpoint, weights_only=True)["global_step"] if checkpoint.exists() else 0


def test_signals_and_kills_change_no_weight(cli):
    settings = [*TINY, "optim.name=muon", "trainer.max_steps=150", "trainer.val_check_interval=7"]
    settings += [
        "trainer.log_every_n_steps=1",
        "trainer.limit_val_batches=0",
        "data.train_scenes=50",
        "test=false",
    ]
    history = Path("broken/history.jsonl")

    def steps():
        return history.read_text().count("train/loss") if history.exists() else 0

    where = ["--out", "broken"]
    for number in (signal.SIGINT, signal.SIGTERM):
        before = steps()
        process = subprocess.Popen(soundfence_command("train", *settings, *where))
        wait_for(lambda before=before: steps() > before + 2, process)
        process.send_signal(number)
        assert process.wait(120) == 128 + number
        assert saved_step("broken") == steps() < 150
        where = ["--resume", "broken"]

    die_while_saving = (
        "import os, torch; from soundfence.experiments.cli import main\n"
        "save, calls = torch.save, []\n"
        "def cut(state, file):\n"
        "    calls.append(1); save(state, file)\n"
        "    if len(calls) == 4: file.truncate(1000); os.kill(os.getpid(), 9)\n"
        "torch.save = cut; main()"
    )
    before = saved_step("broken")
    killed = subprocess.run(
        [sys.executable, "-c", die_while_saving, "train", *where, "checkpoint_seconds=0"]
    )
    assert killed.returncode == -9 and saved_step("broken") == before + 3

    assert not cli(
        "train",
        *where,
        "checkpoint_seconds=60",
        "trainer.limit_val_batches=1",
        "trainer.val_check_interval=70",
    ).error
    assert not cli(
        "train",
        *settings,
        "trainer.limit_val_batches=1",
        "trainer.val_check_interval=1000",
        "--out",
        "whole",
    ).error
    assert_same_weights("broken", "whole")
    assert [path.name for path in Path("broken/checkpoints").iterdir()] == ["last.ckpt"]


# Starts two tasks as srun would. Once, it warns one of them of the time limit.
SRUN = """#!/bin/bash
for rank in 0 1; do
  SLURM_PROCID=$rank SLURM_LOCALID=$rank "$@" & tasks+=($!)
done
if [ ! -f requeued ]; then
  while [ ! -s runs/slurm-7/history.jsonl ] && kill -0 "${tasks[0]}"; do sleep 0.02; done
  kill -USR1 "${tasks[1]}"
fi
wait "${tasks[0]}"; first=$?; wait "${tasks[1]}"; second=$?
exit $((first > second ? first : second))
"""


def test_the_sbatch_file_survives_a_requeue():
    Path("bin").mkdir()
    for name, script in (("srun", SRUN), ("scontrol", '#!/bin/bash\necho "$@" > requeued')):
        Path("bin", name).write_text(script)
        Path("bin", name).chmod(0o755)
    slurm = {"JOB_ID": "7", "JOB_NAME": "train", "JOB_NUM_NODES": "1", "NNODES": "1", "NODEID": "0"}
    slurm |= {"NTASKS": "2", "NTASKS_PER_NODE": "2", "NODELIST": "127.0.0.1"}
    environment = os.environ | {f"SLURM_{key}": value for key, value in slurm.items()}
    environment |= {
        "PATH": f"{Path('bin').resolve()}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    }
    job = [
        "bash",
        SBATCH,
        *TINY,
        "wandb.mode=offline",
        "trainer.max_steps=60",
        "trainer.log_every_n_steps=1",
    ]

    def submit():
        return subprocess.run(
            job, env=environment | {"MASTER_PORT": free_port()}, timeout=300
        ).returncode

    assert submit() == 138 and Path("requeued").read_text() == "requeue 7\n"
    assert 0 < saved_step("runs/slurm-7") < 60
    assert submit() == 0
    assert metrics("runs/slurm-7")["training"]["scenes"] == 60 * 2 * 2
    assert (
        len({path.name for path in Path("runs/slurm-7/wandb").glob("offline-run-*/*.wandb")}) == 1
    )
