"""data.responses, on a folder whose responses are known."""

import numpy as np
import pytest
import soundfile
import torch
import yaml

from soundfence.acoustics import InputError
from soundfence.experiments.config import load_config
from soundfence.simulators import room_impulse_responses

SIZE, RATE = [6, 5, 3], 24000
SPREAD = [[1, 1, 1], [5, 1, 2], [5, 4, 1], [1, 4, 2], [3, 0.5, 1.5]]
RING = (np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]]) * 0.05 + [3, 2.5, 1]).tolist()
TURNS = np.radians(np.arange(10, 360, 36))
PLACES = np.stack([3 + 1.5 * np.cos(TURNS), 2.5 + 1.5 * np.sin(TURNS), 1.4 + 0 * TURNS], 1).round(3)
SHORT = ["data.seconds=0.5", "data.snr_db=60"]


def folder_of(path, mics, origin=0, latency=0, **layout):
    responses = room_impulse_responses(SIZE, PLACES, mics, 0.2, RATE, scattering=0.2).numpy()
    for number, response in enumerate(responses):
        soundfile.write(
            path / f"{number}.wav",
            np.pad(5 * response.T, ((latency, 0), (0, 0))),
            RATE,
            subtype="FLOAT",
        )
    rows = [f"{n}.wav,{x},{y},{z}" for n, (x, y, z) in enumerate(PLACES - origin)]
    (path / "sources.csv").write_text("\n".join(["file,x,y,z", *rows]))
    layout["mics"] = (np.array(mics) - origin).tolist()
    (path / "layout.yaml").write_text(yaml.safe_dump(layout))
    return f"data.responses={path}"


def rendered(data, split, index):
    return data.render(split, [data.scenes[split][index]], torch.device("cpu"))[0]


def places_in(data, split):
    return {tuple(data.scenes[split][index].talker.round(3)) for index in range(10)}


@pytest.mark.parametrize("config", ["localize/paper", "localize/furnished", "localize/default"])
def test_the_sound_comes_from_where_the_truth_says(tmp_path, config):
    plain = ["data.variants={}", "data.mismatched=0", "data.misplaced=0", "data.faulty=0"]
    overrides = [folder_of(tmp_path, SPREAD, room=SIZE), *SHORT, *plain, "data.nodes=4"]
    data = load_config(config, overrides).datamodule()
    assert data.scenes["test"][0].room.t60 == pytest.approx(0.2, rel=0.2)
    batch = rendered(data, "test", 0)
    responses = data.scenes["test"].propagation.responses(batch.scenes, batch.audio.device)[0].abs()
    arrivals = (responses > 0.3 * responses.amax(1, keepdim=True)).int().argmax(1)
    metres = (batch.nodes.mics[0] - batch.talker[0]).norm(dim=1)
    assert batch.audio.shape[1] == 4
    np.testing.assert_allclose(arrivals, metres * 16000 / 343, atol=1.5)


@pytest.mark.parametrize(
    "config", ["localize/default", "localize/arrays", "localize/crowd", "meeting/room"]
)
def test_any_config_takes_responses_that_begin_with_silence(tmp_path, config):
    given = folder_of(tmp_path, SPREAD, latency=3 * RATE, room=SIZE)
    data = load_config(config, [given]).datamodule()
    assert data.scenes["train"][0].room.t60 == pytest.approx(0.2, rel=0.2)
    assert rendered(data, "train", 0).mixture.std() > 0.003


def test_noise_comes_from_another_place(tmp_path):
    given = [folder_of(tmp_path, SPREAD, room=SIZE), "data.point_noise=1"]
    scenes = load_config("localize/sparse", given).datamodule().scenes["train"]
    for talker, noise in (scenes[index].positions for index in range(20)):
        assert noise.round(3).tolist() in PLACES.tolist() and (noise != talker).any()


def test_no_place_is_in_two_splits_and_a_model_is_not_tested_where_it_learnt(tmp_path):
    config = load_config("localize/sparse", [folder_of(tmp_path, SPREAD, room=SIZE), *SHORT])
    data = config.datamodule()
    train, valid, test = (places_in(data, split) for split in ("train", "valid", "test"))
    assert [len(train), len(valid), len(test), len(train | valid | test)] == [6, 2, 2, 10]
    assert len(places_in(config.datamodule(training=False), "test")) == 10
    assert places_in(config.datamodule(training=False, seen=data.marks()), "test") == test


def test_a_fence_gets_talkers_in_the_layouts_zones_with_no_room_given(tmp_path):
    zones = {"east": [-45, 45], "north": [60, 130]}
    given = folder_of(tmp_path, RING, origin=np.array([3, 2.5, 0]), zones=zones)
    data = load_config("fence/poster", [given, *SHORT]).datamodule(training=False)
    for index in range(3):
        batch = rendered(data, "test", index)
        east, north = batch.scenes[0].azimuths
        assert (east + 45) % 360 < 90 and 60 < north < 130
        assert batch.mixture.shape[1] == 4 and (batch.targets.std(-1) > 0.02).all()


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["data.t60=0.5"], "data.t60 would have no effect"),
        (["data.walking=1"], "data.walking would have no effect"),
        (["simulator.backend=torch"], "would have no effect"),
        (["data.responses=nowhere"], "layout.yaml"),
    ],
)
def test_what_cannot_apply_is_refused(tmp_path, overrides, cause):
    with pytest.raises(InputError, match=cause):
        load_config("localize/sparse", [folder_of(tmp_path, SPREAD), *overrides]).datamodule()
