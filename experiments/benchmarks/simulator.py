"""The simulator beside its peers, and whole scenes."""

import importlib.util
from functools import partial
from typing import Any

import numpy as np
import torch

from ...acoustics import SAMPLE_RATE
from ...simulators import room_impulse_responses, simulate
from ...simulators.gpurir import load_gpurir, room_responses
from ..config import load_config
from .timing import best_device, seconds

# room, microphones, T60
CASES = (((7, 8, 3), 30, 0.7), ((4, 5, 2.6), 4, 0.3), ((12, 9, 4), 64, 0.9))
DIFFUSE_FROM = 0.25  # gpuRIR's own examples switch to its tail at -15 dB


def _pyroomacoustics(size: Any, source: np.ndarray, mics: np.ndarray, t60: float) -> None:
    import pyroomacoustics as pra

    pra.constants.set("num_threads", torch.get_num_threads())
    absorption, order = pra.inverse_sabine(t60, size)
    room = pra.ShoeBox(size, SAMPLE_RATE, materials=pra.Material(absorption), max_order=order)
    room.add_source(source)
    room.add_microphone_array(mics.T)
    room.compute_rir()


def bench_simulator() -> list[dict[str, Any]]:
    """one room's full-length responses, with Sabine's absorption."""
    rng, rows = np.random.default_rng(0), []
    for size, count, t60 in CASES:
        source, *points = rng.uniform(0.05, 0.95, (count + 1, 3)) * size
        case = (size, source, np.array(points), t60)
        ours = seconds(
            partial(room_impulse_responses, *case, absorption="sabine", device=best_device()), 15
        )
        row = {
            "room": "×".join(map(str, size)),
            "mics": count,
            "t60": t60,
            "soundfence_ms": 1000 * ours,
        }
        if importlib.util.find_spec("pyroomacoustics"):
            import pyroomacoustics  # noqa: F401  (so that the import is not timed)

            theirs = seconds(partial(_pyroomacoustics, *case), 3, warm_up=False)
            row |= {"pyroomacoustics_ms": 1000 * theirs, "speedup": theirs / ours}
        rows.append(row)
    return rows


def bench_scenes() -> list[dict[str, Any]]:
    """rendering described scenes: responses, convolution and noise."""
    device, rows = best_device(), []
    count, size = (256, 64) if device.type == "cuda" else (20, 1)
    for name, split in (
        ("localize/paper", "test"),
        ("localize/paper", "train"),
        ("fence/poster", "test"),
    ):
        config = load_config(name)
        data, exact = config.datamodule(), split == "test"
        scenes = [data.scenes[split][index] for index in range(count)]
        batches = [scenes[start : start + size] for start in range(0, count, size)]
        rooms = [[scene.room for scene in batch] for batch in batches]
        grid = {} if exact else {"oversample": config.simulator.train_oversample}
        whole = (
            seconds(partial(_each, partial(data.render, split, device=device), batches), 3) / count
        )
        responses = (
            seconds(partial(_each, partial(simulate, device=device, **grid), rooms), 3) / count
        )
        row = {
            "scenes": f"{name}, {split}",
            "responses_ms": 1000 * responses,
            "scene_ms": 1000 * whole,
        }
        row["scenes_per_second"] = 1 / whole
        if device.type == "cuda" and exact and importlib.util.find_spec("gpuRIR"):
            for key, share in (
                ("speedup_over_gpurir", 1.0),
                ("speedup_over_gpurir_tail", DIFFUSE_FROM),
            ):
                peer = partial(
                    room_responses, load_gpurir(device), sample_rate=SAMPLE_RATE, exact_for=share
                )
                row[key] = seconds(partial(_each, peer, rooms[0]), 1) / len(rooms[0]) / responses
        rows.append(row)
    return rows


def _each(work: Any, items: list[Any]) -> None:
    for item in items:
        work(item)
