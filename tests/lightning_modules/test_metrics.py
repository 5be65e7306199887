import math
import os
import signal
from types import SimpleNamespace

import numpy as np
import pesq
import pystoi
import pytest
import torch
from torchmetrics import MeanMetric, MetricCollection

from soundfence.acoustics import InputError, Layout
from soundfence.lightning_modules import (
    MAE,
    METRICS,
    PESQ,
    SISDR,
    STOI,
    Attenuation,
    CellAccuracy,
    Fenced,
    InsideRadius,
    MedianError,
    RawPESQ,
    SegSNR,
    SnappedMAE,
    WideBandPESQ,
    Within30cm,
    register_metric,
)
from soundfence.lightning_modules.fence_metrics import FenceScoreboard
from soundfence.lightning_modules.judges import judge
from soundfence.lightning_modules.localization_metrics import LocalizationScoreboard
from soundfence.lightning_modules.metrics import interval_of_mean
from soundfence.lightning_modules.optimizers import OptimConfig
from soundfence.processing.perceptual import raw_pesq, wide_band_pesq

TALKERS = torch.tensor([[0.5, 1.0], [0.9, 1.0], [2.5, 5.0]])
FOUND = torch.tensor([[0.8, 1.4], [1.1, 1.0], [2.5, 5.0]])
WORKED = {
    "mae_m": (MAE, 0.7 / 3),
    "median_m": (MedianError, 0.2),
    "accuracy": (CellAccuracy, 2 / 3),
    "within_30cm": (Within30cm, 2 / 3),
    "snapped_mae_m": (SnappedMAE, 0.2),
    "inside_radius": (InsideRadius, 2 / 3),
}


def test_localization_metrics_on_a_worked_example():
    metrics = MetricCollection({name: kind() for name, (kind, _) in WORKED.items()})
    room = {"low": torch.zeros(2), "high": torch.tensor([3.0, 6.0]), "cells": 3}
    metrics.update(preds=FOUND, target=TALKERS, radius=torch.full((3,), 0.3), **room)
    found = {name: float(value) for name, value in metrics.compute().items()}
    assert found == pytest.approx({name: value for name, (_, value) in WORKED.items()}, abs=1e-6)


def test_the_scoreboard_has_a_row_for_each_scene_in_their_order_and_figures_for_each_room():
    layout, board = Layout(np.zeros((3, 3)), np.array([3.0, 6.0, 3.0])), LocalizationScoreboard()
    for index in (2, 0, 1):
        scene = SimpleNamespace(index=index, layout=layout, talker=TALKERS[index].numpy())
        board.update(
            SimpleNamespace(scenes=[scene], node_count=4, cells=3, listed_rooms=[True]),
            SimpleNamespace(position=FOUND[[index]], radius=torch.tensor([0.3])),
        )
    summary, rows = board.compute()
    for name, (_, value) in WORKED.items():
        assert summary[name] == summary["rooms"]["3x6"][name] == pytest.approx(value, abs=1e-6)
    assert [(row["scene"], row["error_m"], row["in_cell"]) for row in rows] == [
        (0, 0.5, 1), (1, 0.2, 0), (2, 0, 1),
    ]  # fmt: skip


def test_an_answer_that_is_not_a_number_is_wrong():
    found = FOUND.clone()
    found[2] = torch.nan
    assert MAE()(found, TALKERS) == math.inf
    assert Within30cm()(found, TALKERS) == pytest.approx(1 / 3)
    radii = torch.tensor([1, 1, torch.nan])
    assert InsideRadius()(found, TALKERS, radii) == pytest.approx(2 / 3)
    assert InsideRadius()(FOUND, TALKERS, radii * torch.nan).isnan()


def test_the_interval_is_the_textbook_one_and_counts_a_scene_once():
    values = np.array([1.0, 2.0, 3.0, 6.0])
    expected = pytest.approx(1.96 * values.std(ddof=1) / 2)
    assert interval_of_mean(values, np.arange(4)) == expected
    assert interval_of_mean(values.repeat(2), np.arange(4).repeat(2)) == expected


def test_the_medians_interval_is_the_one_of_a_large_normal_sample():
    values = np.random.default_rng(0).standard_normal(100_000)
    expected = 1.96 * math.sqrt(math.pi / 2 / len(values))
    assert MedianError().interval(values, np.arange(len(values))) == pytest.approx(expected, 0.1)


def test_segsnr_on_a_worked_example():
    # 20 dB; exact, so 35; -20 dB, so -10; and a frame 60 dB down, which does not count.
    wanted = torch.tensor([1, 1, 1, 1e-3]).repeat_interleave(512)
    passed = torch.tensor([0.9, 1, 11, 5]).repeat_interleave(512)
    assert SegSNR()(passed, wanted) == pytest.approx(15, abs=1e-3)


def test_attenuation_is_positive_and_finite():
    assert Attenuation()(torch.full((9,), 0.1), torch.ones(9)) == pytest.approx(20)
    assert Attenuation()(torch.zeros(9), torch.ones(9)) == 80


def test_pesq_stoi_and_si_sdr_agree_with_their_sources(array):
    wanted, other = array.targets
    other = other - wanted * (other @ wanted) / (wanted @ wanted)
    output = 3 * (wanted + other * np.linalg.norm(wanted) / np.linalg.norm(other) / 10)
    expected = {
        SISDR: 20,
        STOI: pystoi.stoi(wanted, output, 16000),
        PESQ: pesq.pesq(16000, wanted, output, "nb"),
        WideBandPESQ: pesq.pesq(16000, wanted, output, "wb"),
    }
    for kind, value in expected.items():
        assert kind()(torch.tensor(output), torch.tensor(wanted)) == pytest.approx(value, abs=1e-3)


def test_a_clip_that_is_still_with_its_judge_counts(array):
    clean, metric = torch.tensor(array.targets[0]), RawPESQ()
    metric.update(clean, clean)
    assert metric(0 * clean, clean) == -0.5
    metric.update(clean, clean)
    assert metric.compute() == pytest.approx((4.5 - 0.5 + 4.5) / 3, abs=1e-3)


def test_raw_pesq_undoes_the_standards_mapping():
    assert [raw_pesq(mos) for mos in (1.0, 1.0168, 2.1352, 4.5486)] == pytest.approx(
        [-0.5, -0.5, 2.5, 4.5], abs=2e-3
    )


def test_a_muted_clip_scores_lowest_and_an_empty_zone_is_not_scored(array):
    (a, b), silence = array.targets, 0 * array.targets[0]
    wanted, unwanted, output = (
        torch.tensor(np.array(x))[None]
        for x in ([a, b, b, silence], [b, a, a, a], [a, silence, np.nan * b, a])
    )
    board, scene = FenceScoreboard(), SimpleNamespace(index=0, azimuths=[0, 1])
    board.update(
        SimpleNamespace(scenes=[scene], mixture=wanted + unwanted),
        Fenced(output, wanted, wanted, unwanted, unwanted),
    )
    summary, (_, muted, broken, empty) = board.compute()
    assert (summary["double_talk_clips"], summary["pesq_nb_unscored"]) == (3, 0)
    for row in (muted, broken):
        scores = [row[key] for key in ("pesq_raw", "pesq_nb", "pesq_wb", "stoi")]
        assert scores == pytest.approx([-0.5, 1.017, 1.017, 0], abs=1e-3)
    assert math.isnan(empty["pesq_nb"]) and summary["stoi"] == pytest.approx(1 / 3)


def test_a_clip_too_short_for_pesq_is_unscored_even_if_it_is_muted(array):
    assert math.isnan(wide_band_pesq(array.targets[0][:2000], np.zeros(2000)))


def test_long_audio_is_scored_in_pieces(array, monkeypatch):
    lengths = []
    monkeypatch.setattr(
        "soundfence.processing.perceptual.pesq",
        lambda _, a, *__: lengths.append(len(a)) or 3.0,
    )
    long = np.tile(array.targets[0], 65)
    assert wide_band_pesq(long, long) == 3
    assert max(lengths) <= 20 * 16000 and sum(lengths) == len(long)


def test_a_crash_in_one_clip_spares_the_others():
    def crashing(clip):
        return os._exit(1) if clip == 1 else float(clip)

    judgements = [judge(crashing, np.array(number)) for number in range(4)]
    assert judge(crashing, np.array(3)) is judgements[3]
    np.testing.assert_array_equal([one.score for one in judgements], [0, np.nan, 2, 3])


@pytest.mark.parametrize(
    ("name", "base", "cause"),
    [
        ("mae_m", MAE, "taken"),
        ("error_m", MAE, "taken"),
        ("nodes", MAE, "taken"),
        ("a/b", MAE, "letters"),
        ("mine", MeanMetric, "SceneMetric"),
    ],
)
def test_a_metric_that_would_not_fit_the_tables_is_refused(name, base, cause):
    before = dict(METRICS["localize"])
    with pytest.raises(InputError, match=cause):
        register_metric(name, "localize")(type("Mine", (base,), {"__module__": "mine"}))
    assert METRICS["localize"] == before


def test_muon_steps_as_torchs_own_does():
    torch.manual_seed(0)
    ours, theirs = torch.nn.Linear(24, 16, bias=False), torch.nn.Linear(24, 16, bias=False)
    theirs.load_state_dict(ours.state_dict())
    start = ours.weight.detach().clone()
    reference = torch.optim.Muon(
        theirs.parameters(), 0.01, 0.0, 0.92, adjust_lr_fn="match_rms_adamw"
    )
    optimizers = OptimConfig("muon", 0.01).build(ours), reference
    for grad in torch.randn(3, 16, 24):
        for layer, optimizer in zip((ours, theirs), optimizers, strict=True):
            layer.weight.grad = grad.clone()
            optimizer.step()
    assert (ours.weight - theirs.weight).norm() < 0.05 * (theirs.weight - start).norm()


def test_the_rate_rises_and_then_falls_to_zero():
    rates = [OptimConfig(lr=2, warmup=0.2).rate(done) for done in (0.1, 0.2, 0.6, 1)]
    assert all(math.isclose(a, b, abs_tol=0.01) for a, b in zip(rates, [1, 2, 1, 0], strict=True))


def test_a_judge_outlives_the_signals_that_make_training_save():
    def signalled(*_):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGUSR1)
        return 1.0

    assert judge(signalled, np.zeros(1)).score == 1


def test_metrics_take_tensors_that_require_gradients(array):
    found, corners = FOUND.clone().requires_grad_(), (torch.zeros(3, 2), torch.full((3, 2), 6.0))
    for kind in (CellAccuracy, SnappedMAE):
        assert kind()(found, TALKERS, *corners, 3) == kind()(FOUND, TALKERS, *corners, 3)
    clean = torch.from_numpy(array.targets[:1])
    assert STOI()(clean.clone().requires_grad_(), clean) == pytest.approx(1, abs=1e-3)
