"""What `soundfence fence` reads and writes."""

import dataclasses
import itertools
import logging
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile

from ..acoustics.audio import channel_rows
from ..acoustics.recording import Recording
from ..acoustics.zones import folded_name
from ..processing.channel_count import ChannelCounter
from ..support.errors import require, unknown
from ..support.files import protect_inputs, replacing
from ..support.progress import Meter
from .fence import Fence
from .outputs import require_replaceable, unmarked_outputs, writing_to

ACTIVITY_STEPS = 1000
OUTPUT_MARK = "soundfence fence output"  # in each file's metadata, as the software that made it
WAV_LIMIT = 2**32 // 4 - 1024  # float samples

log = logging.getLogger(__name__)


def fence_file(path: Path, fence: Fence, out: Path, picture: bool = True) -> list[Path]:
    """A float WAV for each zone, and a picture of who was active when. All are written, or none."""
    recording = Recording.open(path, fence.layout)
    require(recording.seconds, f"{path} holds no samples.")
    files = [out / f"{name}.wav" for name in fence.names] + [out / "activity.png"] * picture
    protect_inputs(files, [*recording.files, *fence.layout.files])
    require(not out.is_file(), f"{out} is a file; --out names a folder.")
    require(
        not (out.exists() and out.samefile(path)), "--out cannot be the recording's own folder."
    )
    samples = round(recording.seconds * recording.rate)
    unmarked = unmarked_outputs(files, int(recording.rate), samples)
    for file in files:
        if file not in unmarked:
            require_replaceable(file, OUTPUT_MARK.encode(), "fence")
    with ExitStack() as stack:
        partials = [stack.enter_context(replacing(file)) for file in files]
        energies = _write_zones(recording, fence, partials[: len(fence.names)])
        if picture:
            with writing_to(out):
                _draw(fence.names, energies, recording.seconds, partials[-1])
    return files


def _write_zones(recording: Recording, fence: Fence, files: list[Path]) -> np.ndarray:
    """Returns each zone's energy in even steps of time."""
    total = round(recording.seconds * recording.rate)
    step = max(int(recording.rate) // 50, total // ACTIVITY_STEPS)
    energies = np.zeros((len(files), total // step + 1))
    meter, done, peak = Meter("Fencing"), 0, 0.0
    out = files[0].parent
    with ExitStack() as stack:
        kind = "WAV" if total < WAV_LIMIT else "RF64"
        with writing_to(out):
            writers = [
                stack.enter_context(
                    soundfile.SoundFile(file, "w+", int(recording.rate), 1, "FLOAT", format=kind)
                )
                for file in files
            ]
        for writer in writers:
            writer.software = OUTPUT_MARK
        stack.callback(meter.close)
        for block in fence.separate_recording(recording):
            steps = (done + np.arange(block.shape[1])) // step
            for writer, signal, energy in zip(writers, block, energies, strict=True):
                with writing_to(out):
                    writer.write(signal)
                energy += np.bincount(steps, signal**2, len(energy))
            done, peak = done + block.shape[1], max(peak, np.abs(block).max(initial=0))
            meter.update(done / total)
        if peak > 1:
            log.info(
                "The zones are turned down by %.1f dB, so that none clips.",
                20 * np.log10(peak / 0.99),
            )
            with writing_to(out):
                for writer in writers:
                    _scale(writer, 0.99 / peak)
    return energies


def _draw(names: list[str], energies: np.ndarray, seconds: float, path: Path) -> None:
    from matplotlib.font_manager import FontProperties, findfont, get_font

    from .pictures import activity

    letters = get_font(findfont(FontProperties())).get_charmap()
    # The font would draw a row of empty boxes for a script that it lacks.
    titles = [
        name if all(ord(letter) in letters for letter in name) else f"zone #{number}"
        for number, name in enumerate(names, 1)
    ]
    figure = activity(dict(zip(titles, energies, strict=True)), seconds)
    figure.savefig(path, dpi=120, metadata={"Software": OUTPUT_MARK})


def _scale(file: soundfile.SoundFile, gain: float) -> None:
    for start in range(0, file.frames, 2**18):
        file.seek(start)
        block = file.read(2**18, "float32")
        file.seek(start)
        file.write(gain * block)


def fence_pipe(
    fence: Fence, zone: str | None, source: BinaryIO, sink: BinaryIO, channels: int | None = None
) -> None:
    """Raw 16-bit little-endian PCM at 16 kHz: `channels` of them in, one zone out."""
    require(zone or len(fence.names) == 1, f"Choose one of {', '.join(fence.names)} with --zone.")
    layout, wanted = fence.layout, folded_name(zone or fence.names[0])
    chosen = next((one for one in layout.zones if folded_name(one.name) == wanted), None)
    if not chosen:
        raise unknown("zone", zone, fence.names)
    channels = channels or max(layout.channels, default=len(layout.mics))
    channel_rows("Standard input", channels, len(layout.mics), layout.channels)
    if fence.network.independent_zones:
        with warnings.catch_warnings(action="ignore"):  # the whole fence has given them
            fence = Fence(fence.model, dataclasses.replace(layout, zones=(chosen,)), fence.device)
    stream = fence.stream()
    hop_bytes = 2 * channels * stream.hop
    counter = ChannelCounter(channels)
    for count in itertools.count():
        data = source.read(hop_bytes)
        require(
            count or data[:4] != b"RIFF",
            "Standard input is a WAV file; send raw PCM (arecord -t raw).",
        )
        samples = np.frombuffer(data, "<i2", len(data) // (2 * channels) * channels)
        if likely := counter.hear(samples):
            warnings.warn(
                f"Standard input seems to have {likely} channels, not {channels}, so the zones may "
                f"be silent or wrong. Give --channels {likely}, and list the microphones' channels "
                "in the layout's 'channels'.",
                stacklevel=2,
            )
        signal = stream.process(samples.reshape(-1, channels).T)[chosen.name]
        sink.write((32768 * signal).round().clip(-32768, 32767).astype("<i2").tobytes())
        sink.flush()
        if len(data) < hop_bytes:
            return
