from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from scipy.signal import fftconvolve

from soundfence import datamodules
from soundfence.acoustics.audio import resample
from soundfence.datamodules.corpus import open_corpus, remove_silence
from soundfence.inference import Localizer
from soundfence.simulators import room_impulse_responses

VOICES = sorted(Path(datamodules.__file__).parent.glob("speech/valid/sentence03/*.ogg"))


@pytest.fixture(scope="session")
def talker():
    def heard(mics, azimuth, voice=0, above=0.4):
        """[mic, 24576]: speech from 1.5 m away in a living room, with the microphones' hiss."""
        centre, turn = np.array([3.1, 2.6, 1.2]), np.radians(azimuth)
        mouth = centre + np.array([1.5 * np.cos(turn), 1.5 * np.sin(turn), above])
        responses = room_impulse_responses([6.3, 5.4, 3.0], mouth[None], centre + mics, t60=0.3)
        dry = remove_silence(resample(*soundfile.read(VOICES[voice])))
        audio = fftconvolve(dry[None], np.asarray(responses)[0])[:, :24576]
        hiss = np.random.default_rng(voice).standard_normal(audio.shape)
        return (0.05 * audio / audio.std() + 0.001 * hiss).astype(np.float32)

    return heard


@pytest.fixture(scope="session")
def level_db():
    return lambda signal, reference: 10 * np.log10(signal.var() / reference.var() + 1e-30)


@pytest.fixture(scope="session")
def localizer():
    return Localizer.load("default")


@pytest.fixture(scope="session")
def speech():
    def clip(seconds, seed=0):
        return open_corpus(None).clips(np.random.default_rng(seed), "test", 1, 16000 * seconds)[0]

    return clip


@pytest.fixture(scope="session")
def record(speech):
    def heard(room, talker, mics, dry=None, t60=0.5, snr_db=30, direct_db=None):
        """[mic, sample]. `direct_db` [mic] scales the direct sound, and none of the echoes."""
        responses = room_impulse_responses(room, talker, mics, t60, absorption="sabine")[0]
        if direct_db is not None:
            # The same path in a hall whose walls are too far off to be heard in time.
            alone = room_impulse_responses(
                [99] * 3, np.add(talker, 45), np.add(mics, 45), 3, seconds=0.06
            )[0]
            extra = torch.tensor(10 ** (direct_db / 20) - 1)[:, None]
            responses[:, : alone.shape[1]] += extra * alone
        dry = speech(2) if dry is None else dry
        audio = fftconvolve(dry[None], responses.numpy())[:, : len(dry)]
        noise = np.random.default_rng(0).standard_normal(audio.shape)
        audio = audio + noise * audio.std() * 10 ** (-snr_db / 20)
        return (0.5 * audio / abs(audio).max()).astype(np.float32)

    return heard
