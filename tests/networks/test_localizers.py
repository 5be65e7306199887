import numpy as np
import pytest
import torch

from soundfence.acoustics import Layout
from soundfence.inference.model_files import load_model
from soundfence.networks.correlation import block_spectra, cross_correlations, two_step
from soundfence.networks.e2esl import E2ESL, E2ESLOptions
from soundfence.networks.locating import Nodes
from soundfence.networks.pair_map.answer import geometric_median, radius_round
from soundfence.networks.pair_map.consensus import find_consensus
from soundfence.networks.pair_map.distances import Distances
from soundfence.networks.pair_map.likelihood import ranges


def network(name):
    torch.manual_seed(0)
    return (
        E2ESL(E2ESLOptions(32)).eval() if name == "e2esl" else load_model(name, "localize").network
    )


@pytest.mark.parametrize("name", ["default", "srp-phat", "loudest-node", "e2esl"])
@torch.no_grad()
def test_the_order_of_nodes_and_the_level_change_nothing(name, render):
    batch, model = render("localize/paper", "data.nodes=9", "data.t60=0.4"), network(name)
    order = torch.randperm(9)
    first = model(batch.audio, batch.nodes)
    second = model(
        0.01 * batch.audio[:, order], batch.nodes._replace(mics=batch.nodes.mics[:, order])
    )
    torch.testing.assert_close(first.position, second.position, atol=2e-3, rtol=0)
    assert first.heatmap.sum() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("name", ["default", "srp-phat"])
@torch.no_grad()
def test_surveyed_microphones_find_the_talker_at_any_height(name, render):
    settings = [
        "data.nodes=10",
        "data.t60=0.3",
        "data.talker_height=[0.5, 2]",
        "data.node_height=[0.3, 2.4]",
    ]
    for index in range(3):
        batch = render("localize/sparse", *settings, index=index)
        assert (
            network(name)(batch.audio, batch.nodes).position - batch.talker[:, :2]
        ).norm() < 0.03


@torch.no_grad()
def test_three_nodes_leave_the_height_open_and_the_radius_says_so(render):
    model, inside = network("default"), []
    for index in range(30):
        batch = render("localize/sparse", "data.nodes=3", "data.t60=0.3", index=index)
        found = model(batch.audio, batch.nodes)
        inside.append((found.position - batch.talker[:, :2]).norm() <= found.radius)
    assert sum(inside) >= 25


def test_e2esl_has_the_layers_of_table_two():
    model = E2ESL(E2ESLOptions())

    def sizes(stack):
        return [(m.in_features, m.out_features) for m in stack if isinstance(m, torch.nn.Linear)]

    assert sizes(model.position_encoder) == [(225, 512), (512, 256)]
    assert sizes(model.node_encoder) == [(512, 1024), (1024, 512), (512, 256)]
    assert sizes(model.output) == [(512, 1024), (1024, 1024), (1024, 225)]
    layers = [*model.spatial, model.fusion, model.temporal]
    assert [(one.attention.embed_dim, one.attention.num_heads) for one in layers] == [(512, 4)] * 4
    assert all(sizes(one.feed_forward) == [(512, 512)] * 2 for one in layers)


@torch.no_grad()
def test_e2esl_knows_only_cells_and_answers_with_a_cells_centre(render):
    batch, model = render("localize/paper", "data.nodes=5", "data.t60=0.3"), network("e2esl")
    found = model(batch.audio, batch.nodes)
    nudged = model(batch.audio, batch.nodes._replace(mics=batch.nodes.mics + 0.1))
    assert torch.equal(found.heatmap, nudged.heatmap)
    np.testing.assert_allclose(found.position[0] / batch.nodes.high[0, :2] * 15 % 1, 0.5, atol=1e-4)


def test_correlations_and_their_gradient_are_those_of_the_plain_sum():
    signals = torch.randn(1, 2, 9000, generator=torch.Generator().manual_seed(0)).double()
    signals.requires_grad_()
    ours = cross_correlations(block_spectra(signals, 128), block_spectra(signals, 128, True), 128)
    first, second = signals[0]
    whole = np.correlate(*signals[0].detach().numpy(), "full")
    np.testing.assert_allclose(ours[0, 0, 1].detach(), whole[8999 - 64 : 8999 + 64], atol=1e-9)
    (mine,), (theirs,) = (
        torch.autograd.grad(x, signals) for x in (ours[0, 0, 1, 64 + 37], first[37:] @ second[:-37])
    )
    torch.testing.assert_close(mine, theirs)


def test_distances_never_count_for_more_than_a_few_nats():
    sure = Distances(torch.zeros(1, 8, 1), torch.full((1, 8, 1), -7.0), torch.ones(1, 1, 1))
    metres = 6 * torch.rand(1, 8, 500, generator=torch.Generator().manual_seed(0))
    metres[..., 0] = 0.9
    assert np.ptp(sure.score(metres).numpy()) > 100
    assert np.ptp(sure.bounded(metres).score(metres).numpy()) == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_arrivals_that_agree_overrule_those_that_are_late(seed):
    rng = np.random.default_rng(seed)
    talker, *mics = rng.uniform([0, 0, 0.6], [6, 5, 1.9], (12, 3))
    late = np.append(rng.uniform(0.3, 1.5, 4), np.zeros(7))
    arrived = torch.tensor(np.linalg.norm(mics - talker, axis=1) + late - 2.5).float()[
        None, :, None
    ]
    layout = Layout.from_dict({"room": [6, 5, 3], "mics": mics})
    nodes, guess = Nodes.from_layouts([layout], arrived.device), torch.tensor(talker + 0.4).float()
    consensus = find_consensus(nodes, arrived, guess[None])
    np.testing.assert_allclose(consensus.point[0, :2], talker[:2], atol=0.02)
    assert consensus.dissent(nodes, arrived).flatten().tolist() == (late > 0).tolist()


def test_delays_add_up_round_a_triangle():
    first, second = (torch.eye(128)[64 + lag].view(1, 1, 1, -1) for lag in (10, -25))
    assert two_step(first, second).argmax() == 64 - 15


def test_the_distance_to_an_uncertain_node_matches_sampling():
    error, points = torch.tensor([[0.2, 0.25, 0.5]]), torch.tensor([[[3, 1, 0.3], [0.7, 0.2, 0.1]]])
    nodes = Nodes(torch.zeros(1, 1, 3), error, -error, error, torch.ones(1), True, torch.ones(1))
    true = (torch.rand(100000, 3, generator=torch.Generator().manual_seed(0)) * 2 - 1) * error
    sampled, (mean, variance) = torch.cdist(points[0], true), ranges(nodes, points)
    np.testing.assert_allclose(mean.flatten(), sampled.mean(1), atol=0.005)
    np.testing.assert_allclose(variance.flatten(), sampled.var(1), rtol=0.1)


def test_the_answer_is_the_heavier_of_two_peaks_not_their_mean():
    points, chances = torch.tensor([[[0, 0], [4, 3.0]]]), torch.tensor([[0.7, 0.3]])
    blurs = torch.full((1, 2), 0.01)
    position = geometric_median(points, chances, blurs)
    radius = radius_round(position, points, chances, blurs)
    assert position.norm() < 0.01 and radius == pytest.approx(5, abs=0.01)
