"""`soundfence meeting` beside its peers, and against the length of the recording."""

from functools import partial
from typing import Any

import torch

from ...inference.model_files import load_model
from ...lightning_modules import MeetingModule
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


def bench_meeting_length() -> list[dict[str, Any]]:
    """the whole command, on a meeting of 8 channels that is repeated."""
    rows = []
    for minutes in MINUTES:
        with _recording("meeting/room", 60 * minutes) as (folder, arguments):
            figures = _time_and_peak(folder, "meeting", *arguments, "--out", "out")
            talkers = len(list(folder.glob("out/talker*.wav")))
        rows.append({"minutes": minutes, "talkers found": talkers, **figures})
    return rows
