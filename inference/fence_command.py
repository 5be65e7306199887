"""What `soundfence fence` reads and writes."""

import dataclasses
import itertools
import warnings
from contextlib import ExitStack, closing
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..acoustics.audio import channel_rows
from ..acoustics.recording import Recording
from ..acoustics.zones import folded_name
from ..processing.channel_count import ChannelCounter
from ..support.errors import require, unknown
from ..support.files import protect_inputs, replacing
from ..support.progress import Meter
from .area_fence import NOT_LIVE
from .fence import Fence
from .outputs import require_replaceable, unmarked_outputs, writing_to
from .track_files import written

ACTIVITY_STEPS = 1000
OUTPUT_MARK = "soundfence fence output"  # in each file's metadata, as the software that made it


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
    blocks, done = fence.separate_recording(recording), 0
    with closing(Meter("Fencing")) as meter:
        for block in written(
            blocks, files, files[0].parent, int(recording.rate), total, OUTPUT_MARK
        ):
            steps = (done + np.arange(block.shape[1])) // step
            for signal, energy in zip(block, energies, strict=True):
                energy += np.bincount(steps, signal**2, len(energy))
            done += block.shape[1]
            meter.update(done / total)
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


def fence_pipe(
    fence: Fence, zone: str | None, source: BinaryIO, sink: BinaryIO, channels: int | None = None
) -> None:
    """Raw 16-bit little-endian PCM at 16 kHz: `channels` of them in, one zone out."""
    require(not fence.layout.areas, NOT_LIVE)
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
