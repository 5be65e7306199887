from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import fftconvolve

from soundfence import datamodules
from soundfence.acoustics.audio import remove_silence, resample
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
