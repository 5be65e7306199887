"""Writing several long tracks at once, block by block."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import soundfile

from .outputs import writing_to

WAV_LIMIT = 2**32 // 4 - 1024  # float samples
SCALED_AT_ONCE = 2**18

log = logging.getLogger(__name__)


def written(
    blocks: Iterable[np.ndarray],
    files: Sequence[Path],
    out: Path,
    rate: int,
    samples: int,
    mark: str,
) -> Iterator[np.ndarray]:
    """Passes [track, sample] blocks on, once each track is in its float WAV in the folder `out`.

    `mark` names the software in the files. At the end, all are turned down alike if any clips.
    """
    kind, peak = "WAV" if samples < WAV_LIMIT else "RF64", 0.0
    with ExitStack() as stack:
        with writing_to(out):
            writers = [
                stack.enter_context(soundfile.SoundFile(file, "w+", rate, 1, "FLOAT", format=kind))
                for file in files
            ]
        for writer in writers:
            writer.software = mark
        for block in blocks:
            with writing_to(out):
                for writer, signal in zip(writers, block, strict=True):
                    writer.write(signal)
            peak = max(peak, np.abs(block).max(initial=0))
            yield block
        if peak > 1:
            decibels = 20 * np.log10(peak / 0.99)
            log.info("The outputs are turned down by %.1f dB, so that none clips.", decibels)
            with writing_to(out):
                for writer in writers:
                    _scale(writer, 0.99 / peak)


def _scale(file: soundfile.SoundFile, gain: float) -> None:
    for start in range(0, file.frames, SCALED_AT_ONCE):
        file.seek(start)
        block = file.read(SCALED_AT_ONCE, "float32")
        file.seek(start)
        file.write(gain * block)
