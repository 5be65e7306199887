"""What the shipped models answer, and how each network starts to learn, against stored values.

The inputs are made here, so that a change to the simulator or the scenes moves nothing.
"""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.signal import fftconvolve

from soundfence.acoustics import Layout
from soundfence.inference import Fence
from soundfence.inference.model_files import load_model
from soundfence.networks import NETWORKS
from soundfence.networks.fencing import Array, FenceExample
from soundfence.networks.locating import Nodes

RATE, CPU = 16000, torch.device("cpu")
ROOM = np.array([6.0, 5.0, 3.0])
TALKER = np.array([2.2, 3.1, 1.5])


def voice(rng, samples):
    """A buzz with a wandering pitch and some breath, in syllables that grow louder."""
    seconds = np.arange(samples) / RATE
    pitch = rng.uniform(100, 220) * (1 + 0.1 * np.sin(2 * np.pi * rng.uniform(1, 3) * seconds))
    buzz = np.cumsum(pitch) / RATE % 1 - 0.5
    syllables = np.sin(2 * np.pi * (rng.uniform(3, 5) * seconds + rng.random())).clip(0)
    return (buzz + 0.1 * rng.standard_normal(samples)) * syllables * (0.3 + seconds)


def heard(rng, source, mics, samples):
    """[mic, sample]: the direct sound, an echo from each wall, and a decaying random tail."""
    images = np.tile(source, (7, 1))
    for wall, (axis, far) in enumerate(np.ndindex(3, 2), 1):
        images[wall, axis] = 2 * far * ROOM[axis] - source[axis]
    metres = np.linalg.norm(images[:, None] - mics, axis=-1)[..., None]
    gains = np.array([1] + [0.6] * 6)[:, None, None] / metres
    taps = np.arange(4000)
    responses = (gains * np.sinc(taps - metres / 343 * RATE)).sum(0)
    responses += 0.01 * rng.standard_normal(responses.shape) * np.exp(-taps / 800) * (taps > 400)
    return fftconvolve(voice(rng, samples)[None], responses)[:, :samples]


def localize_batch(samples, **told):
    rng = np.random.default_rng(0)
    mics = rng.uniform([0.3, 0.3, 1], [5.7, 4.7, 2], (7, 3))
    audio = heard(rng, TALKER, mics, samples) + 1e-3 * rng.standard_normal((7, samples))
    slip = told.get("position_error", 0) * rng.uniform(-1, 1, mics.shape)
    layout = Layout.from_dict({"room": ROOM, "mics": mics + slip, **told})
    return SimpleNamespace(
        audio=torch.tensor(audio[None], dtype=torch.float32),
        nodes=Nodes.from_layouts([layout], CPU),
        talker=torch.tensor(TALKER[None], dtype=torch.float32),
        distances=torch.tensor(np.linalg.norm(mics - TALKER, axis=1)[None], dtype=torch.float32),
        mismatch=torch.zeros(1, dtype=torch.int64),
    )


def fence_batch(samples):
    """A ring of four with a talker in each of two zones, and one outside them."""
    rng, centre = np.random.default_rng(1), np.array([3.0, 2.5, 0.8])
    mics = centre + 0.04 * np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]])
    turns = np.radians([30, 130, 250])
    sources = centre + np.stack([1.4 * np.cos(turns), 1.4 * np.sin(turns), 0.5 + 0 * turns], 1)
    parts = np.array([heard(rng, source, mics, samples) for source in sources], np.float32)
    layout = Layout.from_dict({"mics": mics, "zones": {"first": [0, 60], "second": [90, 180]}})
    parts = torch.from_numpy(parts)[None]
    return FenceExample(parts.sum(1), Array.from_layouts([layout], CPU), parts), layout


LAYOUTS = {
    "surveyed": {},
    "rough": {"position_error": 0.2},
    "unsynced": {"synchronized": False},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("model", ["default", "srp-phat"])
@torch.no_grad()
def test_location(model, layout, pinned):
    batch = localize_batch(RATE, **LAYOUTS[layout])
    found = load_model(model, "localize").network(batch.audio, batch.nodes)
    pinned(
        1e-3,
        position=found.position[0],
        radius=found.radius.nan_to_num(),
        map_across=found.heatmap[0].sum(1),
        map_along=found.heatmap[0].sum(0),
        doubts=[] if found.doubts is None else found.doubts[0],
    )


@torch.no_grad()
def test_fence(pinned):
    batch, _ = fence_batch(3 * RATE)
    signals = load_model("default", "fence").network(batch).signals[0]
    levels = signals.unflatten(1, (12, -1)).square().mean(2).sqrt()
    pinned(1e-4, samples=signals[:, ::499], levels=levels)


@torch.no_grad()
def test_the_fences_whole_clip_equals_its_stream(error_db):
    """Five seconds, since the running level is summed in chunks of about four."""
    batch, layout = fence_batch(5 * RATE)
    whole = load_model("default", "fence").network(batch).signals[0].numpy()
    stream = Fence.load("default", layout).stream()
    outputs = [stream.process(block) for block in batch.mixture[0].split(1000, dim=1)]
    streamed = np.concatenate([list(output.values()) for output in outputs], axis=1)
    assert error_db(streamed[:, stream.delay :], whole[:, : -stream.delay]) < -60


OPTIONS = {
    "pair-map": {},
    "e2esl": {"width": 32},
    "beam-fence": {},
    "ddess": {"width": 4, "mics": 4},
    "conv-tasnet": {"preset": "small", "mics": 4},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_loss_curve(name, pinned):
    torch.manual_seed(0)
    network = NETWORKS[name](NETWORKS[name].Options(**OPTIONS[name]))
    batch = localize_batch(RATE // 2) if network.task == "localize" else fence_batch(RATE // 2)[0]
    # Plain descent, since Adam makes full steps of the rounding noise in tiny gradients.
    optimizer, losses = torch.optim.SGD(network.parameters(), 0.03), []
    for _ in range(6):
        optimizer.zero_grad()
        loss = network.loss(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    pinned(5e-3, losses=losses)
