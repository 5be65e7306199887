"""Sounds other than speech: from a folder, or generated."""

import numpy as np
from scipy.signal import lfilter

from ..acoustics import SAMPLE_RATE
from .corpus import open_corpus
from .spans import draw_logarithmic

CLAP_DECAY_SECONDS, CLAP_DECAYS = (0.0002, 0.02), 20  # it is cut off after so many
CLAP_START = (0.2, 0.85)  # of the clip
CLAP_POLE = (-0.3, 0.9)  # from bright to dull


def noise_clip(
    rng: np.random.Generator, folder: str | None, split: str, samples: int, lead_in: int = 0
) -> np.ndarray:
    """A steady or transient sound of unit power.

    Its end is repeated as the lead-in, so that a lone knock cannot fall before the recording.
    """
    if folder:
        clip = open_corpus(folder, is_speech=False).clips(rng, split, 1, samples)[0]
    else:
        clip = generated_noise(rng, samples)
    return np.pad(clip, (lead_in, 0), mode="wrap")


def generated_noise(rng: np.random.Generator, samples: int) -> np.ndarray:
    """Noise from white to rumbling, half the time in decaying knocks."""
    sound = lfilter([1], [1, -rng.uniform(0, 0.99)], rng.standard_normal(samples))
    if rng.random() < 0.5:
        knocks = np.zeros(samples)
        count = 1 + rng.poisson(2 * samples / SAMPLE_RATE)
        knocks[rng.integers(int(0.8 * samples), size=count)] = rng.uniform(0.3, 1, count)
        sound *= lfilter([1], [1, -np.exp(-1 / (rng.uniform(0.005, 0.1) * SAMPLE_RATE))], knocks)
    sound[np.abs(sound) < 1e-12] = 0
    return (sound / sound.std()).astype(np.float32)


def clap(rng: np.random.Generator, samples: int) -> np.ndarray:
    """One burst of noise that soon dies away. Of unit power."""
    decay = SAMPLE_RATE * draw_logarithmic(rng, CLAP_DECAY_SECONDS)
    earliest, latest = (int(share * samples) for share in CLAP_START)
    since = np.arange(samples) - rng.integers(earliest, latest)
    noise = lfilter([1], [1, -rng.uniform(*CLAP_POLE)], rng.standard_normal(samples))
    burst = noise * np.exp(-since.clip(0) / decay) * ((since >= 0) & (since < CLAP_DECAYS * decay))
    return (burst / burst.std()).astype(np.float32)
