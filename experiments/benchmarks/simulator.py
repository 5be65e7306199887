"""The simulator beside its peers, and whole scenes."""

import importlib.util
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...acoustics import SAMPLE_RATE
from ...simulators import Room, room_impulse_responses, simulate
from ...simulators.gpurir import load_gpurir, room_responses
from ..config import load_config
from .timing import best_device, seconds, time_batches

# room, microphones, T60
CASES = (((7, 8, 3), 30, 0.7), ((4, 5, 2.6), 4, 0.3), ((12, 9, 4), 64, 0.9))
FURNISHED_CASES = (((6, 5, 3), 8, 0.5), ((4, 5, 2.6), 4, 0.3), ((12, 9, 4), 30, 0.9))
T60_SHARES = {125: 1.2, 250: 1.2, 500: 1.1, 1000: 1.0, 2000: 0.9, 4000: 0.8, 8000: 0.6}
SCATTERING = 0.2
DIFFUSE_FROM = 0.25  # gpuRIR's own examples switch to its tail at -15 dB


def _installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def _pyroomacoustics(size: Any, source: np.ndarray, mics: np.ndarray, t60: float) -> None:
    import pyroomacoustics as pra

    pra.constants.set("num_threads", torch.get_num_threads())
    absorption, order = pra.inverse_sabine(t60, size)
    room = pra.ShoeBox(size, SAMPLE_RATE, materials=pra.Material(absorption), max_order=order)
    room.add_source(source)
    room.add_microphone_array(mics.T)
    room.compute_rir()


def _placed(cases: Sequence[Any]) -> Iterator[tuple[Any, np.ndarray, np.ndarray, float]]:
    """Each case's room, a source and its microphones anywhere in it, and its T60."""
    rng = np.random.default_rng(0)
    for size, count, t60 in cases:
        points = rng.uniform(0.05, 0.95, (count + 1, 3)) * size
        yield size, points[0], points[1:], t60


def bench_simulator() -> list[dict[str, Any]]:
    """one room's full-length responses, with Sabine's absorption."""
    rows = []
    for size, source, mics, t60 in _placed(CASES):
        case = (size, source, mics, t60)
        ours = seconds(
            partial(room_impulse_responses, *case, absorption="sabine", device=best_device()), 15
        )
        row = {
            "room": "×".join(map(str, size)),
            "mics": len(mics),
            "t60": t60,
            "soundfence_ms": 1000 * ours,
        }
        if _installed("pyroomacoustics"):
            import pyroomacoustics  # noqa: F401  (so that the import is not timed)

            theirs = seconds(partial(_pyroomacoustics, *case), 3, warm_up=False)
            row |= {"pyroomacoustics_ms": 1000 * theirs, "speedup": theirs / ours}
        rows.append(row)
    return rows


def _pyroomacoustics_bands(
    size: Any, source: Any, mics: np.ndarray, t60: float, rays: bool
) -> None:
    """With its ray tracer, it takes images up to the third order, as its manual suggests."""
    import pyroomacoustics as pra

    pra.constants.set("num_threads", torch.get_num_threads())
    absorption, orders = zip(
        *(pra.inverse_sabine(t60 * share, size) for share in T60_SHARES.values()), strict=True
    )
    material = pra.Material({"coeffs": absorption, "center_freqs": list(T60_SHARES)}, SCATTERING)
    room = pra.ShoeBox(
        size,
        SAMPLE_RATE,
        materials=material,
        max_order=3 if rays else max(orders),
        air_absorption=True,
        ray_tracing=rays,
    )
    room.add_source(source)
    room.add_microphone_array(mics.T)
    room.compute_rir()


def bench_furnished() -> list[dict[str, Any]]:
    """one room's responses, with seven bands, scattering and air."""
    rows = []
    for size, source, mics, t60 in _placed(FURNISHED_CASES):
        bands = {hz: t60 * share for hz, share in T60_SHARES.items()}
        work = partial(room_impulse_responses, size, source, mics, bands, device=best_device())
        ours = seconds(partial(work, scattering=SCATTERING, air=True), 15)
        row = {"room": "×".join(map(str, size)), "mics": len(mics), "t60": t60}
        row["soundfence_ms"] = 1000 * ours
        if _installed("pyroomacoustics"):
            for name, rays in (("images", False), ("rays", True)):
                peer = partial(_pyroomacoustics_bands, size, source, mics, t60, rays)
                theirs = seconds(peer, 3 if rays else 1, warm_up=rays)
                row |= {
                    f"pyroomacoustics_{name}_ms": 1000 * theirs,
                    f"speedup_{name}": theirs / ours,
                }
        rows.append(row)
    return rows


def bench_movement() -> list[dict[str, Any]]:
    """rendering localize/furnished scenes of 8 nodes; the talker walks at 1 m/s."""
    ways = {
        "still": ["data.sway=0", "data.turning=0"],
        "swaying": [],
        "walking": ["data.walking=1"],
    }
    rows = []
    for length, count in ((2, 12), (5, 6), (40, 2)):
        row: dict[str, Any] = {"seconds": length}
        for name, keys in ways.items():
            config = load_config(
                "localize/furnished", [*keys, "data.nodes=8", f"data.seconds={length}"]
            )
            dataset = config.datamodule().scenes["test"]
            scenes = [[dataset[index]] for index in range(count)]
            work = partial(_render_each, dataset, scenes)
            row[f"{name}_ms"] = 1000 * seconds(work, 3) / count
        rows.append(row | {"walking_over_still": row["walking_ms"] / row["still_ms"]})
    return rows


def _render_each(dataset: Any, batches: list[list[Any]]) -> None:
    for scenes in batches:
        dataset.render(scenes, best_device())


def _backend_row(name: str, rooms: list[Room], exact: Tensor) -> dict[str, Any]:
    made: list[Tensor] = []
    work = partial(simulate, rooms, best_device(), backend=name)
    taken = seconds(lambda: made.append(work()), 1 if name in ("torch", "gpurir") else 7)
    miss = (made[0].cpu() - exact).norm() / exact.norm()
    return {
        "backend": name,
        "responses_ms": 1000 * taken / len(rooms),
        "error_db": float(20 * miss.log10()) if miss else None,
        "repeats_exactly": all(torch.equal(made[0], other) for other in made),
    }


def bench_backends(only: str = "") -> list[dict[str, Any]]:
    """each backend on the same localize/paper test rooms. The error is against numba's."""
    device, names = best_device(), ["numba", "torch"]
    if device.type == "cuda":
        optional = [name for name in ("triton", "gpuRIR") if _installed(name)]
        names = ["torch", *map(str.lower, optional)]
    names = [only] if only else names
    scenes = load_config("localize/paper").datamodule().scenes["test"]
    rooms = [scenes.propagation.room(scenes[i]) for i in range(32 if device.type == "cuda" else 2)]
    exact = simulate(rooms, torch.device("cpu"))
    rows = [_backend_row(name, rooms, exact) for name in names]
    if "gpurir" in names:
        library = load_gpurir(device)
        tail = seconds(
            lambda: [room_responses(library, room, SAMPLE_RATE, DIFFUSE_FROM) for room in rooms], 3
        )
        for row in rows:
            row["speedup_over_gpurir"] = rows[-1]["responses_ms"] / row["responses_ms"]
            row["speedup_over_gpurir_tail"] = 1000 * tail / len(rooms) / row["responses_ms"]
    return rows


def bench_scenes(overrides: Sequence[str] = ()) -> list[dict[str, Any]]:
    """whole scenes, as a loader delivers them: description, responses, convolution and noise."""
    size, count = (64, 48) if best_device().type == "cuda" else (1, 20)
    batches = [f"data.{key}={size}" for key in ("batch_size", "eval_batch_size")]
    rows = []
    for name, split in (
        ("localize/paper", "test"),
        ("localize/paper", "train"),
        ("localize/furnished", "train"),
        ("fence/poster", "test"),
    ):
        config = load_config(name, [*overrides, *batches, f"data.test_scenes={3 * size * count}"])
        _, each = time_batches(config, split, count)
        rate = {"scene_ms": 1000 * each / size, "scenes_per_second": size / each}
        rows.append({"scenes": f"{name}, {split}", **rate})
    return rows
