"""Every network that learns, in bf16, on the CPU and on CUDA."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from soundfence.acoustics.devices import has_fast_bf16
from soundfence.inference.model_files import load_model
from soundfence.networks import NETWORKS

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
needs_bf16 = pytest.mark.skipif(not has_fast_bf16("cpu"), reason="this CPU has no bf16")
BF16_DEVICES = [pytest.param("cpu", marks=needs_bf16), DEVICES[1]]
ROOM = ["data.nodes=5", "data.seconds=0.5", "data.t60=0.3"]
ARRAY = ["fence/hard", "data.seconds=0.5", "data.single_talk=0"]
CASES = [
    ("pair-map", {}, ["localize/paper", *ROOM]),
    ("pair-map", {}, ["localize/unsynced", *ROOM]),
    ("e2esl", {"width": 32}, ["localize/paper", *ROOM]),
    ("ddess", {}, ARRAY),
    ("conv-tasnet", {"preset": "small"}, ARRAY),
    ("beam-fence", {}, ARRAY),
]


def build(name, options, device):
    torch.manual_seed(0)
    return NETWORKS[name](NETWORKS[name].Options(**options)).to(device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name, options, scene", CASES)
def test_a_few_steps_on_one_scene_lower_the_loss(name, options, scene, device, render):
    batch, model = render(*scene, device=device), build(name, options, device)
    optimizer, losses = torch.optim.Adam(model.parameters(), 2e-3), []
    for _ in range(12):
        optimizer.zero_grad()
        # Not every CPU is quick in bf16.
        with torch.autocast(device, torch.bfloat16, device == "cuda"):
            loss = model.loss(batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] - 0.3


class Precisions(TorchDispatchMode):
    """The types that transforms, linear algebra and recurrent layers were given."""

    def __init__(self):
        super().__init__()
        self.exact, self.recurrent = set(), set()

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        kinds = {item.dtype for item in arguments if isinstance(item, torch.Tensor)}
        if any(word in str(operation) for word in ("fft", "linalg", "complex")):
            self.exact |= kinds
        if "rnn" in str(operation):
            self.recurrent |= kinds
        return operation(*arguments, **options or {})


@pytest.mark.parametrize("device", BF16_DEVICES)
@pytest.mark.parametrize("name, options, scene", [c for c in CASES if c[0] != "conv-tasnet"])
def test_under_bf16_transforms_stay_in_fp32_and_nothing_falls_to_fp16(
    name, options, scene, device, render
):
    batch, model = render(*scene, device=device), build(name, options, device)
    with Precisions() as seen, torch.autocast(device, torch.bfloat16):
        assert model.loss(batch).dtype == torch.float32
    assert torch.float32 in seen.exact and torch.bfloat16 not in seen.exact
    assert torch.float16 not in seen.exact | seen.recurrent


@pytest.mark.parametrize("device", BF16_DEVICES)
@pytest.mark.parametrize("scene", [["localize/paper", *ROOM], ARRAY])
def test_bf16_gives_the_shipped_models_the_gradient_that_fp32_does(scene, device, render):
    batch = render(*scene, device=device)
    model, gradients = load_model("default", scene[0].split("/")[0]).network.to(device).train(), []
    for enabled in (False, True):
        with torch.autocast(device, torch.bfloat16, enabled):
            loss = model.loss(batch)
        parts = torch.autograd.grad(loss, [*model.parameters()], materialize_grads=True)
        gradients.append(torch.cat([part.flatten() for part in parts]))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.95
