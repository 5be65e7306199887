"""A fence for one layout as one ONNX graph: a hop of samples and the state in, the same out."""

import json
import logging
import warnings
from pathlib import Path

import torch

from ..acoustics import SAMPLE_RATE
from ..acoustics.files import replacing
from ..networks.beam_stream import STATE_NAMES
from ..networks.beams import HOP
from .fence import Fence

FORMAT_VERSION = 1


def export_onnx(fence: Fence, path: Path) -> None:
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
    with replacing(path) as partial:
        program.save(partial, external_data=False)
