import importlib.util
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch

from soundfence.acoustics import InputError
from soundfence.simulators import Room, gpurir, kernel_torch, room_impulse_responses, simulate
from soundfence.simulators.images import kernel_for

CPU = torch.device("cpu")
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")


def different_rooms(seconds=0.15, aimed=True):
    rng, rooms = np.random.default_rng(0), []
    for place in range(3):
        size = rng.uniform([3, 3, 2], [7, 7, 3])
        points = rng.uniform(0, 1, (3, 3)) * size
        aim = rng.uniform(-0.25, 0.25, (1, 3)) if aimed else None
        walls = rng.uniform(0.6, 0.95, (3, 2))
        rooms.append(Room(size, points[:1], points[1:], walls, seconds * (1 - 0.2 * place), aim))
    return rooms


def test_the_torch_kernel_matches_numbas(error_db):
    rooms = different_rooms()
    assert (
        error_db(simulate(rooms, CPU, backend="torch"), simulate(rooms, CPU, backend="numba")) < -70
    )


def test_a_room_does_not_depend_on_its_batch(error_db):
    rooms = different_rooms()
    for together, room in zip(simulate(rooms, CPU), rooms, strict=True):
        alone = simulate([room], CPU)[0]
        assert error_db(together[:, : alone.shape[1]], alone) < -100
        assert not together[:, alone.shape[1] :].any()


@needs_triton
def test_the_triton_kernel_matches_numbas_in_the_interpreter(error_db):
    rooms = different_rooms(0.09)[:2]
    Path("rooms").write_bytes(pickle.dumps(rooms))
    script = (
        "import pickle, torch; from soundfence.simulators import simulate;"
        "rooms = pickle.load(open('rooms', 'rb'));"
        "torch.save(simulate(rooms, torch.device('cpu'), backend='triton'), 'out')"
    )
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True
    )
    assert error_db(torch.load("out"), simulate(rooms, CPU)) < -70


@needs_triton
def test_the_triton_kernel_compiles_for_an_h100(monkeypatch, tmp_path):
    import triton
    from triton.backends.compiler import GPUTarget

    from soundfence.simulators import kernel_triton

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kinds = ["*fp32"] * 5 + ["*i64", "i32", "i32", "i32", "constexpr", "constexpr"]
    signature = dict(zip(kernel_triton._add_images.arg_names, kinds, strict=True))
    constants = {"SCALE": kernel_triton.FIXED_POINT, "TILE": kernel_triton.TILE}
    source = triton.compiler.ASTSource(kernel_triton._add_images, signature, constants)
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32)).asm
    assert "add.u64" in compiled["ptx"]
    # Each thread takes one element in turn, so an image's two steps go to neighbours.
    (layout,) = re.findall(r"tt\.atomic_rmw .*-> tensor<512xi64, (#\w+)>", compiled["ttgir"])
    assert f"{layout} = #ttg.blocked<{{sizePerThread = [1]," in compiled["ttgir"]


def test_cuda_takes_the_torch_kernel_unless_asked():
    assert kernel_for("auto", torch.device("cuda")) is kernel_torch.add_images


def test_no_image_within_reach_is_left_out(error_db):
    """Opposite corners put the furthest copies of the room as near as they can be."""
    import rir_generator

    size = np.array([2.0, 3.0, 7.0])
    for seconds in (0.0409, 0.0467, 0.0526):
        room = Room(size, size[None], np.zeros((1, 3)), np.full((3, 2), 0.99), seconds)
        options = {"nsample": round(16000 * seconds), "hp_filter": False}
        theirs = rir_generator.generate(343, 16000, room.mics, size, size, [0.99] * 6, **options)
        for backend in ("numba", "torch"):
            ours = simulate([room], CPU, backend=backend, high_pass=False)
            assert error_db(ours[0, 0], theirs[:, 0]) < -40


@pytest.mark.cuda
@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_cuda_matches_the_cpu_and_repeats_exactly(backend, error_db):
    rooms = different_rooms(0.5)
    first, second = (simulate(rooms, torch.device("cuda"), backend=backend) for _ in range(2))
    assert torch.equal(first, second)
    assert error_db(first.cpu(), simulate(rooms, CPU)) < -60


@pytest.mark.cuda
@pytest.mark.skipif(not importlib.util.find_spec("gpuRIR"), reason="needs gpuRIR")
def test_the_real_gpurir_agrees(error_db):
    rooms = different_rooms(0.3)
    theirs = simulate(rooms, torch.device("cuda"), backend="gpurir").cpu()
    assert error_db(theirs, simulate(rooms, CPU)) < -40


def test_gpurirs_conventions_are_converted(monkeypatch, error_db):
    """A stand-in with gpuRIR's arguments and habits, on rir-generator."""
    import rir_generator

    def simulate_rir(size, beta, sources, mics, counts, seconds, rate, Tdiff, c):
        assert Tdiff == seconds and ((sources > 0) & (sources < size)).all()
        assert (np.array(counts) // 2 * size >= c * seconds).all()
        samples = round(seconds * rate) + 2
        responses = rir_generator.generate(
            c, rate, mics, sources[0], size, -np.array(beta), nsample=samples, hp_filter=False
        )
        return responses.T[None]

    library = ModuleType("gpuRIR")
    library.simulateRIR = simulate_rir
    monkeypatch.setattr(gpurir, "load_gpurir", lambda _: library)
    rooms = different_rooms(aimed=False)
    rooms[0].sources[0, 0] = 0
    assert error_db(simulate(rooms, CPU, backend="gpurir"), simulate(rooms, CPU)) < -35


@pytest.mark.parametrize(
    "size, rate, seconds", [([90, 90, 90], 48000, 1.4), ([2, 2, 2], 8000, 0.95)]
)
def test_a_job_that_would_make_gpurir_exit_is_refused(monkeypatch, size, rate, seconds):
    monkeypatch.setattr(gpurir, "load_gpurir", lambda _: None)
    with pytest.raises(InputError, match="gpuRIR takes responses of up to"):
        room_impulse_responses(size, [1, 1, 1], [2, 2, 2], 2.5, rate, seconds, backend="gpurir")


@pytest.mark.skipif(bool(importlib.util.find_spec("gpuRIR")), reason="gpuRIR is installed")
def test_a_missing_gpurir_points_to_its_instructions():
    with pytest.raises(InputError, match="gpuRIR#installation"):
        room_impulse_responses([4, 4, 3], [1, 1, 1], [2, 2, 2], 0.3, backend="gpurir")
