"""What `soundfence calibrate` reads and writes."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from ..acoustics import Layout
from ..acoustics.recording import BLOCK_SECONDS, Recording
from ..support.errors import require
from ..support.files import protect_inputs, replacing, write_yaml
from ..support.progress import Meter
from .calibration import Calibration, calibrate
from .outputs import require_replaceable, writing_to

MARK = "Written by soundfence calibrate"
WAV_BYTES = 2**32 - 2**16  # more needs RF64

log = logging.getLogger(__name__)


def calibrate_file(path: Path, layout: Layout | None, out: Path) -> dict[str, Any]:
    recording = Recording.open(path, layout)
    require(not out.exists() or out.is_dir(), f"{out} is a file; --out must be a folder.")
    require(
        not (out.exists() and out.samefile(path)), "--out cannot be the recording's own folder."
    )
    audio, plan, picture = (out / name for name in ("aligned.wav", "layout.yaml", "positions.png"))
    outputs = [audio, plan, picture] if layout else [audio]
    protect_inputs(outputs, [*recording.files, *(layout.files if layout else ())])
    for output in outputs:
        require_replaceable(output, MARK.encode(), "calibrate")

    result = calibrate(recording, layout)
    if not layout and plan.exists():
        stale = f"{plan} was not written by this run, and may not fit the new {audio.name}."
        result = replace(result, notes=(*result.notes, stale))
    for note in result.notes:
        log.warning(note)
    with writing_to(out):
        _write_aligned(result.recording, audio)
        if layout and result.layout:
            # matplotlib takes half a second to load.
            from .calibration_picture import positions_plan

            write_yaml(plan, result.layout.to_dict(), f"{MARK}, for {audio.name}.")
            with replacing(picture) as partial:
                figure = positions_plan(layout, result.layout, result.survey)
                figure.savefig(partial, dpi=120, metadata={"Software": MARK})
    return _summary(recording, result)


def _write_aligned(recording: Recording, path: Path) -> None:
    """Float samples, which cannot clip, at the first recorder's rate."""
    rate, meter = int(recording.rate), Meter("Writing")
    total = round(recording.seconds * rate)
    kind = "WAV" if 4 * total * recording.channels < WAV_BYTES else "RF64"
    with (
        replacing(path) as partial,
        soundfile.SoundFile(partial, "w", rate, recording.channels, "FLOAT", format=kind) as file,
    ):
        file.comment = MARK
        for done, block in enumerate(recording.blocks(BLOCK_SECONDS * rate, rate=rate)):
            meter.update(done * BLOCK_SECONDS / recording.seconds)
            file.write(block.T)
    meter.close()


def _summary(recording: Recording, result: Calibration) -> dict[str, Any]:
    """A recorder that was left out has no offset and no drift."""
    recorders, channels = [], result.recording.recorder_channels()
    for name in recording.recorder_channels():
        clock = result.clocks.get(name)
        recorders.append(
            {
                "name": name,
                "offset_s": clock and round(0.0 - clock.start, 6),
                "drift_ppm": clock and round(clock.drift_ppm, 3) + 0.0,
                "drift_error_ppm": clock and round(clock.drift_error_ppm, 3),
                "end_s": clock and round(clock.end, 3),
                "jumps": [
                    {"time_s": round(jump.time, 3), "lost_s": round(jump.lost, 6)}
                    for jump in (clock.jumps if clock else [])
                ],
                "channels": [channel + 1 for channel in channels.get(name, [])],
            }
        )
    layout, found = result.layout, result.survey
    return {
        "recorders": recorders,
        "synchronized": layout and layout.synchronized,
        "position_error": np.round(layout.position_error, 3).tolist() if layout and found else None,
        "talker_error": found and round(found.place_error, 3),
        "warnings": list(result.notes),
    }
