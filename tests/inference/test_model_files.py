import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from soundfence.acoustics import InputError
from soundfence.inference.model_files import load_model


@pytest.mark.parametrize(
    ("about", "cause"),
    [
        ({"name": "my-network"}, "needs the network 'my-network', which is not among .*pair-map"),
        ({"options": {"wings": 2}}, "needs a 'pair-map' with the option 'wings'"),
        ({}, "do not fit the network 'pair-map'"),
        (None, "does not say which network"),
    ],
)
def test_a_model_from_elsewhere_says_what_it_needs(about, cause):
    usual = {"format_version": 1, "name": "pair-map", "options": {}, "training": {}, "layout": None}
    metadata = None if about is None else {"soundfence": json.dumps(usual | about)}
    save_file({"weight": torch.zeros(1)}, "model.safetensors", metadata)
    with pytest.raises(InputError, match=cause):
        load_model("model.safetensors", "localize")


def test_a_checkpoint_or_an_export_is_named_as_one():
    torch.save({"state_dict": {}}, "last.ckpt")
    Path("fence.onnx").write_bytes(b"\x08\x0a\x12\x07pytorch" + bytes(50))
    for name, cause in (("last.ckpt", "checkpoint, not a model"), ("fence.onnx", "ONNX export")):
        with pytest.raises(InputError, match=cause):
            load_model(name, "fence")
