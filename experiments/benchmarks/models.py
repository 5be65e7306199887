"""The networks: in training, locating, and streaming."""

import itertools
import tempfile
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch.utils.flop_counter import FlopCounterMode

from ...acoustics import SAMPLE_RATE
from ...inference import Fence, Localizer
from ...inference.export import export_onnx
from ...inference.model_files import Model
from ...networks.beams import BEAM_HOP
from ...networks.ddess import DDESS, DDESSOptions
from ...networks.fencing import FenceInput
from ...support.devices import has_fast_bf16
from ..config import load_config
from ..training.memory import reuse_freed_memory
from .timing import best_device, one_thread, seconds, time_batches

TRAININGS = {
    "pair-map": "localize/default",
    "e2esl": "localize/paper",
    "beam-fence": "fence/default",
    "ddess": "fence/poster",
    "conv-tasnet": "fence/poster",
}


def one_scene(name: str, *overrides: str) -> tuple[np.ndarray, Any]:
    """A test scene's audio and layout."""
    data = load_config(name, overrides).datamodule()
    scene = data.scenes["test"][0]
    (batch,) = data.render("test", [scene], torch.device("cpu"))
    return batch.mixture[0].numpy(), scene.layout


def _training_row(name: str, overrides: Sequence[str]) -> dict[str, Any]:
    device = best_device()
    # At full size these two are for a GPU; one scene at a time is enough to time them on a CPU.
    heavy = device.type == "cpu" and name in ("e2esl", "conv-tasnet")
    settings = [f"model.name={name}", *overrides, *["data.batch_size=1"] * heavy]
    config = load_config(TRAININGS[name], settings)
    module = config.module().to(device)
    optimizer = config.optim.build(module)
    batches, simulating = time_batches(config, "train", 3 if heavy else 16)

    def learn() -> None:
        for groups in batches:
            with torch.autocast(device.type, torch.bfloat16, has_fast_bf16(device.type)):
                loss = module.loss(groups)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    step = simulating + seconds(learn, 1) / len(batches)
    return {
        "network": name,
        "config": TRAININGS[name],
        "batch_size": config.data.batch_size,
        "scenes_per_second": config.data.batch_size / step,
        "simulation_share": simulating / step,
    }


def bench_training(overrides: Mapping[str, Sequence[str]] | None = None) -> list[dict[str, Any]]:
    """training steps at each network's default size."""
    reuse_freed_memory()
    torch.set_flush_denormal(True)
    rows = [_training_row(name, overrides[name] if overrides else ()) for name in TRAININGS]
    torch.set_flush_denormal(False)
    return rows


def bench_localizer() -> list[dict[str, Any]]:
    """Localizer.locate on 2 s of audio, on the CPU."""
    localizers, rows = {name: Localizer.load(name) for name in ("default", "srp-phat")}, []
    for nodes, side in (*itertools.product((4, 10, 30, 64, 128), [7]), (30, 3), (30, 15), (30, 30)):
        audio, layout = one_scene(
            "localize/sparse", f"data.nodes={nodes}", f"data.room_side={side}"
        )
        row: dict[str, float] = {"nodes": nodes, "area_m2": side**2}
        for name, localizer in localizers.items():
            work = partial(localizer.locate, audio, SAMPLE_RATE, layout)
            row[f"{name}_ms"] = 1000 * seconds(work, 7 if name == "default" else 1)
        rows.append(row)
    return rows


def _macs(work: Any, network: torch.nn.Module) -> int:
    """Of matrix products, convolutions and LSTMs."""
    recurrent = []

    def count(lstm: Any, inputs: Any, _: Any) -> None:
        weights = sum(w.numel() for name, w in lstm.named_parameters() if name.startswith("weight"))
        recurrent.append(weights * inputs[0].shape[:2].numel())

    lstms = [module for module in network.modules() if isinstance(module, torch.nn.LSTM)]
    hooks = [lstm.register_forward_hook(count) for lstm in lstms]
    with FlopCounterMode(display=False) as counter:
        work()
    for hook in hooks:
        hook.remove()
    inside = [
        c for name, c in counter.get_flop_counts().items() if name.endswith(("across", "along"))
    ]
    return (counter.get_total_flops() - sum(sum(c.values()) for c in inside)) // 2 + sum(recurrent)


def _lookahead_ms(fence: Fence, audio: np.ndarray) -> float:
    """How far ahead the last input that an output sample depends on is, at worst."""
    mixture, sample = torch.tensor(audio, requires_grad=True), 64 * BEAM_HOP + 1
    signals = fence.model.network(FenceInput(mixture[None], fence.array)).signals
    (gradient,) = torch.autograd.grad(signals[0, 0, sample], mixture)
    return 1000 * (int(gradient.any(0).nonzero().max()) - sample) / SAMPLE_RATE


def _onnx_times(fence: Fence, audio: np.ndarray) -> tuple[np.ndarray, int]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        export_onnx(fence, file := Path(folder) / "fence.onnx")
        session, size = onnxruntime.InferenceSession(file, options), file.stat().st_size
    names = [item.name for item in session.get_inputs()]
    state = [np.zeros(item.shape, np.float32) for item in session.get_inputs()[1:]]
    times = []
    for hop in np.split(np.tile(audio, 15), 15 * audio.shape[1] // BEAM_HOP, axis=1):
        start = time.perf_counter()
        _, *state = session.run(None, dict(zip(names, [hop, *state], strict=True)))
        times.append(time.perf_counter() - start)
    return np.array(times), size


def bench_fence() -> list[dict[str, Any]]:
    """the poster's array and two zones, on one core. A frame is 16 ms."""
    audio, layout = one_scene("fence/poster")
    frames, frame_seconds = audio.shape[1] // BEAM_HOP, BEAM_HOP / SAMPLE_RATE
    ours = Fence.load("default", layout)
    # Its speed does not depend on its weights.
    ddess = Fence(Model("ddess", DDESS(DDESSOptions()).eval()), layout)

    def row(name: str, fence: Fence, each: float, **more: Any) -> dict[str, Any]:
        sizes = {"parameters": fence.model.parameters, "bytes": 4 * fence.model.parameters}
        return {
            "fence": name,
            **sizes,
            "frame_ms": 1000 * each,
            "times_real_time": frame_seconds / each,
            **more,
        }

    rows = []
    with one_thread():
        for name, fence in (("beam-fence, whole file", ours), ("ddess, whole file", ddess)):
            work = partial(fence.separate, audio, SAMPLE_RATE)
            macs, ahead = _macs(work, fence.model.network) // frames, _lookahead_ms(fence, audio)
            rows.append(
                row(name, fence, seconds(work) / frames, macs_per_frame=macs, latency_ms=ahead)
            )
        stream, hops = ours.stream(), np.split(audio, frames, axis=1)
        each = seconds(lambda: [stream.process(hop) for hop in hops], 3) / frames
        rows.append(row("beam-fence, stream", ours, each))
        times, size = _onnx_times(ours, audio)
    late = {
        "bytes": size,
        "slowest_ms": 1000 * times.max(),
        "late_blocks": int((times > frame_seconds).sum()),
    }
    return [*rows, row("beam-fence, ONNX Runtime", ours, times.mean(), **late)]
