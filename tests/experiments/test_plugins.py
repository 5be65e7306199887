"""A network, a metric or a kind of scene in the user's own file."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file

from soundfence.acoustics import InputError
from soundfence.datamodules import LocalizationDataModule
from soundfence.datamodules.localize_scenes import LocalizeScenes
from soundfence.experiments.config import load_config
from soundfence.experiments.training.ablate import Ablation
from soundfence.inference import Localizer
from soundfence.inference.model_files import Model
from soundfence.lightning_modules import METRICS
from soundfence.networks import NETWORKS, RECIPES, LocalizerNetwork, from_position, register_network
from soundfence.support.plugins import VARIABLE

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "my_network.py"
QUICK = [
    "data.seconds=0.5", "data.t60=0.3", "data.test_scenes=2", "data.valid_scenes=2",
    "data.batch_size=1", "wandb.mode=disabled",
]  # fmt: skip
HEAD = "import torch\nfrom soundfence.networks import *\n"
LOCALIZER = HEAD + "@register_network('mine')\nclass Mine(LocalizerNetwork):\n"
FORWARD = LOCALIZER + "  def forward(self, audio, nodes):\n    return "


@pytest.fixture(autouse=True)
def forgetting(monkeypatch, tmp_path):
    """Leaves no trace of a test's plug-ins in this process."""
    monkeypatch.setenv(VARIABLE, "")
    monkeypatch.setattr(sys, "path", list(sys.path))
    registries = (NETWORKS, RECIPES, LocalizeScenes.samplers, *METRICS.values())
    tables = [(table, dict(table)) for table in registries]
    LocalizeScenes.samplers.pop("round-table", None)  # running the manual's code registers it
    yield
    for table, before in tables:
        table.clear()
        table.update(before)
    for file in tmp_path.rglob("*.py"):
        if getattr(sys.modules.get(file.stem), "__file__", None) == str(file):
            del sys.modules[file.stem]


@pytest.fixture
def example():
    return ["--plugin", shutil.copy(EXAMPLE, "my_network.py")]


X_ERROR = """
from soundfence.lightning_modules import SceneMetric, register_metric

@register_metric("x_error_m", "localize")
class XError(SceneMetric):
    higher_is_better = False

    def update(self, preds, target):
        self.record((preds[:, 0] - target[:, 0]).abs())
"""


def from_manual(page, decorator, file):
    manual = (ROOT / "docs" / page).read_text(encoding="utf-8")
    (code,) = re.findall(rf"```python\n([^`]*{decorator}[^`]*)```", manual)
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(code)
    return ["--plugin", file]


@pytest.fixture
def round_table():
    return from_manual("simulator.md", "register_sampler", "lab/round_table.py")


@pytest.fixture
def x_error():
    Path("x_error.py").write_text(X_ERROR)
    return ["--plugin", "x_error.py"]


def test_a_users_metric_is_scored_and_shown(x_error, cli):
    command = ["ablate", "localize/sparse", *QUICK, "--model", "room-centre", "--out", "out"]
    assert "x_error_m" in cli(*x_error, *command).out
    (row,) = json.loads(Path("out/metrics.json").read_text())["rows"]
    scenes = load_config("localize/sparse", QUICK).datamodule().scenes["test"]
    errors = [abs(scenes[i].talker[0] - scenes[i].room.size[0] / 2) for i in range(2)]
    assert row["x_error_m"] == pytest.approx(np.mean(errors), abs=1e-4)
    assert not cli("report", "out", "--out", "page.html").error
    assert re.search(r"<th[^>]*>x_error_m<", Path("page.html").read_text(encoding="utf-8"))
    assert row["rooms"] == {}  # they were drawn at random

    listed = ["localize/paper", *QUICK, "data.nodes=3", "--model", "room-centre", "--out", "listed"]
    assert not cli("ablate", *listed).error
    (row,) = csv.DictReader(Path("listed/ablation.csv").read_text().splitlines())
    assert float(row["x_error_m"]) == pytest.approx(
        (float(row["x_error_m_5x6"]) + float(row["x_error_m_7x8"])) / 2, abs=1e-4
    )


def test_an_ablation_gives_each_network_only_its_own_options(example, monkeypatch):
    monkeypatch.setenv(VARIABLE, example[1])
    models, setting = ["my-network", "pair-map"], {"model.width": 32}
    ablation = Ablation("localize/paper", models, ["model.filters=3"], [], train=True)
    assert ablation.request([setting])
    mine, ours = (
        load_config("localize/paper", ablation.training_overrides(name, setting)) for name in models
    )
    assert (mine.options, ours.options["width"]) == ({"filters": 3}, 32)
    with pytest.raises(InputError, match=r"None of the models has the option model\.wings"):
        ablation.request([{"model.wings": 2}])


def test_a_datamodule_finds_a_plugins_scenes(round_table, monkeypatch):
    default = load_config("localize/sparse").data
    monkeypatch.setenv(VARIABLE, round_table[1])
    for config in (None, default):
        data = LocalizationDataModule(config, scenes="round-table")
        assert len(data.scenes["test"][0].mics) >= 3


def test_the_manuals_fence_trains(cli):
    plugin = from_manual("plugins.md", "register_network", "my_fence.py")
    settings = [*QUICK, "model.name=my-fence", "trainer.max_steps=1", "test=false", "--out", "run"]
    assert not cli(*plugin, "train", "fence/poster", *settings, "trainer.limit_val_batches=0").error
    assert load_file("run/model.safetensors")["masks.weight"].shape == (2, 1, 5, 5)


def test_the_example_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 40


def test_the_example_learns_and_its_run_locates_and_reports(example, cli):
    scenes = ["localize/sparse", *QUICK, "data.nodes=8", "data.test_scenes=20"]
    training = ["model.name=my-network", "data.batch_size=4", "trainer.max_steps=40"]
    assert not cli(*example, "train", *scenes, *training, "--out", "run").error
    mine, centre = (
        json.loads(cli("evaluate", model, *scenes, "--json").out)
        for model in ("run", "room-centre")
    )
    assert mine["mae_m"] < centre["mae_m"] / 2

    assert not cli("simulate", *scenes, "--count", 1, "--out", ".scenes").error
    files = [".scenes/scene0000/mixture.wav", "--layout", ".scenes/scene0000/layout.yaml"]
    found = json.loads(cli("locate", *files, "--model", "run", "--json").out)
    talker = json.loads(Path(".scenes/scene0000/truth.json").read_text())["talker"]
    assert found["position"] == pytest.approx(talker[:2], abs=0.5)
    assert not cli("report", "run", "--out", "page.html").error


def test_a_model_file_names_its_network_and_the_variable_supplies_it(example, monkeypatch):
    script = "import my_network as m, pathlib, soundfence.inference.model_files as f\n"
    script += "net = m.MyNetwork(m.MyNetwork.Options(3))\n"
    script += "f.Model('my-network', net).save(pathlib.Path('mine.safetensors'))"
    subprocess.run([sys.executable, "-c", script], check=True)
    with pytest.raises(InputError, match=f"needs the network 'my-network'.*--plugin.*{VARIABLE}"):
        Localizer.load("mine.safetensors")
    with pytest.raises(InputError, match=r"Unknown model\.name.*--plugin"):
        load_config("localize/paper", ["model.name=my-network"])

    monkeypatch.setenv(VARIABLE, "my_network.py")
    assert Localizer.load("mine.safetensors").model.network.options.filters == 3
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert load_config("localize/paper", ["model.name=my-network"]).optim.lr == 0.003


def test_the_manuals_sweep_trains_the_example(example, x_error, cli):
    manual = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
    (sweep,) = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    Path("my-sweep.yaml").write_text(sweep.replace("mae_m", "x_error_m"))
    settings = [*QUICK, "data.nodes=4", "trainer.max_steps=1", "--count", 1, "--out", "sweep"]
    result = cli(*x_error, *example, "sweep", "my-sweep.yaml", *settings)
    assert not result.error and f"--plugin {Path('my_network.py').resolve()} train" in result.out
    assert len(load_file("sweep/trials/000/model.safetensors")["expand.weight"]) == 4
    assert not cli("report", "sweep", "--out", "page.html").error


def test_plugins_reach_the_ranks_of_an_ablations_training(example, round_table, cli):
    settings = [*QUICK, "data.scenes=round-table", "trainer.max_steps=1", "trainer.devices=2"]
    models = ["--model", "my-network,room-centre", "--train", "--nodes", "3,5", "--out", "out"]
    command = ["ablate", "localize/sparse", *settings, "trainer.accelerator=cpu", *models]
    assert not cli(*example, *round_table, *command).error
    rows = csv.DictReader(Path("out/ablation.csv").read_text().splitlines())
    assert [row["nodes"] for row in rows if row["model"] == "my-network"] == ["3", "5"]
    (trained,) = Path("out/models").glob("*/metrics.json")
    assert json.loads(trained.read_text())["training"]["world_size"] == 2


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_plugins_scenes_reach_a_loaders_workers(start, round_table, monkeypatch):
    monkeypatch.setenv(VARIABLE, round_table[1])
    config = load_config("localize/default", [*QUICK, "data.scenes=round-table"])
    scenes = config.datamodule().scenes["test"]
    monkeypatch.chdir("..")
    (batch,) = torch.utils.data.DataLoader(
        scenes, batch_sampler=[[1]], collate_fn=list, num_workers=1, multiprocessing_context=start
    )
    np.testing.assert_array_equal(batch[0].mics, scenes[1].mics)


def test_a_fence_is_scored_and_used_and_prints_nothing_into_the_result(cli):
    Path("half.py").write_text(
        HEAD + "print('imported')\n@register_network('half')\nclass Half(FenceNetwork):\n"
        "  def forward(self, batch):\n"
        "    return masked(torch.full((len(batch.mixture), 2, 1, 1), 0.5), batch.mixture)"
    )
    twice = ["--plugin", "half.py", "--plugin", Path("half.py").resolve()]
    result = cli(*twice, "evaluate", "half", "fence/poster", *QUICK, "--json")
    assert result.err.count("imported") == 1
    assert json.loads(result.out)["attenuation_db"] == pytest.approx(6.02, abs=0.05)

    assert not cli("simulate", "fence/poster", *QUICK, "--count", 1, "--out", "scenes").error
    mixture, layout = "scenes/scene0000/mixture.wav", ["--layout", "scenes/scene0000/layout.yaml"]
    assert not cli("fence", mixture, *layout, "--model", "half", "--out", "zones").error
    kept, heard = soundfile.read("zones/left.wav")[0], soundfile.read(mixture)[0][:, 0]
    assert kept.std() / heard.std() == pytest.approx(0.5, abs=0.03)
    assert "stream" in cli("export", "half", *layout, "--out", "half.onnx").error


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("x = 1\ndef (", "bad.py, line 2: SyntaxError"),
        ("x = 1\nimport nothing_here", "bad.py, line 2: ModuleNotFoundError"),
        ("import sys\nsys.exit(0)", "bad.py, line 2: SystemExit"),
        (
            LOCALIZER.replace("mine", "e2esl") + "  pass",
            "line 3: The network name 'e2esl' is taken",
        ),
        (LOCALIZER.replace("mine", "a,b") + "  pass", "line 3: A network needs a name"),
        (LOCALIZER.replace("('mine')", "") + "  pass", "line 3: Give the network a name"),
        (LOCALIZER.replace("'mine'", "'mine', {'lr': 1}") + "  pass", "line 3: A recipe holds"),
        (
            LOCALIZER.replace("'mine'", "'mine', {'data': {'lead_in': 0}}") + "  pass",
            "data.lead_in belongs",
        ),
        (
            LOCALIZER.replace("'mine'", "'mine', {'simulator': {'high_pass': 0}}") + "  pass",
            "belongs",
        ),
        (
            LOCALIZER.replace("'mine'", "'mine', {'trainer': {'limit_test_batches': 1}}")
            + "  pass",
            "belongs",
        ),
        (
            EXAMPLE.read_text().replace("= 8", "= 8\n        inner: object = sf.network.NoOptions"),
            "can rebuild only",
        ),
        (LOCALIZER.replace("LocalizerNetwork", "torch.nn.Module") + "  pass", "must be a subclass"),
        (LOCALIZER + "  class Options:\n    width = 3", "must be a @dataclass"),
        (EXAMPLE.read_text().replace("def loss", "def cost"), "no method 'loss'"),
        (EXAMPLE.read_text().replace("__(options)", "__()"), "call super().__init__(options)"),
        (LOCALIZER + "  def __init__(self): pass", "bad.py, line 3: TypeError: Mine.__init__()"),
        (LOCALIZER + "  pass", "Mine needs a method 'forward"),
        (FORWARD + "torch.ones(2) @ torch.ones(3)", "bad.py, line 6: RuntimeError: inconsistent"),
        (FORWARD + "nodes.mics[:, 0, :2]", "Mine.forward must return a Location"),
        (FORWARD + "from_position(nodes.low, nodes)", "[batch=1, xy=2], not [1, 3]"),
        (FORWARD + "from_scores(audio[:, 0], nodes)", "[batch=1, x, y], not [1, 8000]"),
        (FORWARD + "Location(nodes.low, nodes.reach, audio)", "position must be [batch=1, xy=2]"),
    ],
    ids=range(22),
)
def test_a_fault_in_a_plugin_is_a_short_error(code, cause, cli):
    Path("bad.py").write_text(code)
    error = cli("--plugin", "bad.py", "evaluate", "mine", "localize/sparse", *QUICK).error
    assert cause in error and "\n" not in error


def test_a_fault_in_a_loaders_worker_is_a_short_error(round_table, cli):
    file = Path(round_table[1])
    file.write_text(file.read_text().replace("self.mic_count", "self.mics"))
    settings = [*QUICK, "data.scenes=round-table", "data.workers=1"]
    error = cli(*round_table, "evaluate", "room-centre", "localize/sparse", *settings).error
    assert re.fullmatch(r"Error: .*round_table.py, line \d+: AttributeError: .*'mics'", error)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent.py", "no plug-in file"), ("json.py", "Rename"), ("net.v2.py", "NAME.py")],
)
def test_a_file_that_cannot_be_imported_is_named(name, cause, cli):
    Path("json.py").touch()
    Path("net.v2.py").touch()
    error = cli("--plugin", name, "report", ".", "--out", "page.html").error
    assert name in error and cause in error


def test_help_imports_no_plugin(cli):
    Path("slow.py").write_text("raise SystemError")
    assert "CONFIG" in cli("--plugin", "slow.py", "train", "--help").out


def test_a_script_registers_its_own_network_and_may_define_it_again():
    for _ in range(2):

        @register_network("tied", {"trainer": {"max_epochs": 2}, "data": {"train_nodes": (3, 5)}})
        class Tied(LocalizerNetwork):
            def __init__(self, options):
                super().__init__(options)
                self.first = self.second = torch.nn.Linear(3, 2)

            def forward(self, audio, nodes):
                return from_position(self.first(nodes.high), nodes)

            def loss(self, batch):
                return self(batch.audio, batch.nodes).position.norm()

    config = load_config("localize/sparse", ["model.name=tied"])
    assert (config.trainer["max_steps"], config.data.train_nodes) == (-1, [3, 5])
    Model("tied", Tied(None)).save(Path("tied.safetensors"))
    assert type(Localizer.load("tied.safetensors").model.network) is Tied
    assert not os.environ[VARIABLE]
