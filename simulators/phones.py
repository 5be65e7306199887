"""What a phone does to sound before anyone gets the file: automatic gain, and AAC."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from scipy.signal import lfilter

BITS_A_SECOND = 64_000  # for each channel, as voice recorder apps use
LEVEL, MOST_GAIN_DB, GAIN_SECONDS = 0.05, 20.0, 0.2


def automatic_gain(signal: np.ndarray, rate: float) -> np.ndarray:
    """Holds the level of [sample] steady, and so lifts pauses by up to MOST_GAIN_DB."""
    kept, usual = np.exp(-1 / (GAIN_SECONDS * rate)), signal.var()
    power, _ = lfilter([1 - kept], [1, -kept], np.square(signal), zi=[usual])
    return (LEVEL * signal / np.sqrt(power + usual * 10 ** (-MOST_GAIN_DB / 10))).astype(np.float32)


def write_aac(path: Path, blocks: Iterable[np.ndarray], rate: int, channels: int = 1) -> None:
    """[channel, sample] blocks, in the container that the suffix names."""
    layout = f"{channels}c"
    with av.open(str(path.absolute()), "w") as container:
        # FFmpeg's default coder takes several times as long.
        options = {"aac_coder": "fast", "b": str(BITS_A_SECOND * channels)}
        stream = container.add_stream("aac", rate, options, layout=layout)
        written = 0
        for block in blocks:
            packed = block.T.astype(np.float32).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(packed), "flt", layout)
            frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), written
            container.mux(stream.encode(frame))
            written += block.shape[1]
        container.mux(stream.encode(None))
