"""The parts of a meeting's separation, each against physics or a peer."""

import numpy as np
import pytest
import torch
from nara_wpe.wpe import wpe_v8

from soundfence.acoustics.spectrogram import BIN_HZ, analyse, synthesize, working_rate
from soundfence.processing.babble import BABBLE_PARTS, seats_in_babble
from soundfence.processing.beamforming import arrivals, delay_and_sum, distortionless
from soundfence.processing.covariance import covariance
from soundfence.processing.dereverberation import DELAY, dereverberate
from soundfence.processing.fingerprints import Fingerprinter, Fingerprints
from soundfence.processing.masks import SpatialMixture
from soundfence.processing.overview import Overview
from soundfence.processing.seats import find_seats


def gaussian(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_the_transform_has_the_same_bins_at_any_rate_and_an_inverse(rate):
    rate = working_rate(rate)
    tone = torch.sin(2 * torch.pi * 1000 * torch.arange(rate) / rate)
    spectrum = analyse(tone[None], rate)[:, 0]
    assert BIN_HZ * spectrum.abs().sum(1).argmax() == 1000 and spectrum.shape[1] == 63
    assert torch.allclose(synthesize(spectrum, rate, rate), tone, atol=1e-4)


def test_dereverberation_takes_out_as_much_as_nara_wpe(error_db):
    direct = gaussian(4, 1, 3000) * gaussian(4, 1, 3000, seed=1).abs() ** 2
    paths = gaussian(12, 4, 4, 1, seed=2)
    wanted = paths[0] * direct
    heard = wanted + 0.01 * gaussian(4, 4, 3000, seed=3)
    heard += sum(0.8**lag * paths[lag] * direct.roll(lag, 2) for lag in range(DELAY, 12))
    peer = wpe_v8(heard.cdouble().numpy(), taps=12, delay=DELAY, iterations=1)
    ours = error_db(dereverberate(heard), wanted)
    assert ours < error_db(heard, wanted) - 10 and ours < error_db(peer, wanted) + 3


def test_the_mixture_finds_which_source_each_bin_holds_from_a_rough_guess():
    chances = torch.linspace(0, 1, 600).expand(8, -1)
    second = torch.bernoulli(chances, generator=torch.Generator().manual_seed(0)).bool()
    spectra = gaussian(8, 4, 1).where(second[:, None], gaussian(8, 4, 1, seed=1))
    spectra = spectra * gaussian(8, 1, 600, seed=2) + 0.02 * gaussian(8, 4, 600, seed=3)
    guess = torch.stack([1 - chances, chances], dim=1)
    mixture, weights = SpatialMixture(spectra, guess), guess[0]
    for _ in range(4):
        weights = mixture.step(weights)
    assert ((mixture.masks[:, 1] > 0.5) == second).float().mean() > 0.98


def test_arrivals_are_the_delays_and_a_beam_passes_one_source_and_not_another():
    hertz, gains = BIN_HZ * torch.arange(6, 224), torch.ones(4)
    delays = torch.tensor([0.004, 0.0, 0.0123, 0.02])
    wanted, other = delay_and_sum(hertz, delays, gains), delay_and_sum(hertz, delays.flip(0), gains)
    found, _ = arrivals(wanted @ wanted.mH, 6)
    assert (found - found[1]).tolist() == pytest.approx(delays.tolist(), abs=2e-5)
    beam = distortionless(covariance(other, torch.ones(len(hertz), 1)), wanted, 1e-3)
    assert torch.allclose(beam @ wanted, torch.ones(1, dtype=torch.complex64), atol=1e-3)
    assert (beam @ other).abs().median() < 0.01


@pytest.mark.parametrize("located", [0, 3])
def test_people_who_talk_at_once_are_shared_out_with_or_without_their_places(located):
    rng = np.random.default_rng(0)
    places, who = rng.standard_normal((3, 256)), rng.integers(3, size=20 * BABBLE_PARTS)
    prints = (places[who] + 2 * rng.standard_normal((len(who), 256))).astype("f4")
    seating = seats_in_babble(Fingerprints(prints, *np.ones((3, len(who)))), 3, places[:located])
    assert len(set(zip(who, seating.strengths.argmax(0), strict=True))) == seating.count == 3
    assert seating.strengths_in(slice(2, 5)).shape == (3, 48)


def test_stretches_cover_a_recording_and_use_only_microphones_that_run():
    rng = np.random.default_rng(0)
    for windows in rng.integers(4, 2000, 30):
        starts, stops = rng.integers(0, 40, (2, 6, 1)) * (np.arange(6) > 0)[:, None]
        records = (np.arange(windows) >= starts) & (np.arange(windows) < windows - stops)
        spans = Overview(None, records).spans()
        assert [n for one in spans for n in range(windows)[one.kept]] == list(range(windows))
        for kept, read, mics in spans:
            assert read.start <= kept.start < kept.stop <= read.stop <= read.start + 200
            assert len(mics) and records[mics, read].all()


def test_a_seat_is_the_same_when_fewer_microphones_hear_it():
    """Five of eight microphones have 10 of the 28 pairs, and the talker has shifted a little."""
    rng = np.random.default_rng(0)
    seat, shift = rng.standard_normal((2, 2800))
    later = (0.55 * seat + 0.83 * shift) * (np.arange(2800) < 1000)
    prints = np.repeat([seat, later / later.std()], 20, axis=0) + rng.standard_normal((40, 2800))
    prints /= np.linalg.norm(prints, axis=1, keepdims=True)
    heard = Fingerprints(prints.astype("f4"), *np.full((3, 40), 5.0))
    assert find_seats(heard, np.repeat([8, 5], 20), 0.4).count == 1
    assert find_seats(heard, np.full(40, 8), 0.4).count == 2


@pytest.mark.parametrize("spacing, people", [(0.02, 1), (0.16, 2), (1.5, 1)])
def test_places_that_are_half_alike_are_two_only_to_a_line_of_half_a_metre(spacing, people):
    """The coherence of echoes is a sinc of the microphones' distance."""
    metres = spacing * abs(np.arange(4)[:, None] - np.arange(4))
    echoes = np.sinc(2 * BIN_HZ * np.arange(352)[:, None, None] * metres / 343)
    same_place = Fingerprinter(torch.tensor(echoes, dtype=torch.complex64)).same_place
    rng = np.random.default_rng(0)
    seat, other = rng.standard_normal((2, 2800))
    prints = np.repeat([seat, 0.47 * seat + 0.88 * other], 20, axis=0)
    prints += rng.standard_normal(prints.shape)
    prints /= np.linalg.norm(prints, axis=1, keepdims=True)
    heard = Fingerprints(prints.astype("f4"), *np.full((3, 40), 5.0))
    assert find_seats(heard, np.full(40, 4), same_place).count == people
