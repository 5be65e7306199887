"""Rendering away from the CPU. The meta device holds no values, so reading one back fails."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from soundfence.experiments.config import load_config

SHORT = ["data.seconds=0.25", "data.train_seconds=0.25", "simulator.train_length=0.1"]
CONFIGS = ["localize/default", "fence/default"]
FAULTS = ["data.clipped=0.5", "data.band_limited=0.5", "data.point_noise=0.5"]


class Counting(TorchDispatchMode):
    operations = 0

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        self.operations += 1
        return operation(*arguments, **options or {})


def described(name, *overrides, count=8):
    data = load_config(name, [*SHORT, *FAULTS, f"data.group_size={count}", *overrides]).datamodule()
    return data, [data.scenes["train"][index] for index in range(count)]


@pytest.mark.parametrize("name", CONFIGS)
def test_rendering_reads_nothing_back_and_launches_no_more_for_more_scenes(name):
    (data, scenes), counts = described(name), []
    for copies in (1, 1, 3):  # the first fills the caches
        with Counting() as counting:
            (group,) = data.render("train", scenes * copies, torch.device("meta"))
        counts.append(counting.operations)
        assert group.mixture.is_meta and len(group.mixture) == 8 * copies
    assert counts[1] == counts[2]


@pytest.mark.parametrize("name", CONFIGS)
def test_a_scenes_faults_stay_its_own_in_a_batch(name, error_db):
    data, scenes = described(name, *["data.faulty=0.5"] * name.startswith("localize"))
    assert len({len(scene.sources) for scene in scenes}) > 1
    (group,) = data.render("train", scenes, torch.device("cpu"))
    for scene, together in zip(scenes, group.mixture, strict=True):
        (alone,) = data.render("train", [scene], torch.device("cpu"))
        assert error_db(together, alone.mixture[0]) < -70


def test_moving_talkers_in_furnished_rooms_read_nothing_back():
    data, scenes = described("localize/furnished", count=2)
    (group,) = data.render("train", scenes, torch.device("meta"))
    assert group.mixture.is_meta


@pytest.mark.cuda
@pytest.mark.parametrize("backend", ["torch", "triton"])
@pytest.mark.parametrize("name", CONFIGS)
def test_cuda_renders_the_cpus_scenes_without_waiting_for_the_gpu(name, backend, error_db):
    (reference, scenes), (data, _) = (
        described(name),
        described(name, f"simulator.backend={backend}"),
    )
    (first,) = data.render("train", scenes, torch.device("cuda"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        (second,) = data.render("train", scenes, torch.device("cuda"))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    (expected,) = reference.render("train", scenes, torch.device("cpu"))
    assert torch.equal(first.mixture, second.mixture)
    assert error_db(first.mixture.cpu(), expected.mixture) < -45
