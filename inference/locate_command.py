"""What `soundfence locate` reads and writes."""

import logging
import math
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..acoustics import Layout
from ..acoustics.recording import Recording
from ..processing.bearing import is_compact
from ..support.errors import require
from ..support.files import check_picture_name, protect_inputs, write_csv, write_json
from .answers import ANSWER_KEYS, HeatmapSum, Talker, Window
from .directions import separating_zones
from .localizer import Localizer

log = logging.getLogger(__name__)


def locate_file(
    path: Path,
    layout: Layout,
    model: str,
    window: float | None,
    plot: Path | None,
    out: Path | None,
) -> dict[str, Any]:
    check_picture_name(plot)
    require(not out or out.suffix.lower() in (".csv", ".json"), "--out must end in .csv or .json.")
    recording, localizer = Recording.open(path, layout), Localizer.load(model)
    protect_inputs([plot, out], [*recording.files, *layout.files])
    track: list[Window] = []
    if window is None:
        everyone = localizer.locate_all_recording(recording, layout)
        talkers = [Talker.of(number, one) for number, one in enumerate(everyone, 1)]
        heatmaps = HeatmapSum()
        for one in everyone:
            heatmaps.add(one)
        found = heatmaps.under(everyone[0])
    else:
        found, track, talkers = localizer.track_recording(recording, layout, window)
    _log_warnings(found.warnings, track)
    result = {key: getattr(found, key) for key in ANSWER_KEYS}
    result["talkers"] = [asdict(talker) for talker in talkers]
    if len(talkers) > 1 and is_compact(layout):
        result["zones"] = separating_zones(talkers, layout)
    if track:
        result["track"] = [asdict(span) for span in track]
    if out and out.suffix.lower() == ".json":
        write_json(out, result)
    elif out:
        whole = Window(0, recording.seconds, talkers=tuple(talkers)).answered(found)
        write_csv(out, [_csv_row(span, talkers) for span in track or [whole]])
    if plot:
        from .pictures import answer_plan, save_figure  # matplotlib takes half a second to load

        save_figure(answer_plan(layout, found, talkers, track), plot)
    return result


def _log_warnings(overall: tuple[str, ...], track: list[Window]) -> None:
    """Each once, with where it applies if that is not to the answer as a whole."""
    starts = defaultdict(list)
    for span in track:
        for warning in span.warnings:
            starts[warning].append(span.start)
    for warning in overall:
        log.warning(warning)
    for warning, (first, *later) in starts.items():
        if warning not in overall:
            more = f" and {len(later)} more" if later else ""
            log.warning("In the window at %g s%s: %s", first, more, warning)


def _csv_row(span: Window, everyone: list[Talker]) -> dict[str, Any]:
    """The main answer and then, if there are several talkers, columns for each."""
    x, y = span.position or (None, None)
    row = {"start": span.start, "end": span.end, "x": x, "y": y, "radius": span.radius}
    row |= {"azimuth": span.azimuth, "azimuth_error": span.azimuth_error}
    of_talkers: dict[str, float | None] = {}
    present = {talker.name: talker for talker in span.talkers}
    for name in [talker.name for talker in everyone if len(everyone) > 1]:
        talker = present.get(name)
        x, y = (talker and talker.position) or (None, None)
        azimuth = talker.azimuth if talker else None
        of_talkers |= {f"{name}_x": x, f"{name}_y": y, f"{name}_azimuth": azimuth}
    return {**_rounded(row), "warnings": " ".join(span.warnings), **_rounded(of_talkers)}


def _rounded(row: dict[str, Any]) -> dict[str, Any]:
    return {key: None if v in (None, math.inf) else v and round(v, 3) for key, v in row.items()}
