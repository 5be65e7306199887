"""A model is never scored on the recordings that it has learnt from."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from lightning import Trainer

from soundfence.experiments.cli.simulate import simulate
from soundfence.experiments.config import load_config
from soundfence.experiments.training.train import train
from soundfence.inference.model_files import load_model
from soundfence.lightning_modules import LocalizationModule

QUIET = ["localize/recordings", "wandb.mode=disabled"]
TUNING = ["trainer.max_steps=1", "data.batch_size=1", "data.manifest=lab/six.csv"]


def rows_of(file):
    return list(csv.DictReader(Path(file).read_text().splitlines()))


def write(file, rows):
    with Path(file).open("w", newline="") as text:
        writer = csv.DictWriter(text, rows[0])
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture(scope="module")
def tuned_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    scenes = load_config("localize/sparse", ["data.nodes=5", "data.t60=0.3", "data.seconds=0.5"])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        simulate(scenes, Path("lab"), 8)
        write("lab/six.csv", rows_of("lab/manifest.csv")[:6])
        train(load_config(QUIET[0], [QUIET[1], *TUNING]), Path("run"))
    return folder


@pytest.fixture
def held_out(tuned_once):
    """A copy of a run that was tuned on six of eight recordings; the scene that it tested on."""
    shutil.copytree(tuned_once, ".", dirs_exist_ok=True)
    data = load_config(QUIET[0], TUNING).datamodule()
    (entry,) = data.scenes["test"].entries
    return entry.path.parent.name


def scored(cli, model, manifest):
    result = cli("evaluate", model, *QUIET, f"data.manifest={manifest}", "--json")
    assert not result.error
    figures = json.loads(result.out)
    assert figures["scenes"] == len(figures["recordings"])
    return {Path(path).parent.name for path in figures["recordings"]}


def test_a_run_is_scored_on_the_rows_of_its_own_test(cli, held_out):
    arguments = ["run", *QUIET, "data.manifest=lab/six.csv"]
    assert "Scored 1 of the 6 rows" in cli("evaluate", *arguments, "--out", "again").out
    own, again = (json.loads(Path(run, "metrics.json").read_text()) for run in ("run", "again"))
    assert again["test"]["mae_m"] == pytest.approx(own["test"]["mae_m"], abs=1e-5)
    assert len(scored(cli, "srp-phat", "lab/six.csv")) == 6


def test_the_rows_are_known_again_wherever_they_and_the_model_go(cli, held_out):
    shutil.copy("run/model.safetensors", "lab.safetensors")
    shutil.move("lab", "moved")
    rows = rows_of("moved/manifest.csv")[::-1]
    write("moved/more.csv", rows)
    new = {held_out, "scene0006", "scene0007"}
    assert scored(cli, "lab.safetensors", "moved/more.csv") == new

    write("moved/surveyed.csv", [row | {"x": float(row["x"]) + 0.01} for row in rows])
    assert scored(cli, "lab.safetensors", "moved/surveyed.csv") == new
    write("moved/split.csv", [row | {"split": "test"} for row in rows])
    assert scored(cli, "lab.safetensors", "moved/split.csv") == new

    write("moved/old.csv", [row for row in rows if row["recording"][:9] not in new])
    refused = cli("evaluate", "lab.safetensors", *QUIET, "data.manifest=moved/old.csv")
    assert "No row" in refused.error


def test_an_ablation_scores_all_its_models_on_the_rows_that_none_has_seen(cli, held_out):
    models = ["--model", "run,loudest-node", "--out", "out"]
    assert "1 of the 6 rows" in cli("ablate", *QUIET, "data.manifest=lab/six.csv", *models).out
    assert [row["scenes"] for row in rows_of("out/ablation.csv")] == ["1", "1"]


def test_tuning_again_remembers_the_first_time(cli, held_out):
    more = ["init=run", "data.manifest=lab/manifest.csv", "--out", "second"]
    assert not cli("train", *QUIET, *TUNING, *more).error
    left = scored(cli, "second", "lab/manifest.csv")
    assert len(left) == 1 and left <= {held_out, "scene0006", "scene0007"}


def test_a_version_1_model_is_taken_to_have_seen_what_training_would_take(cli, held_out):
    model = load_model("run", "localize")
    del model.training["seen"]
    for file in ("run/model.safetensors", "alone.safetensors"):
        model.save(Path(file))
    assert scored(cli, "run", "lab/manifest.csv") == {held_out, "scene0006", "scene0007"}
    assert scored(cli, "alone.safetensors", "lab/six.csv") == {held_out}


def test_with_no_test_split_a_run_is_scored_on_what_it_held_out_of_the_train_split(cli, held_out):
    rows = rows_of("lab/six.csv")
    write("lab/two.csv", [row | {"split": "train" if n else "valid"} for n, row in enumerate(rows)])
    assert not cli("train", *QUIET, *TUNING, "data.manifest=lab/two.csv", "--out", "two").error
    (own,) = (
        load_config(QUIET[0], ["data.manifest=lab/two.csv"]).datamodule().scenes["test"].entries
    )
    assert scored(cli, "two", "lab/two.csv") == {own.path.parent.name}
    assert scored(cli, "srp-phat", "lab/two.csv") == {"scene0000"}


def test_loaders_leave_marks_and_a_model_with_none_says_that_it_cannot_know(cli, held_out):
    config = load_config(QUIET[0], TUNING)
    data, module = config.datamodule(), config.module()
    trainer = Trainer(accelerator="cpu", max_steps=1, limit_val_batches=0, barebones=True)
    trainer.fit(module, data.train_dataloader())
    module.save_model("loaders.safetensors")
    wrapped = LocalizationModule(module.network)
    wrapped.save_model("bare.safetensors")
    wrapped.save_model("told.safetensors", data)
    for model in ("loaders.safetensors", "told.safetensors"):
        assert scored(cli, model, "lab/six.csv") == {held_out}

    load_config(QUIET[0], [*TUNING, "init=bare.safetensors"]).module().save_model(
        "next.safetensors", data
    )
    module.load_state_dict(module.state_dict())
    module.save_model("replaced.safetensors")
    LocalizationModule.load_from_checkpoint("run/checkpoints/last.ckpt").save_model(
        "restored.safetensors"
    )
    for name in ("bare", "next", "replaced", "restored"):
        shown = cli("evaluate", f"{name}.safetensors", *QUIET, "data.manifest=lab/six.csv").out
        assert ("cannot be known" in shown) == (name != "restored")
