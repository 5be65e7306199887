"""What release 0.1.0 stored still opens. It wrote all the files in version1/."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import ClassVar

import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file

from soundfence.acoustics import InputError
from soundfence.experiments.training.resuming import resumed_config
from soundfence.inference.model_files import added_since, load_model
from soundfence.lightning_modules import FenceModule
from soundfence.networks import NETWORKS

VERSION_1 = Path(__file__).parent / "version1"
# A digest of each network's tensor names and shapes. Any more belong in its `added_layers`.
LAYERS = {
    "pair-map": "8c5daf85c9b0",
    "e2esl": "223e5052d333",
    "beam-fence": "048fcacd0027",
    "ddess": "3c53cadd99e4",
    "conv-tasnet": "02685516e66e",
}


@pytest.mark.parametrize("name", LAYERS)
def test_version_1_weights_fit_the_networks(name):
    network = NETWORKS[name](NETWORKS[name].Options())
    weights, added = network.state_dict(), added_since(network, 1)
    shapes = sorted((key, [*tensor.shape]) for key, tensor in weights.items() if key not in added)
    assert hashlib.sha256(str(shapes).encode()).hexdigest().startswith(LAYERS[name])


@pytest.mark.parametrize(
    ("version", "lacking", "opens"),
    [(1, "crowd.", True), (2, "crowd.", False), (1, ("crowd.", "belief."), False)],
)
def test_a_model_file_may_lack_only_the_layers_that_came_after_it(version, lacking, opens):
    weights = load_model("default", "localize").network.state_dict()
    stored = {key: tensor for key, tensor in weights.items() if not key.startswith(lacking)}
    about = {"name": "pair-map", "options": {}, "training": {}, "layout": None}
    save_file(stored, "old", {"soundfence": json.dumps(about | {"format_version": version})})
    if opens:
        loaded = load_model("old", "localize").network.state_dict()
        torch.testing.assert_close({key: loaded[key] for key in stored}, stored, rtol=0, atol=0)
    else:
        with pytest.raises(InputError, match="do not fit"):
            load_model("old", "localize")


def test_a_version_1_run_resumes_with_its_optimizer_when_its_network_has_grown(cli, monkeypatch):
    class Grown(NETWORKS["ddess"]):
        added_layers: ClassVar = {2: ("first",)}

        def __init__(self, options):
            super().__init__(options)
            self.first = torch.nn.Parameter(torch.ones(3))  # comes before all the layers' weights

    ends = []
    for run in ("same", "grown"):
        shutil.copytree(VERSION_1 / "stopped", run)
        assert not cli("train", "--resume", run, "test=false").error
        ends.append(load_file(f"{run}/model.safetensors"))
        monkeypatch.setitem(NETWORKS, "ddess", Grown)
    torch.testing.assert_close(ends[1], ends[0] | {"first": torch.ones(3)}, rtol=0, atol=0)


@pytest.mark.parametrize("task", ["localize", "fence"])
def test_a_run_with_a_version_1_config_resumes(cli, task):
    stored = VERSION_1 / f"{task}.yaml"
    assert not cli("train", stored, "--out", "run").error
    shutil.copy(stored, "run/config.yaml")
    assert not cli("train", "--resume", "run", "trainer.max_steps=2").error
    assert json.loads(Path("run/metrics.json").read_text())["training"]["steps"] == 2


def test_a_stopped_version_1_run_goes_on_from_its_step_scene_and_rate(cli, monkeypatch):
    shutil.copytree(VERSION_1 / "stopped", "run")
    kind, scenes = NETWORKS["ddess"], []
    loss = kind.loss
    monkeypatch.setattr(kind, "loss", lambda a, b: scenes.append(b.scenes[0].index) or loss(a, b))
    assert not cli("train", "--resume", "run").error
    assert scenes == [3, 4]
    ours, unbroken = (
        [json.loads(line) for line in (run / "history.jsonl").read_text().splitlines()]
        for run in (Path("run"), VERSION_1 / "finished")
    )
    for key in ("step", "train/lr"):
        assert [row[key] for row in ours[:5]] == pytest.approx([row[key] for row in unbroken[:5]])
    assert json.loads(Path("run/metrics.json").read_text())["training"]["scenes"] == 5


def test_a_version_1_checkpoint_loads_in_python():
    file = VERSION_1 / "stopped" / "checkpoints" / "last.ckpt"
    module = FenceModule.load_from_checkpoint(file)
    assert (module.hparams.network, module.hparams.optimizer) == ("ddess", "muon")
    stored = torch.load(file, weights_only=True)["state_dict"]
    torch.testing.assert_close(module.state_dict(), stored, rtol=0, atol=0)


def test_a_finished_version_1_checkpoint_becomes_a_model_file_with_its_array():
    for stage in ("stopped", "finished"):
        shutil.copytree(VERSION_1 / stage, "run", dirs_exist_ok=True)
    FenceModule.load_from_checkpoint("run/checkpoints/last.ckpt").save_model("again.safetensors")
    again, stored = (load_model(model, "fence") for model in ("again.safetensors", "run"))
    assert again.layout and again.layout == stored.layout


def test_a_finished_version_1_run_is_scored_trained_further_and_reported(cli):
    run = shutil.copytree(VERSION_1 / "finished", "run")
    scored = json.loads(cli("evaluate", run, "run/config.yaml", "--json").out)
    # Its scenes began in silence, so only what the weights alone decide is the same.
    stored = json.loads(Path("run/metrics.json").read_text())
    assert scored["attenuation_db"] == pytest.approx(stored["test"]["attenuation_db"], abs=0.5)
    further = ["init=run", "trainer.max_steps=1", "test=false", "--out", "tuned"]
    assert not cli("train", "run/config.yaml", *further).error
    assert not cli("report", run, "tuned", VERSION_1 / "stopped", "--out", "page.html").error
    assert f"{stored['test']['segsnr_db']:.2f}" in Path("page.html").read_text()


def test_keys_that_version_1_ignored_in_a_variant_do_not_keep_its_run_from_resuming():
    shutil.copytree(VERSION_1 / "stopped", "run")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    # With variants, only a fence for any array can be trained.
    config["model"] = {"name": "beam-fence"}
    config["data"]["variants"] = {"dry": {"t60": 0.25, "speech": "elsewhere", "batch_size": 9}}
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    resumed = resumed_config(Path("run"), "", [])
    assert resumed.data.variants == {"dry": {"t60": 0.25}} and resumed.data.batch_size == 1
