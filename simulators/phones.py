"""What a phone does to sound before anyone gets the file: automatic gain, and AAC."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

BITS_A_SECOND = 64_000  # for each channel, as voice recorder apps use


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
