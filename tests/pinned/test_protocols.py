"""The shipped configs' scenes against stored values: published tables were measured on them."""

import numpy as np
import pytest
import torch

from soundfence.experiments.config import load_config

PROTOCOL = {"train": [0], "valid": [0], "test": [0, 7]}
MIXED = {"train": range(0, 160, 8), "test": [0, 1]}
SCENES = {
    "localize-paper": PROTOCOL,
    "localize-sparse": PROTOCOL,
    "localize-unsynced": PROTOCOL,
    "localize-default": MIXED,
    "fence-poster": PROTOCOL,
    "fence-hard": PROTOCOL,
    "fence-default": MIXED,
}


def levels_db(audio):
    return 10 * (audio.square().mean(-1) + 1e-10).log10().numpy()


@pytest.mark.parametrize("name", SCENES)
def test_scenes(name, pinned):
    data = load_config(name.replace("-", "/")).datamodule()
    found = {"told": [], "truth": [], "levels_db": [], "samples": []}
    for split, indices in SCENES[name].items():
        for index in indices:
            scene = data.scenes[split][index]
            (batch,) = data.render(split, [scene], torch.device("cpu"))
            locating = name.startswith("localize")
            audio = batch.mixture[0]
            found["told"].append([len(scene.layout.mics), *scene.layout.mics[-1]])
            found["truth"].append(batch.talker[0] if locating else levels_db(batch.parts[0, :, 0]))
            found["levels_db"].append(levels_db(audio[[0, -1]]))
            found["samples"].append(audio[-1, [0, 2000, -1]] / audio.std())
    pinned(2e-3, **{key: np.array(values) for key, values in found.items()})
