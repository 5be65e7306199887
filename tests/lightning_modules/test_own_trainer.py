"""The modules and the data in a researcher's own Trainer."""

import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, Timer
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner

from soundfence.acoustics import InputError
from soundfence.datamodules import FenceDataModule, LocalizationDataModule
from soundfence.experiments import load_config
from soundfence.experiments.report.sections import _curve_panel
from soundfence.experiments.sweeps.spec import Spec
from soundfence.experiments.training.runs import Run
from soundfence.inference import Fence
from soundfence.inference.model_files import load_model
from soundfence.lightning_modules import (
    MAE,
    FenceModule,
    LocalizationModule,
    SceneMetric,
    register_metric,
)
from soundfence.networks import from_position

PAGE = Path(__file__).parents[2] / "docs" / "python-api.md"
SCENES = {
    "nodes": 3,
    "seconds": 0.25,
    "t60": 0.25,
    "lead_in": 0,
    "valid_scenes": 1,
    "test_scenes": 2,
}
QUICK = [f"data.{key}={value}" for key, value in SCENES.items()]


class Plain(torch.nn.Module):
    """Notes the scenes that it learns from."""

    def __init__(self):
        super().__init__()
        self.place, self.scenes = torch.nn.Parameter(torch.zeros(2)), []

    def forward(self, audio, nodes):
        return from_position(self.place.expand(len(audio), 2), nodes)

    def loss(self, batch):
        self.scenes += [scene.index for scene in batch.scenes]
        return (self.place - batch.talker[:, :2]).square().mean()


class Rates(Callback):
    def __init__(self):
        self.used = []

    def on_train_batch_start(self, trainer, *_):
        self.used.append(trainer.optimizers[0].param_groups[0]["lr"])


def scenes(**keys):
    return LocalizationDataModule(**SCENES | {"batch_size": 1} | keys)


def quiet(*callbacks, **settings):
    usual = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    usual |= {"enable_checkpointing": saves, "accelerator": "cpu", "num_sanity_val_steps": 0}
    return Trainer(callbacks=list(callbacks), **usual | settings)


def fitted(trainer, data, checkpoint=None):
    module = LocalizationModule(Plain(), lr=1.0, warmup=0.25)
    trainer.fit(module, data, ckpt_path=checkpoint)
    return module.network


def test_the_manuals_page_runs():
    names = {"__name__": __name__}
    for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(code, names)
    assert load_model("best.safetensors", "localize").training["scenes"] in (4, 8)
    assert names["batch"].audio.shape == (2, 5, 8000)
    assert [groups[0].indices for groups in names["predictions"]] == [[0], [1]]
    assert names["localizer"].model.network.options.width == 8
    assert 0 <= names["figures"]["valid/within_1m"] <= 1
    assert Path("pictures/valid-scene0.png").exists()
    assert names["signals"].shape == names["mixtures"].targets.shape


def test_a_fence_goes_from_a_checkpoint_to_a_model_file_and_scores_as_evaluate_does(cli):
    settings = [*QUICK, "data.seconds=1", "data.batch_size=1", "data.train_scenes=2"]
    config = load_config("fence/poster", [*settings, "model.name=ddess", "model.width=1"])
    data, best = config.datamodule(), ModelCheckpoint(monitor="valid/si_sdr_db", mode="max")
    trainer = quiet(best, max_epochs=1, logger=CSVLogger("logs"), log_every_n_steps=1)
    trainer.fit(config.module(), data)
    assert torch.load(best.best_model_path, weights_only=True)["hyper_parameters"]["lr"] == 0.003
    module = FenceModule.load_from_checkpoint(best.best_model_path)
    (figures,) = trainer.test(module, data, verbose=False)
    (logged,) = Path("logs").rglob("metrics.csv")
    columns = set(next(csv.reader(logged.read_text().splitlines())))
    assert {"train/loss", "valid/pesq_raw", "test/segsnr_db"} <= columns

    module.save_model("fence.safetensors")
    batch = data.batch("test")
    assert module(batch).shape == batch.targets.shape
    assert Fence.load("fence.safetensors", batch.scenes[0].layout).model.layout
    command = ["evaluate", "fence.safetensors", "fence/poster", *settings, "wandb.mode=disabled"]
    scored = json.loads(cli(*command, "--json").out)
    for key in ("segsnr_db", "pesq_nb"):
        assert figures[f"test/{key}"] == pytest.approx(scored[key], abs=1e-4)


def test_a_module_starts_from_the_seed_or_from_init_with_the_options_that_are_stated():
    def module(*settings):
        return load_config("localize/paper", ["model.name=e2esl", *settings]).module()

    def weights(*settings):
        return torch.nn.utils.parameters_to_vector(module(*settings).parameters())

    first = weights("model.width=16", "seed=1")
    assert torch.equal(first, weights("model.width=16", "seed=1"))
    assert not torch.equal(first, weights("model.width=16"))
    module("model.width=16", "seed=1").save_model("start.safetensors")
    assert torch.equal(first, weights("init=start.safetensors"))
    with pytest.raises(InputError, match="do not fit"):
        module("init=start.safetensors", "model.width=512")


def test_an_unregistered_network_loads_when_it_is_given_and_has_no_model_file():
    trainer = quiet(max_steps=2)
    trained = fitted(trainer, scenes())
    trainer.save_checkpoint("plain.ckpt")
    with pytest.raises(InputError, match="Give network="):
        LocalizationModule.load_from_checkpoint("plain.ckpt")
    module = LocalizationModule.load_from_checkpoint("plain.ckpt", network=Plain())
    assert torch.equal(module.network.place, trained.place) and trained.place.any()
    with pytest.raises(InputError, match="register Plain"):
        module.save_model("plain.safetensors")


def test_an_epoch_is_a_pass_over_a_fixed_set_or_else_has_new_scenes():
    assert len(scenes().train_dataloader()) == 1000
    data = scenes()
    for _ in range(2):
        assert fitted(quiet(max_epochs=2, limit_train_batches=2), data).scenes == [0, 1, 2, 3]
    assert fitted(quiet(max_epochs=2, overfit_batches=2), data).scenes == [0, 1, 0, 1]
    assert fitted(quiet(fast_dev_run=True), data).scenes == [0]
    seen = fitted(quiet(max_epochs=2), scenes(train_scenes=4, group_size=1)).scenes
    assert sorted(seen[:4]) == sorted(seen[4:]) == [0, 1, 2, 3] and seen[:4] != seen[4:]


@pytest.mark.parametrize(
    "limits",
    [
        {"max_steps": 4},
        {"max_epochs": 2, "limit_train_batches": 2},
        {"max_epochs": 2, "limit_train_batches": 2, "max_steps": 100, "max_time": {"days": 1}},
        {"max_time": {"seconds": 4}},
    ],
)
def test_the_rate_follows_the_nearest_limit(limits, monkeypatch):
    rates = Rates()
    monkeypatch.setattr(Timer, "time_elapsed", lambda *_: len(rates.used))
    fitted(quiet(rates, **limits), scenes())
    assert rates.used == pytest.approx([0.001, 1, 2 / 3, 1 / 3])


@pytest.mark.parametrize("max_epochs", [None, -1])
def test_with_no_limit_the_rate_rises_and_stays(max_epochs, monkeypatch):
    class Enough(Rates):
        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop = len(self.used) == 4

    monkeypatch.setattr("soundfence.lightning_modules.optimizers.OPEN_WARMUP_STEPS", 2)
    fitted(quiet(rates := Enough(), max_epochs=max_epochs), scenes())
    assert rates.used == [0.5, 1, 1, 1]


def test_the_tuner_finds_a_rate_and_training_then_starts_from_the_first_scene():
    data, module, rates = scenes(), LocalizationModule(Plain(), warmup=0), Rates()
    trainer = quiet(rates, max_epochs=1, limit_train_batches=20)
    found = Tuner(trainer).lr_find(module, datamodule=data, num_training=15, min_lr=0.01)
    assert found.results["lr"] == sorted(found.results["lr"]) and not module.network.place.any()
    trainer.limit_train_batches, module.network.scenes = 2, []
    trainer.fit(module, data)
    assert rates.used == pytest.approx([found.suggestion(), found.suggestion() / 2])
    assert module.network.scenes == [0, 1]


@pytest.mark.parametrize(
    "saving", [{"every_n_train_steps": 1}, {}, {"save_on_train_epoch_end": False}]
)
def test_resuming_in_or_between_epochs_is_exact(saving, recwarn):
    saves = ModelCheckpoint("saved", "{step}", save_top_k=-1, **saving)
    whole = fitted(quiet(saves, max_epochs=2), scenes(train_scenes=3))
    for step in range(1, 6) if "every_n_train_steps" in saving else [3]:
        resumed = fitted(quiet(max_epochs=2), scenes(train_scenes=3), f"saved/step={step}.ckpt")
        assert resumed.scenes == whole.scenes[step:] and torch.equal(resumed.place, whole.place)
    assert not [warning for warning in recwarn if "resumable" in str(warning.message)]


def test_loaders_resume_between_epochs_and_follow_the_trainers_limits():
    limits, saves = {"limit_train_batches": 2, "limit_val_batches": 0}, ModelCheckpoint("saved")
    fitted(quiet(saves, max_epochs=1, **limits), scenes().train_dataloader())
    trainer = quiet(max_epochs=2, **limits)
    assert fitted(trainer, scenes().train_dataloader(), saves.best_model_path).scenes == [2, 3]
    trainer = quiet(max_steps=1, limit_train_batches=5000, limit_val_batches=0)
    fitted(trainer, scenes().train_dataloader())
    assert trainer.num_training_batches == 5000


def test_an_own_module_that_resumes_with_a_loader_goes_on_with_the_next_pass():
    class Own(LightningModule):
        def __init__(self):
            super().__init__()
            self.network = Plain()

        def training_step(self, groups):
            return self.network.loss(groups[0])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    whole, resumed, saves = Own(), Own(), ModelCheckpoint("saved", "{step}", save_top_k=-1)
    first, second = (scenes(train_scenes=4, group_size=1).train_dataloader() for _ in range(2))
    quiet(saves, max_epochs=2).fit(whole, first)
    quiet(max_epochs=2).fit(resumed, second, ckpt_path="saved/step=4.ckpt")
    assert resumed.network.scenes == whole.network.scenes[4:] != whole.network.scenes[:4]


def test_a_second_fit_goes_on_with_new_scenes_and_adds_to_the_budget():
    module = LocalizationModule(Plain())
    for _ in range(2):
        quiet(max_steps=1, accumulate_grad_batches=2).fit(module, scenes())
    assert module.network.scenes == [0, 1, 2, 3]
    assert (module.budget["steps"], module.budget["scenes"]) == (2, 4)


def test_random_draws_are_new_in_each_batch_and_the_same_after_resuming():
    class Drawing(Plain):
        def loss(self, batch):
            self.scenes.append(float(torch.rand(())))
            return self.place.sum()

    def draws(*callbacks, seed=0, checkpoint=None):
        module, trainer = (
            LocalizationModule(Drawing()),
            quiet(*callbacks, max_steps=2, accumulate_grad_batches=2),
        )
        trainer.fit(module, scenes(seed=seed), ckpt_path=checkpoint)
        return module.network.scenes

    whole = draws(ModelCheckpoint("saved", "{step}", every_n_train_steps=1, save_top_k=-1))
    assert draws(checkpoint="saved/step=1.ckpt") == whole[2:]
    assert len({*whole, *draws(seed=1)}) == 8


def test_building_a_module_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    load_config("localize/paper").module()
    assert torch.equal(torch.get_rng_state(), before)


def test_each_loader_has_its_own_figures():
    module = LocalizationModule("room-centre")
    loaders = [scenes(seed=seed).test_dataloader() for seed in (1, 2)]
    alone = [quiet().test(module, one, verbose=False)[0]["test/mae_m"] for one in loaders]
    both = quiet().test(module, loaders, verbose=False)
    assert [both[n][f"test/mae_m/dataloader_idx_{n}"] for n in (0, 1)] == alone
    assert alone[0] != alone[1] and len(quiet().predict(module, loaders)) == 2


def test_a_compiled_network_is_saved_and_resumed_as_the_plain_one():
    plain = LocalizationModule("e2esl", {"width": 16})
    module = LocalizationModule(torch.compile(plain.network, backend="eager"))
    trainer = quiet(max_steps=1, limit_val_batches=0)
    trainer.fit(module, scenes())
    trainer.save_checkpoint("compiled.ckpt")
    module.save_model("compiled.safetensors")
    opened = LocalizationModule.load_from_checkpoint("compiled.ckpt")
    for network in (opened.network, load_model("compiled.safetensors", "localize").network):
        torch.testing.assert_close(network.state_dict(), plain.network.state_dict())
    quiet(max_steps=2, limit_val_batches=0).fit(module, scenes(), ckpt_path="compiled.ckpt")
    assert module.budget["steps"] == 2


def test_a_precision_or_an_array_that_cannot_work_is_named():
    with pytest.raises(InputError, match="precision=64-true cannot"):
        fitted(quiet(max_steps=1, precision="64-true"), scenes())
    fixed = load_config("fence/poster", QUICK).datamodule()
    for data, cause in ((fixed, "options={'mics': 3}"), (FenceDataModule(), "same in every scene")):
        with pytest.raises(InputError, match=cause):
            quiet(max_steps=1).fit(FenceModule("ddess", {"width": 1}), data)


TWO_RANKS = """
import json, pathlib, sys, lightning
from soundfence.experiments import load_config

config = load_config("localize/paper", sys.argv[1:])
data, module, learnt = config.datamodule(), config.module(), []
loss = module.network.loss
module.network.loss = lambda batch: learnt.extend(s.index for s in batch.scenes) or loss(batch)
trainer = lightning.Trainer(accelerator="cpu", devices=2, max_steps=3)
trainer.fit(module, data)
trainer.save_checkpoint("two.ckpt")
result = json.dumps([learnt, *trainer.test(module, data)])
pathlib.Path(f"rank{trainer.global_rank}.json").write_text(result)
trainer.strategy.barrier()
"""


def test_two_default_ranks_share_no_scene_and_one_process_goes_on_from_them(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    # Unsynchronized scenes leave part of pair-map unused.
    settings = [
        *QUICK,
        "data.t60=0.3",
        "data.clock_ms=5",
        "data.batch_size=1",
        "data.test_scenes=3",
    ]
    Path("two.py").write_text(TWO_RANKS)
    subprocess.run([sys.executable, "two.py", *settings], check=True, timeout=300)
    (first, figures), (second, same) = (json.loads(Path(f"rank{n}.json").read_text()) for n in "01")
    assert (first, second) == ([0, 2, 4], [1, 3, 5]) and figures["test/mae_m"] == same["test/mae_m"]

    data = load_config("localize/paper", settings).datamodule()
    module, trainer = LocalizationModule.load_from_checkpoint("two.ckpt"), quiet(max_steps=4)
    (alone,) = quiet().test(module, data, verbose=False)
    assert alone == pytest.approx(figures, abs=1e-5, nan_ok=True) and alone["test/scenes"] == 3
    trainer.fit(module, data, ckpt_path="two.ckpt")
    assert module.budget["scenes"] == 7


def test_a_registered_metric_reaches_every_table_and_ranks_a_sweep(cli):
    @register_metric("error_cm", "localize")
    class Centimetres(SceneMetric):
        higher_is_better = False

        def update(self, preds, target):
            self.record(100 * (preds - target).norm(dim=-1))

    settings = ["localize/sparse", *QUICK, "wandb.mode=disabled"]
    tiny = ["model.name=e2esl", "model.width=16", "trainer.max_steps=1", "data.batch_size=1"]
    assert "error_cm" in cli("train", *settings, *tiny, "--out", "run").out
    summary = json.loads(Path("run/metrics.json").read_text())["test"]
    assert summary["error_cm"] == pytest.approx(100 * summary["mae_m"])
    assert "valid/error_cm" in Path("run/history.jsonl").read_text()
    assert "error_cm" in cli("ablate", *settings, "--model", "room-centre", "--out", "out").out
    assert not cli("report", "run", "--out", "page.html").error
    curves = _curve_panel({"run": Run.open(Path("run"))}).charts
    assert "error_cm" in json.dumps(curves)
    for file in ("run/scenes.csv", "out/scenes.csv", "out/ablation.csv", "page.html"):
        assert "error_cm" in Path(file).read_text()
    Path("sweep.yaml").write_text(
        "{method: grid, metric: {name: error_cm}, parameters: {seed: {values: [1]}}}"
    )
    spec = Spec.read("sweep.yaml")
    assert (spec.config, spec.metric, spec.maximize) == ("localize/paper", "valid/error_cm", False)


def test_a_metric_that_skips_rows_is_named():
    @register_metric("halved", "localize")
    class Halved(MAE):
        def update(self, preds):
            self.record([])

    with pytest.raises(InputError, match="'halved' recorded 0 values for 2 rows"):
        quiet().test(LocalizationModule("room-centre"), scenes())


def test_the_package_imports_without_lightning():
    script = "import sys, soundfence.experiments.cli; assert 'lightning' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_loader_workers_start_while_a_wandb_run_is_open():
    script = f"""
import lightning, soundfence.experiments as e
config = e.load_config("localize/paper", {[*QUICK, "data.t60=0.3", "data.workers=1"]})
logger = lightning.pytorch.loggers.WandbLogger(offline=True)
trainer = lightning.Trainer(accelerator="cpu", logger=logger)
trainer.test(config.parts.Module("room-centre"), config.datamodule())
assert logger.experiment.summary["test/scenes"] == 2
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
