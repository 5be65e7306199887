import csv
import gzip
import json
import math
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from soundfence.acoustics import InputError
from soundfence.experiments.config import load_config
from soundfence.experiments.sweeps import hosted, local
from soundfence.experiments.sweeps.spec import Parameter, Spec
from soundfence.experiments.training import leases
from soundfence.experiments.training.processes import soundfence_command
from soundfence.experiments.training.runs import Run
from soundfence.support.errors import Stopped

TINY = [
    "model.name=e2esl", "model.width=16", "data.nodes=4", "data.seconds=0.25", "data.t60=0.3",
    "data.valid_scenes=3", "data.batch_size=1", "trainer.max_steps=4", "trainer.accelerator=cpu",
]  # fmt: skip


def sweep_file(parameters, **more):
    command = ["${env}", "soundfence", "train", "localize/paper", *TINY, "${args_no_hyphens}"]
    content = {"method": "grid", "metric": {"name": "valid/mae_m"}, "command": command}
    Path("sweep.yaml").write_text(yaml.safe_dump(content | {"parameters": parameters} | more))
    return "sweep.yaml"


def trials(folder="out"):
    return list(csv.DictReader(Path(folder, "trials.csv").read_text().splitlines()))


@pytest.mark.parametrize(
    ("spec", "share", "expected"),
    [
        ({"min": 2, "max": 5}, 0.99, 5),
        ({"min": 2.0, "max": 4}, 0.25, 2.5),
        ({"distribution": "log_uniform_values", "min": 1e-4, "max": 1e-2}, 0.5, 1e-3),
        ({"distribution": "log_uniform", "min": 0, "max": 2}, 0.5, math.e),
        ({"distribution": "inv_log_uniform", "min": 0, "max": 2}, 0.5, 1 / math.e),
        ({"distribution": "q_log_uniform_values", "min": 8, "max": 100, "q": 8}, 0.5, 32),
        ({"distribution": "normal", "mu": 3, "sigma": 2}, 0.8413447, 5),
        ({"values": [1, 2, 3], "probabilities": [0.1, 0.1, 0.8]}, 0.25, 3),
        ({"value": 7}, 0.9, 7),
        ({"distribution": "beta"}, 0.3, 0.3),
        ({"distribution": "beta", "a": 2}, 0.25, 0.5),  # its CDF is x²
        ({"distribution": "q_beta", "b": 2, "q": 0.2}, 0.8, 0.6),  # 1 - (1 - x)²
    ],
)
def test_distributions_are_those_of_wandbs_docs(spec, share, expected):
    assert Parameter("key", spec).at(share) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("parameters", "more", "cause"),
    [
        ({"optim.rl": {"values": [1]}}, {}, "did you mean 'optim.lr'"),
        ({"optim.lr": {"min": 0.1, "max": 0.2}}, {}, "grid needs a list"),
        ({"optim.lr": {"min": 0.1}}, {"method": "random"}, "min below its max"),
        ({"seed": {"value": 1}}, {"metric": {"name": "test/mae_m"}}, "validation scenes"),
        ({"seed": {"value": 1}}, {"metric": {"name": "valid/stoi"}}, "has no valid/stoi"),
        ({"seed": {"value": 1}}, {"early_terminate": {"type": "hyperband"}}, "min_iter"),
    ],
)
def test_a_bad_sweep_file_is_refused(parameters, more, cause):
    with pytest.raises(InputError, match=cause):
        Spec.read(sweep_file(parameters, **more))


@pytest.mark.parametrize("task", ["localize", "fence"])
def test_the_shipped_sweeps_are_valid(task):
    spec = Spec.read(task)
    assert spec.example().task == task and "optim.lr" in spec.parameters


def test_a_command_may_name_the_program_as_wandb_does(monkeypatch):
    monkeypatch.setenv("STEPS", "50")
    command = [
        "${env}",
        "${interpreter}",
        "${program}",
        "localize/sparse",
        "trainer.max_steps=${envvar:STEPS}",
        "${args}",
    ]
    spec = Spec.read(sweep_file({"seed": {"value": 1}}, command=command))
    assert (spec.config, spec.overrides) == ("localize/sparse", ["trainer.max_steps=50"])
    assert "trainer.max_steps=${envvar:STEPS}" in spec.content["command"]


def test_a_stopped_sweep_continues_past_a_nan_and_ends_with_the_best_config(cli):
    file = sweep_file({"optim": {"parameters": {"lr": {"values": [0.001, 1e30, 0.01]}}}})
    arguments = ["sweep", file, "wandb.mode=offline", "--out", "out", "--workers", 1]
    first = subprocess.Popen(soundfence_command(*arguments))
    while not Path("out/trials/000/run.json").exists():
        assert first.poll() is None
        time.sleep(0.02)
    first.send_signal(signal.SIGTERM)
    assert first.wait(120) == 128 + signal.SIGTERM and len(trials()) == 1

    assert "best.yaml" in cli(*arguments[:-1], 2).out
    rows = trials()
    assert [row["state"] for row in rows] == ["finished", "finished", "failed"]
    assert "NaN" in rows[2]["error"] and float(rows[0]["valid/mae_m"]) <= float(
        rows[1]["valid/mae_m"]
    )
    assert len(list(Path("out").rglob("config.yaml"))) == 3
    assert "test" not in json.loads(Path("out/trials/000/metrics.json").read_text())
    best = load_config("out/best.yaml")
    assert best.optim.lr == float(rows[0]["optim.lr"]) and best.test
    assert "other settings" in cli(*arguments, "seed=3").error


def test_hyperband_stops_a_trial_that_is_behind(cli, monkeypatch):
    """Trials are a stand-in whose score is its seed, and the bad one would never end."""
    script = (
        "import json, pathlib, sys, time\n"
        "seed = int(next(a for a in sys.argv if a.startswith('seed='))[5:])\n"
        "run = pathlib.Path(sys.argv[-1]); run.mkdir()\n"
        "(run / 'config.yaml').write_text('wandb: {}')\n"
        "(run / 'history.jsonl').write_text(json.dumps({'step': 1, 'valid/mae_m': seed}))\n"
        "time.sleep(600 if seed == 9 else 0)"
    )
    python = soundfence_command()[0]
    monkeypatch.setattr(
        "soundfence.experiments.sweeps.local.soundfence_command",
        lambda *a: [python, "-c", script, *map(str, a)],
    )
    rule = {"type": "hyperband", "min_iter": 1, "eta": 2}
    file = sweep_file({"seed": {"values": [2, 9, 1]}}, early_terminate=rule)
    assert not cli("sweep", file, "wandb.mode=disabled", "--out", "out", "--workers", 1).error
    assert [(row["seed"], row["state"]) for row in trials()] == [
        ("1", "finished"),
        ("2", "finished"),
        ("9", "stopped early"),
    ]


def test_a_second_machine_waits_for_a_live_trial_and_takes_a_lost_one(cli, monkeypatch):
    """The file system has neither symbolic links nor an flock that reaches other machines."""
    script = (
        "import pathlib, sys, time\n"
        "print(sys.argv[-1], file=open('started', 'a'), flush=True)\n"
        "while not pathlib.Path('go').exists(): time.sleep(0.02)\n"
        "run = pathlib.Path(sys.argv[-1]); run.mkdir()\n"
        "(run / 'config.yaml').write_text('wandb: {}')\n"
        """(run / 'history.jsonl').write_text('{"step": 1, "valid/mae_m": 1}')"""
    )
    python = soundfence_command()[0]
    monkeypatch.setattr(local, "soundfence_command", lambda *a: [python, "-c", script, str(a[-1])])
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    monkeypatch.setattr(os, "symlink", None)
    monkeypatch.setattr(leases, "LEASE_SECONDS", 2.0)
    spec = Spec.read(sweep_file({"seed": {"values": [1, 2]}}), ["wandb.mode=disabled"])
    run = Run.create(Path("out").resolve(), "sweep", "", spec.content)

    lost = local.LocalSweep(run, spec, 2)
    held = cache(leases.lease)
    lost._claim(lost._study(), held)
    file = lost._lease_file(0)
    marker = re.sub("host=.*", "host=other", file.read_text())
    held(file).release()
    file.write_text(marker)

    def finish_once_both_run():
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and Path("started").read_text().count("\n") < 2:
            time.sleep(0.02)
        Path("go").touch()

    Path("started").touch()
    threading.Thread(target=finish_once_both_run).start()
    assert not cli(
        "sweep", "sweep.yaml", "wandb.mode=disabled", "--out", "out", "--workers", 2
    ).error
    assert [Path(line).name for line in Path("started").read_text().split()] == ["001", "000"]
    assert [row["state"] for row in trials()] == ["finished"] * 2


class StandIn(BaseHTTPRequestHandler):
    """The little of W&B's server that a sweep uses. It hands out the trials in its queue."""

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        answer = {}
        if self.path.endswith("file_stream"):
            self.server.streamed.append((self.path, body.decode()))
        elif self.path == "/graphql":
            request = json.loads(body)
            answer = {"data": self.graphql(request["query"], request.get("variables") or {})}
        content = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def graphql(self, query, variables):
        server = self.server
        project = {"id": "p", "name": "soundfence", "entity": {"id": "e", "name": "lab"}}
        if "upsertSweep" in query:
            server.config = variables["config"]
            server.sweeps.append(variables)
            name = f"sweep{len(server.sweeps)}"
            return {"upsertSweep": {"sweep": {"name": name, "project": project}}}
        if "createAgent" in query:
            server.agents.append(variables["sweep"])
            return {"createAgent": {"agent": {"id": f"agent{len(server.agents)}"}}}
        if "agentHeartbeat" in query:
            commands = []
            if not json.loads(variables["runState"]):
                commands = [server.queue.pop(0) if server.queue else {"type": "exit"}]
            return {"agentHeartbeat": {"agent": {"id": "a"}, "commands": json.dumps(commands)}}
        if "upsertBucket" in query:
            server.runs.append(variables)
            bucket = {"id": "b", "name": variables.get("name") or "run", "project": project}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if "sweep(sweepName" in query:
            return {
                "project": {
                    "sweep": {"config": server.config, "state": "RUNNING", "runs": {"edges": []}}
                }
            }
        if re.search(r"\bviewer\b", query):
            viewer = {
                "id": "u",
                "entity": "lab",
                "username": "lab",
                "flags": "{}",
                "teams": {"edges": []},
            }
            return {"viewer": viewer}
        if "createRunFiles" in query:
            return {"createRunFiles": {"runID": "b", "uploadHeaders": [], "files": []}}
        return {}


@pytest.fixture
def server(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), StandIn)
    server.agents, server.runs, server.streamed, server.sweeps, server.queue = [], [], [], [], []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    yield server
    server.shutdown()


def order(name, values, kind="run"):
    arguments = {key: {"value": value} for key, value in values.items()}
    return {"type": kind, "run_id": name, "program": "soundfence", "args": arguments}


def test_logged_in_the_real_client_creates_the_sweep_and_its_agents_run_it(server, monkeypatch):
    server.queue = [
        order(name, {"optim.lr": rate, "data.train_scenes": None})
        for name, rate in (("first", 1e-05), ("second", 0.01))
    ]
    parameters = {
        "optim": {"parameters": {"lr": {"values": [1e-5, 0.01]}}},
        "data.train_scenes": {"value": None},
    }
    speech = str(Path(__file__).parents[2] / "datamodules" / "speech")
    monkeypatch.setenv("VOICES", speech)
    settings = [setting for setting in TINY if not setting.startswith("model.")]
    words = ["soundfence", "train", "localize/paper", *settings, "data.speech=${envvar:VOICES}"]
    file = sweep_file(parameters, command=[*words, "model.name=my-network"])
    plugin = Path(shutil.copy(Path(__file__).parents[2] / "examples" / "my_network.py", "."))
    command = soundfence_command("--plugin", plugin, "sweep", file, "--out", "out", "--workers", 2)
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    joining = f"SOUNDFENCE_PLUGINS={plugin.resolve()} wandb agent lab/soundfence/sweep1"
    assert joining in result.stderr and server.agents == ["sweep1"] * 2
    sent = yaml.safe_load(server.config)
    assert set(sent["parameters"]) == {"optim.lr", "data.train_scenes"} and sent["run_cap"] == 2
    assert {run["name"] for run in server.runs if run.get("sweep") == "sweep1"} == {
        "first",
        "second",
    }
    assert any("/second/" in path and "valid/mae_m" in body for path, body in server.streamed)
    assert {(row["trial"], row["state"]) for row in trials()} == {
        ("first", "finished"),
        ("second", "finished"),
    }
    stored = yaml.safe_load(Path("out/trials/first/config.yaml").read_text())
    assert (stored["optim"]["lr"], stored["data"]["speech"]) == (1e-5, speech)
    assert stored["model"]["name"] == "my-network"
    for text in (server.config, Path("out/sweep.yaml").read_text()):
        assert "data.speech=${envvar:VOICES}" in text and speech not in text


def test_an_interrupted_hosted_trial_is_requeued_and_a_larger_count_adds_trials(server):
    parameters = {"seed": {"min": 0, "max": 9}}
    rule = {"type": "hyperband", "min_iter": 1}
    file = sweep_file(parameters, method="random", early_terminate=rule)
    steps = ["trainer.max_steps=200", "trainer.log_every_n_steps=1"]
    sweep = soundfence_command("sweep", file, *steps, "--out", "out", "--workers", 1, "--count")
    history = Path("out/trials/first/history.jsonl")

    server.queue = [order("first", {"seed": 1})]
    first = subprocess.Popen([*sweep, "1"], start_new_session=True)
    while not history.exists():
        assert first.poll() is None
        time.sleep(0.02)
    os.killpg(first.pid, signal.SIGTERM)
    assert first.wait(120) == 128 + signal.SIGTERM and trials()[0]["state"] == "interrupted"
    assert any('"preempting":true' in body for _, body in server.streamed)

    server.queue = [order("first", {"seed": 1}, "resume")]
    subprocess.run([*sweep, "1"], check=True, timeout=300)
    assert trials()[0]["state"] == "finished" and history.read_text().count("train/loss") == 200

    subprocess.run([*sweep, "3"], check=True, timeout=300)
    assert server.agents == ["sweep1", "sweep1", "sweep2"]
    assert yaml.safe_load(server.config)["run_cap"] == 3
    assert "first" in server.sweeps[-1]["priorRunsFilters"]


def test_a_trial_that_hyperband_ends_is_not_requeued():
    assert not hosted._was_interrupted(Stopped(signal.SIGTERM), hyperband=True)
    assert hosted._was_interrupted(Stopped(signal.SIGTERM), hyperband=False)
    assert hosted._was_interrupted(Stopped(signal.SIGINT), hyperband=True)
