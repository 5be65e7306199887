"""Every network that learns, in bf16, on the CPU and on CUDA."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from soundfence.acoustics.stft import power_of, stft
from soundfence.inference.model_files import load_model
from soundfence.networks import NETWORKS
from soundfence.networks.conv_tasnet import GlobalNorm
from soundfence.support.devices import has_fast_bf16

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
        self.exact, self.recurrent, self.operations = set(), set(), set()

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        self.operations.add(str(operation))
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


def test_the_norm_for_gpus_is_torchs_group_norm():
    torch.manual_seed(0)
    norm, x = GlobalNorm(6), (3 + 2 * torch.randn(2, 6, 1, 50)).requires_grad_()
    for weight in norm.parameters():
        torch.nn.init.normal_(weight)
    outputs = norm.by_reduction(x), torch.nn.functional.group_norm(x, 1, norm.weight, norm.bias)
    torch.testing.assert_close(*outputs)
    gradients = [torch.autograd.grad(y.sin().sum(), [x, *norm.parameters()]) for y in outputs]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
    with Precisions() as seen:
        norm.to("meta")(x.to("meta"))
    assert not any("group_norm" in name for name in seen.operations)


def test_ddess_has_the_cross_entropy_without_the_kernel_that_cuda_cannot_repeat(render):
    batch, model = render(*ARRAY), build("ddess", {"width": 4}, "cpu")
    with Precisions() as seen:
        loss = model.loss(batch)
    assert not any("nll_loss" in name for name in seen.operations)
    energy, loudest = power_of(stft(batch.parts[:, :, 0])).max(1)
    targets = loudest.where(energy > 1e-4 * energy.max(), -100)
    torch.testing.assert_close(
        loss, torch.nn.functional.cross_entropy(model.logits(batch.mixture), targets)
    )
