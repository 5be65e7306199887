"""Audio arrays. Audio is float32, [channel, sample]."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from ..support.errors import require
from ..support.files import replacing

SAMPLE_RATE = 16000
MIN_RATE, MAX_RATE = 4000, 384000
MAX_MICS = 128
FRAME = 320  # 20 ms


def write_audio(path: Path, audio: np.ndarray, rate: int = SAMPLE_RATE) -> None:
    """Writes float samples, which cannot clip."""
    with replacing(path) as partial:
        soundfile.write(partial, audio.T, rate, subtype="FLOAT")


def resample(audio: np.ndarray, rate: float, new_rate: float = SAMPLE_RATE) -> np.ndarray:
    return audio if rate == new_rate else soxr.resample(audio.T, rate, new_rate).T


def check_rate(rate: float) -> None:
    require(
        MIN_RATE <= rate <= MAX_RATE,
        f"The sample rate is {rate:g} Hz; it must be {MIN_RATE:,} to {MAX_RATE:,} Hz.",
    )


def channel_rows(source: object, count: int, mics: int, channels: Sequence[int]) -> list[int]:
    """The row of each microphone among the `count` of a recording. `channels` count from 1."""
    has = f"{source} has {count} channel{'s' * (count != 1)}"
    if not channels:
        example = list(range(1, mics + 1))
        hint = f"; say which they are in the layout, as in 'channels: {example}'" * (count > mics)
        require(count == mics, f"{has} but the layout has {mics} microphones{hint}.")
        return list(range(count))
    hint = "; if it holds just the microphones, in order, leave 'channels' out" * (count == mics)
    require(
        max(channels) <= count,
        f"{has} but the layout's 'channels' asks for channel {max(channels)}{hint}.",
    )
    return [channel - 1 for channel in channels]


def as_channels(audio: Any, mics: int | None, channels: Sequence[int] = ()) -> np.ndarray:
    """A caller's NumPy or torch [channel, sample] -> [mic, sample]. Integers are scaled to ±1.

    With `mics` None, every channel is a microphone.
    """
    if hasattr(audio, "detach"):
        audio = (audio.float() if audio.is_floating_point() else audio).detach().cpu()
    audio = np.asarray(audio)
    require(audio.ndim == 2, f"Audio must be [channel, sample], not of shape {audio.shape}.")
    count, samples = audio.shape
    if mics is None:
        require(
            1 <= count <= MAX_MICS,
            f"The audio has {count} channels, not 1 to {MAX_MICS}; it must be [channel, sample].",
        )
        mics = count
    transposed = count > max(MAX_MICS, samples, *channels) or (
        not channels and samples == mics != count
    )
    require(
        not transposed,
        f"The audio has {count} channels but the layout has {mics} microphones; "
        "transpose it to [channel, sample].",
    )
    rows = channel_rows("The audio", count, mics, channels)
    audio = audio[rows] if channels else audio
    if audio.dtype.kind == "i":
        audio = audio / np.float32(-np.iinfo(audio.dtype).min)
    require(np.isfinite(audio).all(), "The audio has NaN or infinite samples.")
    return audio.astype(np.float32, copy=False)


def frames_of(audio: np.ndarray) -> np.ndarray:
    """[..., sample] -> [..., frame, FRAME], without the last partial frame."""
    count = audio.shape[-1] // FRAME
    return audio[..., : count * FRAME].reshape(*audio.shape[:-1], count, FRAME)
