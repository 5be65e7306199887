import numpy as np
import pytest
import rir_generator
import torch
from scipy.signal import coherence, csd, fftconvolve, welch

from soundfence.acoustics import InputError
from soundfence.simulators import Room, diffuse_noise, measure_t60, room_impulse_responses, simulate
from soundfence.simulators.responses import convolve

CPU = torch.device("cpu")
SIZE, SOURCE, MICS = [5, 6, 3], [1.2, 2.3, 1.6], [[3.9, 4.1, 1.1], [0.4, 5.5, 2.7]]


@pytest.mark.parametrize("high_pass", [True, False])
@pytest.mark.parametrize("size", [SIZE, [9, 5.6, 2.8]])
def test_it_matches_rir_generator(size, high_pass, error_db):
    ours = room_impulse_responses(size, SOURCE, MICS, 0.3, absorption="sabine", high_pass=high_pass)
    theirs = rir_generator.generate(
        343, 16000, MICS, SOURCE, size, reverberation_time=0.3, nsample=4800, hp_filter=high_pass
    )
    band = slice(200 * 4800 // 16000, 7000 * 4800 // 16000)
    for mine, other in zip(ours[0].numpy(), theirs.T, strict=True):
        assert error_db(np.fft.rfft(mine)[band], np.fft.rfft(other)[band]) < -45


@pytest.mark.parametrize("rate", [8000, 16000, 48000])
def test_the_direct_sound_arrives_at_d_over_c_with_gain_one_over_four_pi_d(rate):
    distance = 343 * 0.005
    response = room_impulse_responses(
        [20, 20, 20], [10, 10, 10], [10 + distance, 10, 10], 1.0, rate, 0.02, high_pass=False
    )
    assert response.shape == (1, 1, 0.02 * rate)
    assert response.argmax() == 0.005 * rate
    assert response.max() == pytest.approx(1 / (4 * np.pi * distance), rel=0.02)


@pytest.mark.parametrize("size", [[7, 8, 3], [3, 3, 2.4], [24, 2.2, 2.6], [18, 16, 2.4]])
@pytest.mark.parametrize("t60", [0.3, 0.9])
def test_the_measured_t60_is_the_one_asked_for(size, t60):
    source, *mics = np.random.default_rng(1).uniform(0.1, 0.9, (4, 3)) * size
    for response in room_impulse_responses(size, source, mics, t60)[0]:
        assert measure_t60(response, 16000) == pytest.approx(t60, rel=0.1)


def test_t60_is_measured_right_on_a_known_decay():
    assert measure_t60(10 ** (-3 * np.arange(16000) / 8000), 16000) == pytest.approx(0.5, rel=1e-3)


def test_swapping_source_and_microphone_changes_nothing(error_db):
    there = room_impulse_responses(SIZE, SOURCE, MICS, 0.25)[0]
    assert error_db(room_impulse_responses(SIZE, MICS, SOURCE, 0.25)[:, 0], there) < -60


def test_a_cardioid_talker_is_silent_behind():
    points = np.array([[5, 5, 5], [7, 5, 5], [5, 7, 5], [3, 5, 5.0]])
    room = Room(
        np.full(3, 10.0), points[:1], points[1:], np.zeros((3, 2)), 0.02, np.array([[0.5, 0, 0]])
    )
    front, side, back = simulate([room], CPU)[0].norm(dim=1)
    assert (side / front, back / front) == pytest.approx((0.5, 0), abs=1e-3)


def test_points_on_walls_and_in_corners_work():
    response = room_impulse_responses(SIZE, [0, 0, 0], [[5, 6, 3], [0, 3, 1]], 0.2)
    assert response.isfinite().all() and (response.abs().amax(-1) > 0.01).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"t60": 0.05}, "the shortest possible is 0.116 s"),
        ({"t60": float("nan")}, "t60 must be a number"),
        ({"t60": 60}, "limit of 10 s"),
        ({"sources": [5.1, 1, 1]}, "Source 1 .* outside the room"),
        ({"mics": [SOURCE]}, "Source 1 is on microphone 1"),
        ({"mics": [[1, 1]]}, "x, y, z"),
        ({"mics": np.zeros((0, 3))}, "x, y, z"),
        ({"room": [500, 600, 300]}, "up to 100 m"),
        ({"absorption": "sabin"}, "did you mean 'sabine'"),
    ],
)
def test_the_impossible_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        room_impulse_responses(
            **{"room": SIZE, "sources": SOURCE, "mics": MICS, "t60": 0.3} | change
        )


def test_convolution_is_scipys(error_db):
    signal, taps = np.random.default_rng(0).standard_normal((2, 1, 3000), np.float32)
    ours = convolve(torch.tensor(signal), torch.tensor(taps)[None])
    assert error_db(ours[0], fftconvolve(signal, taps)[:, :3000]) < -100


def test_diffuse_noise_is_white_and_has_a_sinc_coherence():
    mics = torch.tensor([[[0, 0, 0], [0.05, 0, 0], [0, 0.3, 0], [4, 3, 0]]])
    noise = diffuse_noise(mics, torch.tensor([[5, 70001, 900000, 2000003]]), 320000)[0].numpy()
    np.testing.assert_allclose(noise.var(1), 1, atol=0.02)
    hertz, power = welch(noise[0], 16000, nperseg=256)
    np.testing.assert_allclose(power[2:-1] * 8000, 1, atol=0.1)
    for other, distance in ((1, 0.05), (2, 0.3)):
        measured = csd(noise[0], noise[other], 16000, nperseg=256)[1].real / power
        np.testing.assert_allclose(
            measured[2:-1], np.sinc(2 * hertz * distance / 343)[2:-1], atol=0.07
        )
    assert coherence(noise[0], noise[3], nperseg=256)[1][3:].max() < 0.01


def test_direct_gains_scale_the_direct_sound_and_leave_the_echoes(error_db):
    points = [np.array(values, float) for values in (SIZE, [SOURCE], MICS)]
    plain = Room(*points, np.full((3, 2), 0.8), 0.2)
    alone = Room(*points, np.zeros((3, 2)), 0.2)
    shaded = Room(*points, plain.reflection, 0.2, direct_gains=np.array([[0.25, 2]]))
    whole, direct, found = (simulate([room], CPU)[0] for room in (plain, alone, shaded))
    assert error_db(found, whole + torch.tensor([[-0.75], [1]]) * direct) < -50


@pytest.mark.parametrize("lead_in", [0, 100, 700, 1500])
def test_a_lead_in_is_convolved_and_left_out(lead_in, error_db):
    dry, responses = torch.randn(1, 2048), torch.randn(1, 2, 700)
    whole = fftconvolve(dry[:, None], responses, axes=-1)
    assert error_db(convolve(dry, responses, lead_in), whole[..., lead_in:2048]) < -100
