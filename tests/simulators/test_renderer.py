"""Scenes against physics."""

from dataclasses import replace

import numpy as np
import pytest
import soxr
import torch
from scipy.signal import correlate, periodogram

from soundfence.acoustics import InputError, Layout, Zone
from soundfence.simulators import (
    Level,
    Microphones,
    Recorder,
    RoomNoise,
    Scene,
    SensorNoise,
    Shoebox,
    Source,
    Trajectory,
    measure_t60,
    render,
)

RATE, SPEED = 16000, 343
SIZE = [6, 5, 3]
ROOM, NO_ECHOES = Shoebox(SIZE, 0.3), Shoebox(SIZE, 0.12, wall_losses=1000)
MIC = np.array([[1.0, 2.0, 1.5]])
NEAR, FAR = [2, 2, 1.5], [3, 2, 1.5]  # 1 m and 2 m from it
HISS = np.random.default_rng(0).standard_normal(RATE)


def scene_of(*sources, room=NO_ECHOES, recorders=None, zones=(), samples=RATE, **more):
    recorders = recorders or [Recorder(MIC)]
    layout = Layout(np.concatenate([one.mics for one in recorders]), zones=zones)
    return Scene(room, recorders, sources, layout, samples, **more)


def heard(*sources, **more):
    return render([scene_of(*sources, **more)]).mixture[0].numpy()


def tone(hertz, rate=RATE):
    return np.sin(2 * np.pi * hertz * np.arange(rate) / rate)


def level_db(audio):
    return 10 * np.log10(np.mean(np.square(np.asarray(audio))))


def delay(audio, dry, start, length=256):
    """The samples that the sound which set out at `start` took to arrive."""
    return correlate(
        audio[start : start + length + 400], dry[start : start + length], "valid"
    ).argmax()


@pytest.mark.parametrize("rate", [8000, 48000])
def test_sound_arrives_at_d_over_c_at_any_sample_rate(rate):
    (audio,) = heard(Source(HISS, Trajectory(FAR)), sample_rate=rate)
    assert delay(audio, HISS, 1000) == pytest.approx(2 / SPEED * rate, abs=0.6)


def test_noise_and_bandwidth_follow_the_sample_rate():
    """Diffuse noise is uncorrelated where the microphones are half a wavelength apart."""
    pair = [Recorder(MIC + np.array([[0, 0, 0], [0, SPEED / 4000 / 2, 0]]))]
    audio = heard(
        Source(np.zeros(48000), Trajectory(FAR)),
        recorders=pair,
        samples=48000,
        sample_rate=48000,
        noise=RoomNoise(0, against_dry=True),
        microphones=Microphones(band=(20, 7000)),
    )
    first, second = np.fft.rfft(audio)  # a bin for each Hz

    def coherence(band):
        return np.vdot(first[band], second[band]).real / np.vdot(first[band], first[band]).real

    assert coherence(slice(1500, 2500)) == pytest.approx(2 / np.pi, abs=0.08)
    assert coherence(slice(3500, 4500)) == pytest.approx(0, abs=0.08)
    assert level_db(abs(first[7300:])) < level_db(abs(first[6000:7000])) - 40


def test_a_walking_sources_delay_follows_its_distance():
    path = Trajectory([NEAR, FAR, FAR], times=[0.2, 0.7, 0.8])
    np.testing.assert_allclose(path.position([0, 0.45, 5]), [NEAR, [2.5, 2, 1.5], FAR])
    (audio,) = heard(Source(np.pad(HISS, (800, 0)), path), lead_in=800)
    for start in range(1000, 15000, 1500):
        metres = np.linalg.norm(path.position((start + 128) / RATE) - MIC)
        assert delay(audio, HISS, start) == pytest.approx(metres / SPEED * RATE, abs=1)


def test_a_walking_tone_is_shifted_by_doppler_and_has_no_clicks():
    walker = Source(tone(1000), Trajectory([NEAR, [3.5, 2, 1.5]], times=[0, 1]))
    hertz, power = periodogram(heard(walker)[0], RATE, "hann", nfft=20 * RATE)
    assert hertz[power.argmax()] == pytest.approx(1000 / (1 + 1.5 / SPEED), abs=0.2)
    hertz, power = periodogram(heard(walker, room=ROOM)[0], RATE, "hann")
    assert power[hertz > 2000].sum() < 1e-5 * power.sum()


def test_a_path_that_goes_nowhere_sounds_as_standing_still(error_db):
    """An even source may turn as it likes."""
    spinning = Trajectory([NEAR, NEAR], times=[-0.01, 0.5], facings=[0, 400])
    still, moving = (
        heard(Source(HISS, path), room=ROOM, lead_in=1000, samples=15000)
        for path in (Trajectory(NEAR), spinning)
    )
    assert error_db(moving, still) < -80


def test_a_cardioid_that_turns_away_fades():
    turning = Trajectory([NEAR, NEAR], times=[0, 1], facings=[180, 0])
    (audio,) = heard(Source(tone(1000), turning, directivity=0.5))
    ahead, aside, behind = (level_db(audio[start : start + 320]) for start in (200, 7880, 15680))
    assert ahead - aside == pytest.approx(6, abs=0.2) and ahead - behind > 35


def test_an_inactive_source_leaves_only_its_decay(error_db):
    always = Source(HISS, Trajectory(FAR))
    (steady,), (audio,) = (
        heard(source, room=ROOM) for source in (always, replace(always, active=[(0.1, 0.6)]))
    )
    assert level_db(audio[:1600]) < level_db(steady) - 90
    assert error_db(audio[7000:9400], steady[7000:9400]) < -60
    assert measure_t60(audio[9700:], RATE) == pytest.approx(ROOM.t60, rel=0.2)


def test_activity_fades_a_source_in_and_out_within_each_turn():
    source = Source(np.ones(RATE), Trajectory(FAR), active=[(0.1, 0.2), (0.5, 9)])
    gate = source.emitted(1600, RATE)[1600:]
    assert gate[[1599, 1761, 3039, 3201, 7999, -1]].tolist() == [0, 1, 1, 0, 0, 1]
    assert abs(np.diff(gate)).max() < 1.01 / 160


@pytest.mark.parametrize("samples", [40, 0.5, -7.25])
@pytest.mark.parametrize("hertz", [500, 7000])
def test_a_clocks_offset_shifts_the_phase_of_a_tone(samples, hertz):
    recorders = [Recorder(MIC), Recorder(MIC, offset=samples / RATE)]
    audio = heard(Source(tone(hertz), Trajectory(FAR)), recorders=recorders)
    on_time, late = np.fft.rfft(audio[:, 4000:12000])[:, hertz // 2]
    assert late / on_time == pytest.approx(np.exp(2j * np.pi * hertz * samples / RATE), abs=1e-3)


@pytest.mark.parametrize("drift_ppm", [100, -80])
def test_a_drifting_clock_takes_more_samples_as_soxr_would(drift_ppm, error_db):
    dry = soxr.resample(np.tile(HISS, 3), 12000, RATE)  # 4 s, within the band that soxr keeps
    recorders = [Recorder(MIC), Recorder(MIC, drift_ppm=drift_ppm)]
    true, drifting = heard(Source(dry, Trajectory(FAR)), recorders=recorders, samples=len(dry))
    gained = delay(drifting, true, 50000) if drift_ppm > 0 else -delay(true, drifting, 50000)
    assert gained == round(50000 * drift_ppm / 1e6)
    expected = soxr.resample(true, RATE, RATE * (1 + drift_ppm / 1e6), "VHQ")
    assert error_db(drifting[500:60000], expected[500:60000]) < -60


def test_images_have_their_levels_and_add_up_to_the_zones_and_the_mixture(error_db):
    east, north = Trajectory(FAR), Trajectory([1, 4, 1.5])
    sources = [
        Source(HISS, east, level=Level(-20, "full scale")),
        Source(tone(300), north, level=Level(-6, "first source")),
        Source(tone(900), east, "noise", Level(10)),
    ]
    scene = scene_of(*sources, zones=(Zone("east", -20, 20),), noise=SensorNoise(30))
    batch = render([scene, replace(scene, sources=sources[:1])])
    images, alone = batch.images[:, :, 0]
    free_field_db = level_db(tone(900)) + 10 - 20 * np.log10(4 * np.pi * 2)
    assert list(map(level_db, images)) == pytest.approx([-20, -26, free_field_db], abs=0.5)
    assert error_db(batch.parts[0, :, 0], torch.stack([images[0], images[1:].sum(0)])) < -100
    assert error_db(batch.mixture[0, 0], images.sum(0)) == pytest.approx(-30, abs=0.2)
    assert not alone[1:].any() and batch.positions[1, 1:].isnan().all()
    assert batch.positions[0].tolist() == [FAR, [1, 4, 1.5], FAR]


def test_responses_can_come_from_elsewhere(error_db):
    class Echo:
        def responses(self, scenes, device):
            return torch.tensor([[[0.0, 0, 0.5]]])

    batch = render([scene_of(Source(HISS, Trajectory(FAR)))], propagation=Echo())
    assert error_db(batch.mixture[0, 0, 2:], 0.5 * HISS[:-2]) < -100


def test_paths_and_clocks_read_nothing_back_from_the_device():
    walker = Source(HISS, Trajectory([NEAR, [2.1, 2, 1.5]], [0, 1]), active=[(0.2, 0.8)])
    scene = scene_of(walker, recorders=[Recorder(MIC, 0.0101, 50)], noise=RoomNoise(20))
    assert render([scene], "meta").images.shape == (1, 1, 1, RATE)


STILL = Source(HISS, Trajectory(FAR))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: scene_of(), "needs a recorder and a source"),
        (
            lambda: scene_of(Source(HISS, Trajectory([FAR, [7, 1, 1]], [0, 1]))),
            "Source 1 .* outside",
        ),
        (lambda: scene_of(STILL, lead_in=10), "at least 16010 samples"),
        (lambda: scene_of(replace(STILL, level=Level(0, "first source"))), "against itself"),
        (lambda: replace(scene_of(STILL), layout=Layout(np.eye(3))), "layout has 3"),
        (lambda: Trajectory([NEAR, FAR]), "a time"),
        (lambda: Trajectory([NEAR, FAR], [1, 1]), "must increase"),
        (lambda: replace(STILL, role="taker"), "did you mean 'talker'"),
        (lambda: replace(STILL, active=[(2, 1)]), "from 2 s to 1 s"),
        (lambda: Recorder(MIC, drift_ppm=float("nan")), "drift"),
        (lambda: render([scene_of(STILL), scene_of(STILL, samples=9)]), "one shape"),
    ],
)
def test_an_impossible_scene_is_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


@pytest.mark.parametrize("closest", [0, 0.1, 0.5])
@pytest.mark.parametrize("start", [-1.0, -0.5])
def test_a_passing_source_is_as_loud_as_its_distance_says(closest, start):
    """It passes at a stop, or halfway between two."""
    mic = np.array([[3.0, 2.0, 1.5]])
    path = Trajectory([[3 + start, 2 + closest, 1.5], [5 + start, 2 + closest, 1.5]], times=[0, 2])
    talker = Source(np.tile(tone(2000), 2), path)
    (audio,) = heard(talker, recorders=[Recorder(mic)], samples=2 * RATE)
    assert np.isfinite(audio).all()
    for middle in range(800, 31000, 1500):
        metres = np.linalg.norm(path.position(middle / RATE) - mic)
        expected = level_db(tone(2000) / (4 * np.pi * metres))
        assert metres < 0.1 or level_db(audio[middle - 40 : middle + 40]) == pytest.approx(
            expected, abs=0.7 if closest else 1.5
        )


def test_a_source_that_has_come_to_rest_is_as_loud_as_a_still_one():
    paths = Trajectory([[5, 4, 1.5], [4, 4, 1.5]], times=[0, 1]), Trajectory([4, 4, 1.5])
    dry, room = np.tile(HISS, 5), Shoebox(SIZE, 0.6, scattering=0.2)
    rested, still = (heard(Source(dry, path), room=room, samples=5 * RATE)[0] for path in paths)
    assert level_db(rested[-RATE:]) == pytest.approx(level_db(still[-RATE:]), abs=0.4)


def test_a_spin_within_a_millisecond_renders():
    spin = Trajectory([NEAR, NEAR], times=[0.5, 0.501], facings=[0, 720])
    assert level_db(heard(Source(HISS, spin))) == pytest.approx(
        level_db(HISS / (4 * np.pi)), abs=0.5
    )
