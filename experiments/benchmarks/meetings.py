"""`soundfence meeting` beside its peers, and against the length of the recording."""

import json
from functools import partial
from typing import Any

import numpy as np
import torch

from ...acoustics import SAMPLE_RATE
from ...datamodules.meeting_scenes import Talkers
from ...inference.meeting_command import SUMMARY_FILE
from ...inference.model_files import load_model
from ...lightning_modules import MeetingModule
from ...lightning_modules.meeting_metrics import diarization_error
from ..config import load_config
from .commands import _recording, _time_and_peak
from .timing import one_thread, seconds

MINUTES = (2, 10, 60)


def bench_meeting() -> list[dict[str, Any]]:
    """40 s of three talkers on 8 microphones, on one thread. Only ours counts and locates."""
    data = load_config("meeting/room", ["data.talkers=3"]).datamodule()
    (batch,) = data.render("test", [data.scenes["test"][0]], torch.device("cpu"))
    times = {}
    for name in ("default", "wpe-auxiva"):
        module = MeetingModule(load_model(name, "meeting").network)
        with one_thread():
            times[name] = seconds(partial(module, batch), 1)
    return [
        {"model": name, "seconds": taken, "ratio": taken / times["default"]}
        for name, taken in times.items()
    ]


def bench_meeting_length(lengths: tuple[int, ...] = MINUTES) -> list[dict[str, Any]]:
    """the whole command, on a meeting of 8 channels that is repeated. DER shows that names hold."""
    data, rows = load_config("meeting/room").datamodule(), []
    true, period = Talkers.of(data.scenes["test"][0]).turns, data.scenes["test"][0].samples
    for minutes in lengths:
        with _recording("meeting/room", 60 * minutes) as (folder, arguments):
            figures = _time_and_peak(folder, "meeting", *arguments, "--out", "out")
            meeting = json.loads((folder / "out" / SUMMARY_FILE).read_text(encoding="utf-8"))
        starts = np.arange(0, meeting["seconds"], period / SAMPLE_RATE)[:, None, None]
        found = [np.array(talker["turns"]) for talker in meeting["talkers"]]
        der = diarization_error(found, [(starts + turns).reshape(-1, 2) for turns in true])
        counts = {"talkers": len(true), "talkers found": len(found)}
        rows.append({"minutes": minutes, **counts, "der": der, **figures})
    return rows
