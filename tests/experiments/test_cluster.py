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

from soundfence.experiments.training.processes import soundfence_command
from soundfence.experiments.training.trainers import build_trainer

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


def slurm(**more):
    """What the first task of a job finds in its environment."""
    usual = {"JOB_ID": 7, "JOB_NAME": "job", "NNODES": 1, "NODEID": 0, "PROCID": 0, "LOCALID": 0}
    return {f"SLURM_{key}": str(value) for key, value in (usual | more).items()}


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
    # Inside an allocation of one task, which must not keep it to one process.
    subprocess.run(
        soundfence_command("train", *settings, "trainer.devices=2"),
        env=os.environ | slurm(NTASKS=1, NTASKS_PER_NODE=1, STEP_NUM_TASKS=1),
        check=True,
        timeout=300,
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


@pytest.mark.parametrize(
    ("variables", "asked", "processes", "started_by_srun"),
    [
        ({"NTASKS": 8}, 1, 1, False),
        ({"NTASKS": 8, "NNODES": 2, "GTIDS": 0}, 2, 2, False),
        ({"NTASKS": 2, "NTASKS_PER_NODE": 2, "GTIDS": 0}, 2, 2, False),
        ({"NTASKS": 8, "STEP_NUM_TASKS": 8, "PTY_PORT": 1}, 2, 2, False),
        ({"NTASKS": 4, "STEP_NUM_TASKS": 4, "NNODES": 2}, 1, 4, True),
        ({"NTASKS": 2, "STEP_NUM_TASKS": 2}, 2, 2, True),
        ({"NTASKS": 2, "NTASKS_PER_NODE": 2}, 2, 2, True),
    ],
)
def test_only_srun_starts_processes_for_slurm(
    variables, asked, processes, started_by_srun, monkeypatch
):
    monkeypatch.setattr(os, "environ", os.environ | slurm(**variables))
    trainer = build_trainer({"accelerator": "cpu", "devices": asked, "num_nodes": 1}, [])
    environment = trainer._accelerator_connector.cluster_environment
    assert trainer.world_size == processes
    assert environment.creates_processes_externally == started_by_srun


@pytest.mark.parametrize(
    ("variables", "asked", "cause"),
    [
        ({"NTASKS": 4, "STEP_NUM_TASKS": 4}, "trainer.devices=2", "trainer.devices=4"),
        ({"NTASKS": 3, "STEP_NUM_TASKS": 3, "NNODES": 2}, "seed=0", "--ntasks-per-node"),
        ({"NTASKS": 2, "NNODES": 2, "GTIDS": 0}, "trainer.num_nodes=2", "with srun"),
    ],
)
def test_processes_that_would_wait_for_ever_are_refused(variables, asked, cause, cli, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ | slurm(**variables))
    assert cause in cli("train", *TINY, asked).error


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
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        before = steps()
        command = soundfence_command("train", *settings, "data.workers=2", *where)
        process = subprocess.Popen(command, start_new_session=True, stderr=subprocess.PIPE)
        wait_for(lambda before=before: steps() > before + 2, process)
        os.killpg(process.pid, number)
        assert b"Traceback" not in process.communicate(timeout=120)[1]
        assert process.returncode == 128 + number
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
        "data.workers=0",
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


def test_ctrl_c_in_an_ablation_saves_its_training_which_then_continues(cli):
    ablate = ["ablate", *TINY, "--model", "e2esl", "--train", "--out", "out"]
    ablate += ["trainer.max_steps=100", "trainer.log_every_n_steps=1"]
    process = subprocess.Popen(soundfence_command(*ablate), start_new_session=True)
    run = Path("out/models/e2esl-1")
    wait_for((run / "history.jsonl").exists, process)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(120) == 128 + signal.SIGINT and 0 < saved_step(run) < 100
    assert not cli(*ablate).error
    assert (run / "history.jsonl").read_text().count("train/loss") == 100


# Starts two tasks as srun would. Once, it warns one of them of the time limit.
SRUN = """#!/bin/bash
for rank in 0 1; do
  SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=$rank SLURM_LOCALID=$rank "$@" & tasks+=($!)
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
    environment = os.environ | slurm(
        JOB_NUM_NODES=1, NTASKS=2, NTASKS_PER_NODE=2, NODELIST="127.0.0.1", GTIDS=0
    )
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
