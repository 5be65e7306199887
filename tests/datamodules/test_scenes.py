from collections import Counter
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.signal import correlate

from soundfence import simulators
from soundfence.acoustics import Grid
from soundfence.experiments.config import load_config, shipped_configs

CPU = torch.device("cpu")
NEED_FILES = ("localize/recordings", "fence/own")
SHORT = ["data.seconds=0.5", "data.t60=0.3"]


def level_db(signal):
    return float(10 * signal.square().mean().log10())


@pytest.mark.parametrize("name", [name for name in shipped_configs() if name not in NEED_FILES])
def test_every_shipped_config_renders(name):
    brief = ["data.seconds=6", "data.talkers=2", "data.sway=0", "data.nodes=2"]
    data = load_config(name, brief if name.startswith("meeting/") else []).datamodule()
    groups = data.render("train", [data.scenes["train"][index] for index in range(0, 24, 4)], CPU)
    for group in groups:
        assert group.mixture.isfinite().all() and (group.mixture.abs().amax((1, 2)) > 0).all()


def test_the_papers_test_set_has_five_talkers_in_each_cell_of_each_room():
    scenes = (
        load_config("localize/paper", ["data.seconds=0.25", "data.cells=6"])
        .datamodule()
        .scenes["test"]
    )
    assert scenes.count == 5625
    visits = Counter()
    for scene in (scenes[index] for index in range(5 * 5 * 36)):
        grid = Grid(np.zeros(3), scene.room.size, 6)
        visits[tuple(scene.room.size), int(grid.index(scene.talker))] += 1
        cells = grid.index(scene.mics)
        assert len(set(cells)) == 30 and 0.3 <= scene.room.t60 <= 1
        # Models are told a node's cell, and nothing of its height.
        np.testing.assert_allclose(scene.layout.mics[:, :2], grid.centre(cells))
        assert (scene.layout.mics[:, 2] == 1.5).all()
    assert len(visits) == 5 * 36 and set(visits.values()) == {5}


@pytest.mark.parametrize("name", ["localize/paper", "localize/unsynced", "localize/sparse"])
def test_fewer_nodes_are_a_subset_of_the_same_scene(name, render, error_db):
    few, many = (render(name, *SHORT, f"data.nodes={count}", index=3) for count in (5, 12))
    assert error_db(few.audio, many.audio[:, :5]) < -70
    assert torch.equal(few.nodes.mics, many.first_nodes(5).nodes.mics)


@pytest.mark.parametrize("name", ["localize/sparse", "fence/hard"])
def test_a_scene_does_not_depend_on_batch_size_or_workers(name, error_db):
    def first_scenes(*overrides):
        data = load_config(
            name, ["data.seconds=0.5", "data.train_seconds=0.5", *overrides]
        ).datamodule()
        found = {}
        for batch in islice(data.train_dataloader(), 6 // data.config.batch_size):
            for group in batch.to(CPU):
                found |= {
                    s.index: audio for s, audio in zip(group.scenes, group.mixture, strict=True)
                }
        return found

    alone, together = (
        first_scenes("data.batch_size=1"),
        first_scenes("data.batch_size=3", "data.workers=1"),
    )
    assert sorted(alone) == sorted(together) == list(range(6))
    assert max(error_db(alone[index], together[index]) for index in alone) < -80
    assert error_db(first_scenes("data.batch_size=6", "seed=1")[0][0], alone[0][0]) > -3


@pytest.mark.parametrize("fixed", [None, 42])
def test_ranks_never_share_a_scene(fixed):
    overrides = [
        "data.batch_size=2",
        "data.test_scenes=7",
        "data.eval_batch_size=2",
        f"data.train_scenes={fixed}",
    ]
    data, trained, tested = load_config("localize/sparse", overrides).datamodule(), [], []
    for rank in range(3):
        data.trainer = SimpleNamespace(
            global_rank=rank,
            world_size=3,
            state=SimpleNamespace(status="running"),
            overfit_batches=0,
            limit_train_batches=1.0,
        )
        trained += [
            index for batch in islice(data.train_dataloader().indices(), 7) for index in batch
        ]
        tested.append(list(data.test_dataloader().indices()))
    assert sorted(trained) == list(range(42))
    assert sorted(index for batches in tested for batch in batches for index in batch) == list(
        range(7)
    )
    assert len({len(batches) for batches in tested}) == 1


@pytest.mark.parametrize("against", ["source", "received"])
def test_noise_is_at_the_level_asked_for(against, render):
    settings = [*SHORT, "data.nodes=3", f"data.snr_against={against}"]
    clean, noisy = (
        render("localize/paper", *settings, f"data.snr_db={snr}").audio for snr in (200, 20)
    )
    reference = 0 if against == "source" else level_db(clean)
    assert reference - level_db(noisy - clean) == pytest.approx(20, abs=0.3)


def test_clock_offsets_shift_each_node_by_up_to_the_limit(render):
    settings = ["data.nodes=6", "data.t60=0.3", "data.gain_db=0", "data.snr_db=200"]
    batch = render("localize/unsynced", *settings)
    scene = batch.scenes[0]
    one_clock = replace(scene, recorders=[simulators.Recorder(scene.mics)], samples=32000 + 1600)
    sabine = simulators.ImageMethod(simulators.SimulatorConfig(absorption="sabine"))
    steady = simulators.render([one_clock], propagation=sabine).mixture[0]
    starts = [
        correlate(whole, cut, "valid").argmax()
        for whole, cut in zip(steady, batch.audio[0], strict=True)
    ]
    assert starts == [round(16000 * one.offset) for one in scene.recorders]
    assert 200 < np.ptp(starts) <= 1600
    assert not batch.nodes.synchronized


def test_the_posters_scenes_follow_its_protocol():
    scenes = load_config("fence/poster", SHORT[:1]).datamodule().scenes["test"]
    for scene in (scenes[index] for index in range(30)):
        centre = scene.mics[0]
        np.testing.assert_allclose(centre, [*scene.room.size[:2] / 2, 0.75], atol=1e-9)
        np.testing.assert_allclose(np.linalg.norm(scene.mics[1:] - centre, axis=1), 0.065)
        x, y, _ = (scene.positions - centre).T
        left, right = np.degrees(np.arctan2(y, x))
        assert 18 <= left <= 42 and -42 <= right <= -18
        assert ((np.hypot(x, y) >= 1.2) & (np.hypot(x, y) <= 1.8)).all()


def test_a_mixture_is_its_parts_and_faint_noise(render):
    batch = render("fence/hard", "data.seconds=1", "data.single_talk=0")
    parts, scene = batch.parts[0], batch.scenes[0]
    assert level_db(batch.mixture[0, 0]) - level_db(
        batch.mixture[0] - parts.sum(0)
    ) == pytest.approx(scene.noise.snr_db, abs=0.2)
    assert level_db(parts[0, 0]) - level_db(parts[1, 0]) == pytest.approx(
        scene.sources[0].level.db - scene.sources[1].level.db, abs=0.01
    )
    assert (scene.source_zones[2:] == 2).all() and len(scene.source_zones) >= 4
    assert not any(zone.contains(scene.azimuths[2:]).any() for zone in scene.layout.zones)


def test_any_number_of_zones_and_talkers(render):
    batch = render(
        "fence/poster",
        *SHORT,
        "data.zones=5",
        "data.talkers=2",
        "data.array=irregular",
        "data.nodes=3",
    )
    assert batch.parts.shape == (1, 6, 3, 8000)
    assert batch.scenes[0].source_zones.tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


@pytest.mark.parametrize("config", ["localize/sparse", "fence/poster"])
def test_the_room_is_already_sounding_at_the_first_sample(config, render):
    """From silence, nothing but noise is heard until the sound has crossed the room."""

    def opening_db(*settings):
        shares = []
        for index in range(4):
            batch = render(config, "data.snr_db=90", "data.seconds=0.5", *settings, index=index)
            audio = batch.mixture
            shares.append(audio[..., :12].square().mean() / audio.square().mean())
        return 10 * np.log10(np.median(shares))

    assert opening_db() > -20 > opening_db("data.lead_in=0")


def test_validation_and_test_scenes_share_neither_rooms_nor_the_order_of_cells():
    def places(split, *settings):
        scenes = load_config("localize/paper", ["data.nodes=4", *settings]).datamodule().scenes
        drawn = [scenes[split][index] for index in range(10)]
        cells = [tuple((15 * s.talker / s.room.size)[:2].astype(int)) for s in drawn]
        return {tuple(scene.room.size) for scene in drawn}, cells

    assert not places("valid")[0] & places("test")[0]
    same_room = ["data.train_rooms=[[5, 6, 3]]", "data.test_rooms=[[5, 6, 3]]"]
    assert len(set(places("valid", *same_room)[1]) & set(places("test", *same_room)[1])) < 3


def test_a_fences_walkers_stay_in_their_zones():
    scenes = load_config("fence/poster", ["data.walking=1"]).datamodule().scenes["test"]
    for scene in map(scenes.__getitem__, range(10)):
        for source, zone in zip(scene.sources, scene.zones, strict=True):
            offsets = (source.path.position(np.linspace(0, 4, 50)) - scene.centre) @ [1, 1j, 0]
            assert zone.contains(np.angle(offsets, deg=True) % 360, 1).all()
            assert abs(np.diff(offsets)).sum() > 3
