"""What `soundfence fence` reads and writes."""

import dataclasses
import itertools
import logging
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile

from ..acoustics.errors import require, unknown
from ..acoustics.files import protect_inputs, replacing
from ..acoustics.progress import Meter
from ..acoustics.recording import Recording
from ..networks.beams import HOP
from .fence import Fence

ACTIVITY_STEPS = 1000
WAV_LIMIT = 2**32 // 4 - 1024  # float samples

log = logging.getLogger(__name__)


def fence_file(path: Path, fence: Fence, out: Path, picture: bool = True) -> list[Path]:
    """A float WAV for each zone, and a picture of who was active when."""
    recording = Recording.open(path, fence.layout)
    require(recording.seconds, f"{path} holds no samples.")
    files = [out / f"{name}.wav" for name in fence.names]
    protect_inputs(files, [*recording.files, *fence.layout.files])
    require(not out.is_file(), f"{out} is a file; --out names a folder.")
    require(
        not (out.exists() and out.samefile(path)), "--out cannot be the recording's own folder."
    )
    total = round(recording.seconds * recording.rate)
    step = max(int(recording.rate) // 50, total // ACTIVITY_STEPS)
    energies = np.zeros((len(files), total // step + 1))
    meter, done, peak = Meter("Fencing"), 0, 0.0
    with ExitStack() as stack:
        partials = [stack.enter_context(replacing(file)) for file in files]
        kind = "WAV" if total < WAV_LIMIT else "RF64"
        writers = [
            stack.enter_context(
                soundfile.SoundFile(partial, "w+", int(recording.rate), 1, "FLOAT", format=kind)
            )
            for partial in partials
        ]
        stack.callback(meter.close)
        for block in fence.separate_recording(recording):
            steps = (done + np.arange(block.shape[1])) // step
            for writer, signal, energy in zip(writers, block, energies, strict=True):
                writer.write(signal)
                energy += np.bincount(steps, signal**2, len(energy))
            done, peak = done + block.shape[1], max(peak, np.abs(block).max(initial=0))
            meter.update(done / total)
        if peak > 1:
            log.info(
                "The zones are turned down by %.1f dB, so that none clips.",
                20 * np.log10(peak / 0.99),
            )
            for writer in writers:
                _scale(writer, 0.99 / peak)
    if picture:
        from .pictures import activity, save_figure

        levels = dict(zip(fence.names, energies, strict=True))
        files.append(save_figure(activity(levels, recording.seconds), out / "activity.png"))
    return files


def _scale(file: soundfile.SoundFile, gain: float) -> None:
    for start in range(0, file.frames, 2**18):
        file.seek(start)
        block = file.read(2**18, "float32")
        file.seek(start)
        file.write(gain * block)


def fence_pipe(fence: Fence, zone: str | None, source: BinaryIO, sink: BinaryIO) -> None:
    """Raw 16-bit little-endian PCM at 16 kHz: all the microphones in, one zone out."""
    require(zone or len(fence.names) == 1, f"Choose one of {', '.join(fence.names)} with --zone.")
    zone = zone or fence.names[0]
    if zone not in fence.names:
        raise unknown("zone", zone, fence.names)
    only = dataclasses.replace(fence.layout, zones=(fence.layout.zones[fence.names.index(zone)],))
    stream, channels = Fence(fence.model, only).stream(), len(only.mics)
    for count in itertools.count():
        data = source.read(2 * channels * HOP)
        require(
            count or data[:4] != b"RIFF",
            "Standard input is a WAV file; send raw PCM (arecord -t raw).",
        )
        samples = np.frombuffer(data, "<i2", len(data) // (2 * channels) * channels)
        signal = stream.process(samples.reshape(-1, channels).T)[zone]
        sink.write((32768 * signal).round().clip(-32768, 32767).astype("<i2").tobytes())
        sink.flush()
        if len(data) < 2 * channels * HOP:
            return
