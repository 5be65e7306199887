import math

import pytest
import torch

from soundfence.acoustics import InputError, Layout, Zone
from soundfence.acoustics.arrays import Array
from soundfence.networks import NETWORKS
from soundfence.networks.beam_fence.features import LEVEL_DECAY, running_level
from soundfence.networks.beam_fence.loss import Spectra, segmental_loss
from soundfence.networks.beams import ELEVATION, diffuse_coherence, steering, superdirective

FENCES = [name for name, kind in NETWORKS.items() if kind.task == "fence"]


def build(name, **options):
    torch.manual_seed(0)
    kind = NETWORKS[name]
    return kind(kind.Options(**{"preset": "small"} if name == "conv-tasnet" else options))


@pytest.fixture(scope="module")
def batch(render):
    return render("fence/hard", "data.seconds=0.5", "data.single_talk=0")


@pytest.mark.parametrize("name", FENCES)
@torch.no_grad()
def test_the_filtered_parts_sum_to_the_output(name, batch, error_db):
    signals, apply = build(name).eval()(batch)
    noise = batch.mixture - batch.parts.sum(1)
    assert signals.shape == (1, 2, 8000)
    assert (
        error_db(sum(apply(part[:, None]) for part in (*batch.parts.unbind(1), noise)), signals)
        < -80
    )


def test_the_published_networks_have_their_published_sizes():
    def millions(kind, **options):
        return sum(weight.numel() for weight in kind(kind.Options(**options)).parameters()) / 1e6

    assert millions(NETWORKS["ddess"]) == pytest.approx(1.08, abs=0.01)
    assert millions(NETWORKS["conv-tasnet"], mics=1) == pytest.approx(5.1, abs=0.06)


@torch.no_grad()
def test_hard_masks_give_a_bin_to_one_zone(batch):
    model = build("ddess", masks="hard").eval()
    model.classify.bias[:] = torch.tensor([0, 1e3, 0])
    silent, whole = model(batch).signals[0]
    assert not silent.any()
    torch.testing.assert_close(whole, batch.mixture[0, 0], atol=1e-5, rtol=0)


@torch.no_grad()
def test_beam_fences_loss_is_the_weighted_sum_of_three(batch, error_db):
    def loss(waveform, segmental, magnitude):
        weights = {"waveform": waveform, "segmental": segmental, "magnitude": magnitude}
        options = {f"{name}_weight": weight for name, weight in weights.items()}
        return build("beam-fence", **options).loss(batch).item()

    parts = [loss(1, 0, 0), loss(0, 1, 0), loss(0, 0, 1)]
    assert len(set(parts)) == 3
    assert loss(2, 3, 5) == pytest.approx(2 * parts[0] + 3 * parts[1] + 5 * parts[2], abs=1e-3)
    mixture, errors = batch.mixture[0, 0], build("beam-fence")(batch).signals - batch.targets
    in_db = [error_db(mixture + error, mixture) for error in errors[0]]
    assert parts[0] == pytest.approx(sum(in_db) / 2, abs=0.05)
    for weights in ((0, 0, 0), (1, -1, 1)):
        with pytest.raises(InputError, match=r"model\.\w+_weight"):
            loss(*weights)


def test_leakage_costs_its_weight_times_as_much_as_distortion():
    one, floor = torch.ones(1, 1, 2, 3, 4), torch.tensor(1e-6)
    distorted = Spectra(output=0 * one, passed=0 * one, target=one, mixture=one)
    leaking = Spectra(output=2 * one, passed=one, target=one, mixture=one)
    more_db = segmental_loss(leaking, floor, 10) - segmental_loss(distorted, floor, 10)
    assert more_db.item() == pytest.approx(10, abs=1e-3)


def test_the_running_level_is_a_decaying_mean_that_skips_silence():
    generator = torch.Generator().manual_seed(0)
    power = torch.rand(600, generator=generator) * (torch.arange(600) % 200 < 150)
    total, count, expected = 0.0, 0.0, []
    for value in power.tolist():
        total, count = LEVEL_DECAY * total + value, LEVEL_DECAY * count + (value > 0)
        expected.append(total / count)
    level, _ = running_level(power[None], torch.zeros(1, 2))
    assert level[0].tolist() == pytest.approx(expected, rel=1e-4)


def test_a_superdirective_pair_has_the_textbook_gain():
    """Two close microphones have directivity 1 + 3 cos²(angle off their axis)."""
    layout = Layout.from_dict({"mics": [[0, 0, 0], [0.01, 0, 0]]})
    zoned = Layout(layout.mics, zones=(Zone("a", -9, 9),))
    mics = Array.from_layouts([zoned], torch.device("cpu")).mics
    coherence, steer = diffuse_coherence(mics), steering(mics, torch.zeros(1, 1))
    weights = superdirective(coherence, steer, 1e-6)[0, 32, :, 0]
    assert (weights @ steer[0, 32, :, 0]).item() == pytest.approx(1, abs=1e-4)
    noise = (weights.conj() @ coherence[0, 32].to(weights.dtype) @ weights).real
    assert 1 / noise.item() == pytest.approx(1 + 3 * math.cos(ELEVATION) ** 2, rel=0.02)
