import math
import os
import signal
from types import SimpleNamespace

import numpy as np
import pesq
import pystoi
import pytest
import torch

from soundfence.acoustics import Layout
from soundfence.lightning_modules.fence_metrics import FenceMetrics, block_attenuation, pass_segsnr
from soundfence.lightning_modules.localization_metrics import LocalizationMetrics
from soundfence.lightning_modules.metrics import mean_with_interval
from soundfence.lightning_modules.modules import Fenced
from soundfence.lightning_modules.optimizers import OptimConfig
from soundfence.lightning_modules.perceptual import Judges, perceptual_scores


def test_localization_metrics_on_a_worked_example():
    layout = Layout(np.zeros((3, 3)), np.array([3.0, 6.0, 3.0]))
    talkers = np.array([[0.5, 1.0], [0.9, 1.0], [2.5, 5.0]])
    scenes = [SimpleNamespace(index=i, layout=layout, talker=t) for i, t in enumerate(talkers)]
    found = SimpleNamespace(
        position=torch.tensor([[0.8, 1.4], [1.1, 1.0], [2.5, 5.0]]), radius=torch.full((3,), 0.3)
    )
    metric = LocalizationMetrics(3)
    metric.update(SimpleNamespace(scenes=scenes, audio=torch.zeros(3, 4, 1), cells=3), found)
    expected = {
        "mae_m": 0.7 / 3,
        "median_m": 0.2,
        "accuracy": 2 / 3,
        "within_30cm": 2 / 3,
        "snapped_mae_m": 0.2,
        "inside_radius": 2 / 3,
    }
    summary = metric.compute()
    assert {key: summary[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    assert summary["rooms"]["3x6"]["mae_m"] == summary["mae_m"]


def test_the_interval_is_the_textbook_one_and_counts_a_scene_once():
    values = np.array([1.0, 2.0, 3.0, 6.0])
    expected = {"x": 3, "x_ci": 1.96 * values.std(ddof=1) / 2}
    assert mean_with_interval("x", values, np.arange(4)) == pytest.approx(expected)
    assert mean_with_interval("x", values.repeat(2), np.arange(4).repeat(2)) == pytest.approx(
        expected
    )


def test_segsnr_on_a_worked_example():
    # 20 dB; exact, so 35; -20 dB, so -10; and a frame 60 dB down, which does not count.
    wanted = torch.tensor([1, 1, 1, 1e-3]).repeat_interleave(512)
    passed = torch.tensor([0.9, 1, 11, 5]).repeat_interleave(512)
    assert pass_segsnr(wanted, passed) == pytest.approx(15, abs=1e-3)


def test_attenuation_is_positive_and_finite():
    assert block_attenuation(torch.ones(9), torch.full((9,), 0.1)) == pytest.approx(20)
    assert block_attenuation(torch.ones(9), torch.zeros(9)) == 80


def score(wanted, unwanted, output):
    metric, scene = FenceMetrics(1), SimpleNamespace(index=0, azimuths=[0, 1])
    wanted, unwanted, output = (torch.tensor(np.array(x))[None] for x in (wanted, unwanted, output))
    metric.update(
        SimpleNamespace(scenes=[scene], mixture=wanted + unwanted),
        Fenced(output, wanted, wanted, unwanted, unwanted),
    )
    metric.finish()
    return metric.compute()


def test_pesq_stoi_and_si_sdr_agree_with_their_sources(array):
    wanted, other = array.targets
    other = other - wanted * (other @ wanted) / (wanted @ wanted)
    output = 3 * (wanted + other * np.linalg.norm(wanted) / np.linalg.norm(other) / 10)
    summary = score([wanted], [other], [output])
    assert summary["si_sdr_db"] == pytest.approx(20, abs=0.01)
    assert summary["stoi"] == pytest.approx(pystoi.stoi(wanted, output, 16000), abs=1e-4)
    for mode in ("nb", "wb"):
        assert summary[f"pesq_{mode}"] == pytest.approx(
            pesq.pesq(16000, wanted, output, mode), abs=1e-4
        )


def test_a_muted_clip_is_counted_and_an_empty_zone_is_not(array):
    (a, b), silence = array.targets, 0 * array.targets[0]
    summary = score([a, b, silence], [b, a, a], [a, silence, a])
    assert (summary["double_talk_clips"], summary["pesq_nb_unscored"]) == (2, 1)
    assert summary["pesq_nb"] > 4.4


def test_long_audio_is_scored_in_pieces(array, monkeypatch):
    lengths = []
    monkeypatch.setattr(
        "soundfence.lightning_modules.perceptual.pesq",
        lambda _, a, *__: lengths.append(len(a)) or 3.0,
    )
    monkeypatch.setattr("soundfence.lightning_modules.perceptual.stoi", lambda *_: 1.0)
    long = np.tile(array.targets[0], 65)
    assert perceptual_scores(long, long)["pesq_wb"] == 3
    assert max(lengths) <= 20 * 16000 and sum(lengths) == 2 * len(long)


def test_a_crash_in_one_clip_spares_the_others():
    judges = Judges(1, lambda x: os._exit(1) if x == 1 else {"score": x})
    for ticket in range(4):
        judges.submit(ticket, ticket)
    assert dict(judges.collect()) == {0: {"score": 0}, 1: {}, 2: {"score": 2}, 3: {"score": 3}}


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
        return {"stoi": 1.0}

    judges = Judges(1, signalled)
    judges.submit("ticket", np.zeros(1))
    assert list(judges.collect()) == [("ticket", {"stoi": 1.0})]
