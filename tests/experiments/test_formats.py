"""What release 0.1.0 stored still opens. It wrote all the files in version1/."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml

from soundfence.experiments.training.resuming import resumed_config
from soundfence.inference.model_files import load_model
from soundfence.lightning_modules import FenceModule
from soundfence.networks import NETWORKS

VERSION_1 = Path(__file__).parent / "version1"
# A digest of each network's tensor names and shapes. Another needs a new format and a migration.
LAYERS = {
    "pair-map": "8c5daf85c9b0",
    "e2esl": "223e5052d333",
    "beam-fence": "048fcacd0027",
    "ddess": "3c53cadd99e4",
    "conv-tasnet": "02685516e66e",
}


@pytest.mark.parametrize("name", LAYERS)
def test_version_1_weights_fit_the_networks(name):
    weights = NETWORKS[name](NETWORKS[name].Options()).state_dict()
    shapes = sorted((key, [*tensor.shape]) for key, tensor in weights.items())
    assert hashlib.sha256(str(shapes).encode()).hexdigest().startswith(LAYERS[name])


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
