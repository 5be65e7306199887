"""What `soundfence meeting` reads and writes."""

import dataclasses
import logging
import re
from collections import deque
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import soundfile

from ..acoustics import SAMPLE_RATE, Layout
from ..acoustics.recording import Recording
from ..acoustics.spectrogram import working_rate
from ..support.errors import require
from ..support.files import protect_inputs, write_json, write_text
from .meeting import MAX_TALKERS, Listener, Meeting
from .meeting_page import ROOM_FILE, render_page
from .outputs import require_replaceable, writing_to
from .track_files import written

OUTPUT_MARK = "soundfence meeting output"
TURNS_FILE, SUMMARY_FILE, PAGE_FILE = "turns.rttm", "meeting.json", "meeting.html"
TURN_MARK = " <NA> <NA> talker"  # RTTM has no place for a mark that every reader skips
ROOM_PEAK, ROOM_BLOCK = 0.9, 4 * SAMPLE_RATE

log = logging.getLogger(__name__)


def meeting_file(path: Path, layout: Layout | None, out: Path, talkers: int | None) -> Meeting:
    """No file is replaced until all are ready."""
    recording = Recording.open(path, layout)
    ours = _check_outputs(out, path, [*recording.files, *(layout.files if layout else ())])
    listener = Listener(recording, layout, talkers)
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial", dir=out) as name:
        folder = Path(name)
        files = [folder / f"row{row}.wav" for row in range(listener.count)]
        rate = int(recording.rate)
        deque(written(listener.tracks(), files, out, rate, listener.samples, OUTPUT_MARK), 0)
        meeting, rows = listener.result()
        title = path.resolve().name
        with writing_to(out):
            _write_room(listener.recording, folder / ROOM_FILE)
            write_text(folder / TURNS_FILE, rttm(meeting, path.resolve().stem))
            write_json(folder / SUMMARY_FILE, summarize(meeting))
            write_text(
                folder / PAGE_FILE, render_page(meeting, listener.layout, title, OUTPUT_MARK)
            )
        for talker, row in zip(meeting.talkers, rows, strict=True):
            files[row].rename(folder / f"{talker.name}.wav")
        for file in ours:
            if (folder / file.name).exists():
                (folder / file.name).replace(file)
            else:
                file.unlink(missing_ok=True)  # a talker of an earlier run
    for note in meeting.warnings:
        log.warning("%s", note)
    return meeting


def _check_outputs(out: Path, path: Path, inputs: list[Path]) -> list[Path]:
    """All the files that a meeting may have."""
    require(not out.is_file(), f"{out} is a file; --out names a folder.")
    require(
        not (out.exists() and out.samefile(path)), "--out cannot be the recording's own folder."
    )
    tracks = [f"talker{number}.wav" for number in range(1, MAX_TALKERS + 1)]
    files = [out / name for name in (*tracks, ROOM_FILE, TURNS_FILE, SUMMARY_FILE, PAGE_FILE)]
    protect_inputs(files, inputs)
    for file in files:
        mark = TURN_MARK if file.name == TURNS_FILE else OUTPUT_MARK
        require_replaceable(file, mark.encode(), "meeting")
    return files


def summarize(meeting: Meeting) -> dict[str, Any]:
    talkers = [dataclasses.asdict(talker) for talker in meeting.talkers]
    for talker in talkers:
        talker["path"] = [place._asdict() for place in talker["path"]]
    return {
        "talkers": talkers,
        "seconds": meeting.seconds,
        "unassigned_seconds": meeting.unassigned_seconds,
        "unassigned": meeting.unassigned,
        "warnings": meeting.warnings,
        "software": OUTPUT_MARK,
    }


def rttm(meeting: Meeting, recording_name: str) -> str:
    name = re.sub(r"[^\w.-]", "_", recording_name) or "meeting"
    turns = sorted((*turn, talker.name) for talker in meeting.talkers for turn in talker.turns)
    return "".join(
        f"SPEAKER {name} 1 {start:.3f} {end - start:.3f} <NA> <NA> {talker} <NA> <NA>\n"
        for start, end, talker in turns
    )


def _write_room(recording: Recording, file: Path) -> None:
    """The microphone that records for longest, in a form that every browser plays."""
    channel = recording.select([int(np.argmax(recording.lengths))])
    rate = working_rate(recording.rate)
    peak = max(np.abs(block).max() for block in channel.blocks(ROOM_BLOCK, rate=rate))
    with soundfile.SoundFile(file, "w", rate, 1, "PCM_16") as writer:
        writer.software = OUTPUT_MARK
        for block in channel.blocks(ROOM_BLOCK, rate=rate):
            writer.write(block[0] / max(1, peak / ROOM_PEAK))
