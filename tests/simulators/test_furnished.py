"""Furnished rooms against acoustics, and against the exact image method."""

import numpy as np
import pytest
import torch
from scipy.signal import csd, spectrogram, welch

from soundfence.acoustics import InputError, Layout
from soundfence.simulators import (
    ImageMethod,
    Recorder,
    Scene,
    Shoebox,
    Source,
    Trajectory,
    measure_t60,
    render,
    room_impulse_responses,
)
from soundfence.simulators.measures import echo_density, measure_noisy_t60, octave_band

RATE, SPEED, SIZE = 16000, 343, np.array([6.0, 5.0, 3.0])
SOURCE, *MICS = np.random.default_rng(0).uniform(0.15, 0.85, (9, 3)) * SIZE
OCTAVES = [250, 500, 1000, 2000, 4000]
ROOM = Shoebox(SIZE, 0.4, scattering=0.2)
ANECHOIC = {"materials": 1.0, "seconds": 0.05, "high_pass": False}
HISS = np.random.default_rng(1).standard_normal(3 * RATE)


def band_t60s(responses, rate):
    t60s = [[measure_t60(octave_band(h, rate, hz), rate) for hz in OCTAVES] for h in responses]
    return np.mean(t60s, axis=0)


def db(energy):
    return 10 * np.log10(float(energy))


def gain_db(response, hertz, rate=RATE):
    return 20 * np.log10(abs(np.fft.rfft(np.asarray(response), rate)[hertz]))


def scene_in(room, mics, *sources, **more):
    mics = np.array(mics, float)
    return Scene(room, [Recorder(mics)], sources, Layout(mics), 2 * RATE, RATE // 2, **more)


def responses_in(*scenes):
    return ImageMethod().responses(scenes, torch.device("cpu"))


@pytest.mark.parametrize(
    ("stretch", "t60s", "rate", "more"),
    [
        ([1, 1, 1], [0.8, 0.7, 0.6, 0.5, 0.4], 16000, {"scattering": 0.2}),
        ([1, 1, 1], [0.3, 0.45, 0.6, 0.45, 0.3], 44100, {}),
        ([4, 0.5, 1], [2.0, 1.6, 1.2, 0.9, 0.7], 48000, {"air": True, "scattering": 0.6}),
        ([2, 2, 1], [0.35, 0.3, 0.3, 0.25, 0.25], 11025, {"directivity": "talker"}),
    ],
)
def test_each_band_has_its_t60(stretch, t60s, rate, more):
    asked = dict(zip(OCTAVES, t60s, strict=True))
    points = SIZE * stretch, SOURCE * stretch, np.array(MICS) * stretch
    (responses,) = room_impulse_responses(*points, asked, rate, **more).numpy()
    np.testing.assert_allclose(band_t60s(responses, rate), t60s, rtol=0.15)


def test_bands_between_the_given_ones_lie_on_a_line():
    (responses,) = room_impulse_responses(SIZE, SOURCE, MICS, {250: 1.0, 4000: 0.4}).numpy()
    np.testing.assert_allclose(band_t60s(responses, RATE), np.linspace(1, 0.4, 5), rtol=0.1)


def test_materials_decay_as_eyring_says():
    """Worked by hand: 66 m² of brick, 30 m² each of carpet and of a ceiling that takes a tenth."""
    materials = {"walls": "brick", "floor": "carpet", "ceiling": 0.1}
    sabins = 66 * np.array([3, 3, 4, 5, 7]) / 100 + 30 * np.array([6, 14, 37, 60, 65]) / 100 + 3
    (responses,) = room_impulse_responses(SIZE, SOURCE, MICS, materials=materials).numpy()
    eyring = 0.161 * 90 / (-126 * np.log(1 - sabins / 126))
    np.testing.assert_allclose(band_t60s(responses, RATE), eyring, rtol=0.15)


def test_a_long_dry_rooms_response_holds_the_direct_sound():
    ends = [1, 1.5, 1.5], [39, 1.5, 1.5]
    response = room_impulse_responses([40, 3, 3], *ends, materials="acoustic-tiles")
    assert response.square().sum().sqrt() > 0.9 / (4 * np.pi * 38)


def test_a_surface_is_where_its_name_says():
    materials = {"walls": 1, "floor": 1, "ceiling": 1, "east": 0}
    ((response,),) = room_impulse_responses(SIZE, [2, 2, 1], [3, 2, 1], materials=materials)
    after_direct = response[100:].abs().argmax() + 100
    assert after_direct == round((4 + 3) / SPEED * RATE)


def test_air_takes_what_iso_9613_says():
    hall, far = [60, 10, 10], ([5, 5, 5], [55, 5, 5])
    given = ANECHOIC | {"seconds": 0.17, "sample_rate": 48000}
    dry, humid = (room_impulse_responses(hall, *far, air=air, **given)[0, 0] for air in (0, 1))
    for hertz, db_a_kilometre in ((1000, 4.7), (8000, 104)):
        lost = gain_db(dry, hertz, 48000) - gain_db(humid, hertz, 48000)
        assert lost == pytest.approx(0.05 * db_a_kilometre, abs=0.3)


def test_the_direct_sound_keeps_its_gain_and_arrival():
    mic = SOURCE + np.array([70 * SPEED / RATE, 0, 0])
    ((response,),) = room_impulse_responses(
        SIZE, SOURCE, mic, {250: 0.5, 4000: 0.3}, high_pass=False, scattering=0.3
    )
    assert response.argmax() == 70
    assert float(response[70]) == pytest.approx(RATE / (4 * np.pi * 70 * SPEED), rel=0.05)


@pytest.mark.parametrize("scattering", [0.01, 0.3, 1])
def test_scattering_keeps_the_exact_rooms_energy_at_every_time(scattering):
    exact, scattered = (
        room_impulse_responses(SIZE, SOURCE, MICS, 0.5, scattering=s)[0] for s in (0, scattering)
    )
    for span in (slice(400), slice(400, 800), slice(800, 1600), slice(1600, 4000)):
        assert abs(db(scattered[:, span].square().sum() / exact[:, span].square().sum())) < 1


@pytest.mark.parametrize("moved", ["microphone", "source"])
@pytest.mark.parametrize("step", [[0.05, 0, 0], [0, 0.06, 0.08]])
def test_late_sound_has_a_diffuse_fields_coherence(moved, step):
    close = [SOURCE, SOURCE + np.array(step)]
    ends = (MICS, close) if moved == "microphone" else (close, MICS)
    late = room_impulse_responses(SIZE, *ends, 2.0, scattering=0.2).numpy()[..., 1600:24000]
    late = late * 10 ** (1.5 * np.arange(late.shape[-1]) / RATE)
    first, second = late.swapaxes(0, 1) if moved == "microphone" else late
    hertz, cross = csd(first, second, RATE, nperseg=128)
    coherence = cross.mean(0) / welch(first, RATE, nperseg=128)[1].mean(0)
    expected = np.sinc(2 * hertz * np.linalg.norm(step) / SPEED)
    np.testing.assert_allclose(coherence[3:-3], expected[3:-3], atol=0.1)


def test_scattering_removes_an_empty_boxs_chirps():
    """They are lines that rise in a spectrogram, so the levels in a frame are uneven."""

    def unevenness(**more):
        ends = [2, 2, 2], [3, 2, 4]
        ((response,),) = room_impulse_responses([4, 4, 6], *ends, 1.2, **more).numpy()
        power = spectrogram(response[4000:16000], nperseg=256, window="hann")[2][8:100]
        return (power / power.mean(0)).std()

    assert unevenness() > 1.3
    assert unevenness(scattering=0.1) == pytest.approx(1, abs=0.1)  # as for Gaussian noise


def test_more_scattering_makes_echoes_dense_sooner():
    def early_density(scattering):
        (responses,) = room_impulse_responses(
            SIZE, SOURCE, MICS, 0.5, scattering=scattering
        ).numpy()
        return np.mean([echo_density(response, RATE)[400:500] for response in responses])

    assert early_density(0.01) + 0.15 < early_density(0.6) < 1.05


@pytest.mark.parametrize(
    ("pattern", "at_250", "at_4000"), [("talker", 4, 17), ("loudspeaker", 5, 18)]
)
def test_a_source_is_duller_behind(pattern, at_250, at_4000):
    ((ahead, behind),) = room_impulse_responses(
        SIZE,
        [3, 2.5, 1.5],
        [[3, 4.5, 1.5], [3, 0.5, 1.5]],
        directivity=pattern,
        facing=90,
        **ANECHOIC,
    )
    for hertz, quieter in ((250, at_250), (4000, at_4000)):
        assert gain_db(ahead, hertz) == pytest.approx(-20 * np.log10(8 * np.pi), abs=0.7)
        assert gain_db(ahead, hertz) - gain_db(behind, hertz) == pytest.approx(quieter, abs=1)


def test_a_cardioid_puts_a_third_of_the_power_into_the_room():
    even, cardioid = (
        room_impulse_responses(SIZE, SOURCE, MICS, 0.5, scattering=0.2, directivity=lean)[
            ..., 1600:
        ]
        for lean in (0, 0.5)
    )
    assert db(cardioid.square().sum() / even.square().sum()) == pytest.approx(db(1 / 3), abs=0.1)


def test_a_surface_adds_6_db_to_direct_sound_and_3_to_diffuse():
    talker, hard = Source(HISS, Trajectory([3, 2.5, 1.5])), Shoebox(SIZE, 2.0, air=True)
    mics = [[3, 3.5, 0.75], [3, 1.5, 0.75], [3, 5, 1.5], [5.5, 2.5, 1.5]]
    (responses,) = responses_in(scene_in(hard, mics, talker, tables=[0.75, 0, 0, 0]))
    on_table, beside, on_wall, free = responses.square()
    for mounted, plain, arrival in ((on_table, beside, 58), (on_wall, free, 117)):
        direct, late = slice(arrival - 8, arrival + 8), slice(2000, None)
        assert db(mounted[direct].sum() / plain[direct].sum()) == pytest.approx(6, abs=0.5)
        assert db(mounted[late].sum() / plain[late].sum()) == pytest.approx(3, abs=0.7)


def test_blocking_takes_the_direct_sound_and_its_image_in_the_mounting_wall():
    mics, path = [[3, 4.99, 1.5], [5.5, 2.5, 1.5]], Trajectory([3, 2.5, 1.5])
    clear, shaded = (
        responses_in(scene_in(ROOM, mics, Source(HISS, path, direct_gains=gains)))[0]
        for gains in (None, np.array([0, 0.25]))
    )
    blocked, lowered = shaded[:, :120].square().sum(1) / clear[:, :120].square().sum(1)
    assert db(blocked) < -25 and db(lowered) == pytest.approx(-12, abs=0.5)
    torch.testing.assert_close(shaded[:, 1000:], clear[:, 1000:])


def test_a_response_is_the_same_in_any_company(error_db):
    talker = Source(HISS, Trajectory(SOURCE))
    others = Shoebox(2 * SIZE, {250: 0.9, 2000: 0.5}), Shoebox(SIZE, 0.2)
    (alone,) = responses_in(scene_in(ROOM, MICS[:3], talker))
    together = responses_in(
        *(scene_in(room, MICS, talker) for room in (others[0], ROOM, others[1]))
    )
    assert error_db(together[1, :3, : alone.shape[1]], alone) < -50
    assert not together[1, :, alone.shape[1] :].any()


def test_the_torch_kernel_agrees(error_db):
    numba, plain = (
        room_impulse_responses(SIZE, SOURCE, MICS, {250: 0.4, 4000: 0.2}, backend=backend)
        for backend in ("numba", "torch")
    )
    assert error_db(plain, numba) < -70


def test_a_walker_is_as_loud_as_one_who_stands_on_the_way():
    """A plain cross-fade between unrelated echoes would lose 1.8 dB more."""
    ends, room = np.array([[1, 1, 1.5], [3.5, 1, 1.5]]), Shoebox(SIZE, 0.8, scattering=0.2)
    paths = [Trajectory(ends, times=[-0.5, 2]), Trajectory(ends.mean(0))]
    mics = [[5, 4, 1], [2, 4.5, 2]]
    walking, still = (render([scene_in(room, mics, Source(HISS, p))]).mixture for p in paths)
    assert abs(db(walking.square().sum() / still.square().sum())) < 1.2


def test_a_t60_is_measured_through_noise():
    ((response,),) = room_impulse_responses(SIZE, SOURCE, MICS[0], 0.5, seconds=2, air=True).numpy()
    noisy = response + 10 ** (-45 / 20) * response[400:800].std() * HISS[: len(response)]
    assert measure_t60(noisy, RATE) > 1
    assert measure_noisy_t60(noisy, RATE) == pytest.approx(measure_t60(response, RATE), rel=0.1)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "a t60 or materials"),
        ({"t60": 0.5, "materials": "wood"}, "not both"),
        ({"t60": {250: 0.5, 4000: 0.05}}, "shortest possible"),
        ({"t60": {0.25: 0.5}}, "from 20 Hz"),
        ({"t60": [0.5, 0.4]}, "must be a number"),
        ({"t60": {8000: 3}, "air": True}, "Air alone"),
        ({"t60": 0.5, "scattering": 20}, "0 to 1"),
        ({"t60": 0.5, "directivity": "speaker"}, "loudspeaker"),
        ({"t60": 0.5, "facing": [0, 90]}, "one for each source"),
        ({"t60": 0.5, "scattering": 0.1, "backend": "gpurir"}, "only bare rooms"),
        ({"materials": "carpets"}, "did you mean 'carpet'"),
        ({"materials": {"floor": "wood"}}, "none for west"),
        ({"materials": {"flor": "wood"}}, "did you mean 'floor'"),
        ({"materials": 30}, "0 to 1"),
        ({"materials": 0}, "limit is 10 s"),
    ],
)
def test_the_impossible_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        room_impulse_responses(SIZE, SOURCE, MICS, **given)
