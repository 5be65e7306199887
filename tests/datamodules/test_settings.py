"""Which `data.*` keys there are, and a kind of scene that a user brings."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile

from soundfence.acoustics import InputError, Layout, Zone
from soundfence.datamodules import LocalizationDataModule
from soundfence.datamodules.fence_samplers import FenceSampler
from soundfence.datamodules.fence_scenes import FenceScenes
from soundfence.datamodules.localize_scenes import LocalizeScenes
from soundfence.experiments.config import load_config
from soundfence.simulators import Recorder, Source, Trajectory

QUICK = ["data.seconds=0.5", "data.t60=0.3"]


@pytest.mark.parametrize(
    "change",
    ["speech=x", "manifest=x", "scenes=x", "variants={}", "batch_size=2", "eval_batch_size=2",
     "group_size=2", "workers=1", "cells=9", "train_scenes=2", "valid_scenes=2", "test_scenes=2"],
)  # fmt: skip
def test_a_key_that_cannot_differ_between_variants_is_refused(change):
    with pytest.raises(InputError, match="cannot differ between variants"):
        load_config("localize/default", [f"data.variants.real.{change}"])


def test_a_variants_noise_is_opened_before_any_work_and_is_heard():
    overrides = [*QUICK, "data.point_noise=1", "data.variants.hum.noise=hum"]
    with pytest.raises(InputError, match="no folder"):
        load_config("localize/sparse", overrides).datamodule()
    Path("hum").mkdir()
    soundfile.write("hum/a.wav", 0.1 * np.sin(np.arange(160000) * 2 * np.pi / 16), 16000)
    dry = load_config("localize/sparse", overrides).datamodule().scenes["test"][0].sources[1].dry
    assert abs(np.fft.rfft(dry[-8000:])).argmax() == 500


@pytest.mark.parametrize(
    "arguments",
    [
        "localize/paper data.mounted=0.5",
        "localize/default data.in_cells=true data.wall_margin=0.1",
        "localize/default data.variants.cells.position_error=0.1",
        "localize/default data.manifest=a.csv data.variants.real.nodes=4",
        "fence/poster data.outside_db=3",
        "fence/default data.point_noise=0 data.point_snr_db=3",
    ],
)
def test_a_key_with_no_effect_is_refused(arguments):
    name, *overrides = arguments.split()
    with pytest.raises(InputError, match=f"{overrides[-1].split('=')[0][:13]}.* no effect"):
        load_config(name, overrides)


def test_a_key_that_only_some_variants_read_is_taken():
    assert load_config("localize/default", ["data.wall_margin=0.1"]).data.wall_margin == 0.1


@pytest.fixture
def round_table(monkeypatch):
    """Registers the manual's sampler."""
    monkeypatch.setattr(LocalizeScenes, "samplers", dict(LocalizeScenes.samplers))
    manual = (Path(__file__).parents[2] / "docs" / "simulator.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n([^`]*LocalizeSampler[^`]*)```", manual)
    exec(code, {"__name__": __name__})
    return ["localize/sparse", *QUICK, "data.scenes=round-table"]


def test_the_manuals_sampler_is_simulated_with_its_own_key(round_table, cli):
    settings = ["data.table_radius=0.9", "data.nodes=6", "--count", 1, "--out", "scenes"]
    assert not cli("simulate", *round_table, *settings).error
    truth = json.loads(Path("scenes/scene0000/truth.json").read_text())
    offsets = np.array(truth["mics"]) - np.array(truth["room"]) / 2
    np.testing.assert_allclose(np.linalg.norm(offsets, axis=1), [0.9] * 6)
    assert soundfile.info("scenes/scene0000/mixture.wav").frames == 8000


def test_the_manuals_sampler_trains_and_resumes(round_table, cli):
    small = ["model.name=e2esl", "model.width=8", "data.batch_size=1", "data.valid_scenes=1"]
    brief = ["data.test_scenes=2", "trainer.max_steps=1", "wandb.mode=disabled"]
    assert not cli("train", *round_table, *small, *brief, "--out", "run").error
    assert not cli("train", "--resume", "run", "trainer.max_steps=2").error
    assert json.loads(Path("run/metrics.json").read_text())["test"]["scenes"] == 2


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("data.wall_margin=0.5", "'round-table' do not read it"),
        ("data.table_radios=1", "did you mean 'data.table_radius'"),
        ("data.scenes=round", "Unknown data.scenes"),
        ("data.manifest=a.csv", "not both"),
    ],
)
def test_another_sampler_takes_only_its_own_keys(override, cause, round_table):
    with pytest.raises(InputError, match=cause):
        load_config(round_table[0], [*round_table[1:], override])


def test_a_fences_targets_follow_from_where_a_sampler_puts_its_talkers(monkeypatch, render):
    class Doorway(FenceSampler):
        def sample(self):
            room = self.settings.draw_room(self.rng)
            mics = room.size / 2 + 0.05 * np.array([[1, 0, 0], [0, 1, 0], [-1, -1, 0]])
            places = room.size / 2 + [[0, -1, 0], [0, 1, 0]]
            sources = list(map(Source, self.speech(self.rng, 2), map(Trajectory, places)))
            layout = Layout(mics, zones=(Zone("east", -30, 30), Zone("north", 60, 120)))
            return self.scene(room, [Recorder(mics)], sources, layout)

    monkeypatch.setitem(FenceScenes.samplers, "doorway", Doorway)
    batch = render("fence/poster", *QUICK, "data.scenes=doorway")
    assert batch.scenes[0].azimuths.tolist() == [270, 90]
    assert batch.parts[0].flatten(1).any(1).tolist() == [False, True, True]
    with pytest.raises(InputError, match="same mics"):
        load_config("fence/poster", ["data.scenes=doorway", "model.name=ddess"])


def test_keywords_hold_in_all_variants_may_come_from_numpy_and_must_have_an_effect():
    config = load_config("localize/default").data
    keys = {"t60": np.float64(0.3), "train_nodes": (np.int64(4), 5)}
    stated = load_config("localize/default", ["data.t60=0.3", "data.train_nodes=[4,5]"]).data
    assert LocalizationDataModule(config, **keys).config == stated
    assert config == load_config("localize/default").data
    for idle in ({"point_snr_db": 5}, {"in_cells": True, "wall_margin": 1.0}):
        with pytest.raises(InputError, match="would have no effect"):
            LocalizationDataModule(**idle)
