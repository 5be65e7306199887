"""A fence for one layout as one ONNX graph: a hop of samples and the state in, the same out."""

import json
import logging
import warnings
from pathlib import Path

import onnx
import torch
from onnxruntime.quantization import quantize_dynamic

from ..acoustics import SAMPLE_RATE
from ..networks.beam_stream import STATE_NAMES
from ..networks.beams import FRAME, HOP
from ..support.files import replacing
from .fence import Fence
from .outputs import require_replaceable, writing_to

FORMAT_VERSION = 1
# How the metadata below begins. A model file's is a string within JSON, with its quotes escaped.
MARK = b'{"format_version": %d, "zones": [' % FORMAT_VERSION


def export_onnx(fence: Fence, path: Path, int8: bool = False) -> None:
    require_replaceable(path, MARK, "export")
    hops = fence.hop_processor()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            hops,
            (torch.zeros(hops.mics, HOP), *hops.initial_state()),
            input_names=["audio", *STATE_NAMES],
            output_names=["zones", *(f"next_{name}" for name in STATE_NAMES)],
            verbose=False,
        )
    assert program is not None
    # The exporter notes each node's source file and line, which would publish the user's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    about = {
        "format_version": FORMAT_VERSION,
        "zones": fence.names,
        "sample_rate": SAMPLE_RATE,
        "delay": HOP,
    }
    program.model.metadata_props["soundfence"] = json.dumps(about)
    with writing_to(path), replacing(path) as partial:
        program.save(partial, external_data=False)
        if int8:
            _quantize(partial)


def _quantize(path: Path) -> None:
    """The network's weights only: beams and transforms need all their precision."""
    model = onnx.load(path)
    # The exporter's notes on the weights' shapes would contradict the quantized ones.
    model.graph.ClearField("value_info")
    shapes = {weight.name: tuple(weight.dims) for weight in model.graph.initializer}
    exact = [
        node.name
        for node in model.graph.node
        if any(shapes.get(name, ())[:1] == (FRAME,) for name in node.input)
    ]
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
