"""The tables of docs/meetings.md, from what measure.py and phones.py have measured."""

from collections.abc import Callable

from tables import load, markdown

FIGURES = ["count_right", "der", "sdr_db"]


def rooms() -> str:
    ours, nearest = load("meeting-room")
    plain = "Nearest microphone's SDR (dB)"
    rows = [ours | {"Meetings": "`meeting/room`", plain: nearest["sdr_db"]}]
    rows += [row | {"Meetings": f"EPFL: {row['Microphones']}"} for row in load("meeting-epfl")]
    return markdown(rows, ["Meetings", "scenes", *FIGURES, plain, "median_m"])


def phones() -> str:
    in_step = "SDR, but for a constant delay (dB)"
    rows = [
        row | {"scenes": row["count"], in_step: row["sdr_in_step_db"]}
        for row in load("phones-tracks")
    ]
    return markdown(rows, ["recorders", "scenes", *FIGURES, in_step])


TABLES: dict[str, Callable[[], str]] = {
    "meeting-rooms": rooms,
    "meeting-phones": phones,
    "meeting-real": lambda: markdown(load("meeting-real")),
    "meeting-words": lambda: markdown(load("meeting-words")),
    "meeting-baselines": lambda: markdown(load("meeting-baselines")),
    "meeting-length": lambda: markdown(load("meeting-length")),
}
