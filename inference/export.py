"""A fence for one layout as one ONNX graph: a hop of samples and the state in, the same out."""

import json
import logging
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn

from ..acoustics import SAMPLE_RATE
from ..networks.streaming import Streamer
from ..support.files import replacing
from .fence import Fence
from .outputs import require_replaceable, writing_to

EXPORT_VERSION = 1
# How the metadata below begins. A model file's is a string within JSON, with its quotes escaped.
EXPORT_MARK = b'{"format_version": %d, "zones": [' % EXPORT_VERSION


class _Graph(nn.Module):
    """A streamer that takes every microphone, and its state as a row of tensors."""

    rows: Tensor

    def __init__(self, streamer: Streamer, rows: Tensor) -> None:
        super().__init__()
        self.streamer, self.names = streamer, list(streamer.state_shapes)
        self.register_buffer("rows", rows)

    def forward(self, audio: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        heard = audio.index_select(0, self.rows)
        zones, after = self.streamer(heard, dict(zip(self.names, state, strict=True)))
        return zones, *(after[name] for name in self.names)


def export_onnx(fence: Fence, path: Path, int8: bool = False) -> None:
    require_replaceable(path, EXPORT_MARK, "export")
    streamer = fence.streamer()
    graph = _Graph(streamer, torch.tensor(fence.heard_rows(), device=fence.device)).eval()
    audio = torch.zeros(len(fence.layout.mics), streamer.hop, device=fence.device)
    state = streamer.initial_state(fence.device)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            graph,
            (audio, *state.values()),
            input_names=["audio", *state],
            output_names=["zones", *(f"next_{name}" for name in state)],
            verbose=False,
        )
    assert program is not None
    # The exporter notes each node's source file and line, which would publish the user's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    about = {
        "format_version": EXPORT_VERSION,
        "zones": fence.names,
        "sample_rate": SAMPLE_RATE,
        "delay": streamer.delay,
    }
    program.model.metadata_props["soundfence"] = json.dumps(about)
    with writing_to(path), replacing(path) as partial:
        program.save(partial, external_data=False)
        if int8:
            _quantize(partial, streamer)


def _quantize(path: Path, streamer: Streamer) -> None:
    """The learned weights only: beams and transforms need all their precision."""
    model = onnx.load(path)
    # The exporter's notes on the weights' shapes would contradict the quantized ones.
    model.graph.ClearField("value_info")
    exact = _products_with_fixed_matrices(model, streamer)
    logging.disable(logging.WARNING)  # its advice to pre-process, on the root logger
    try:
        quantize_dynamic(
            model,
            path,
            ["MatMul", "LSTM"],
            per_channel=True,
            reduce_range=True,
            nodes_to_exclude=exact,
        )
    finally:
        logging.disable(logging.NOTSET)


def _products_with_fixed_matrices(model: onnx.ModelProto, streamer: Streamer) -> list[str]:
    """The nodes' names. The exporter renames weights as it turns them, so their values tell."""
    learned = [weight.detach().cpu().numpy() for weight in streamer.parameters()]
    learned += [weight.T for weight in learned]
    constants = {item.name: onnx.numpy_helper.to_array(item) for item in model.graph.initializer}
    fixed = {
        name
        for name, values in constants.items()
        if not any(np.array_equal(values, weight) for weight in learned)
    }
    # The quantizer first turns each Gemm into a MatMul, under a longer name.
    suffixes = {"MatMul": "", "Gemm": "_MatMul"}
    return [
        node.name + suffixes[node.op_type]
        for node in model.graph.node
        if node.op_type in suffixes and node.input[1] in fixed
    ]
