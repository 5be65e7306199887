"""What `soundfence locate` reads and writes."""

import dataclasses
import logging
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from ..acoustics import Layout
from ..acoustics.recording import Recording
from ..support.errors import require
from ..support.files import check_picture_name, protect_inputs, write_csv, write_json
from .answers import ANSWER_KEYS, Window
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
    if window is None:
        found, track = localizer.locate_recording(recording, layout), None
    else:
        found, track = localizer.track_recording(recording, layout, window)
    _log_warnings(found.warnings, track or [])
    result = {key: getattr(found, key) for key in ANSWER_KEYS}
    if track is not None:
        result["track"] = [dataclasses.asdict(span) for span in track]
    if out and out.suffix.lower() == ".json":
        write_json(out, result)
    elif out:
        whole = [Window(0, recording.seconds).answered(found)]
        write_csv(out, [_csv_row(span) for span in track or whole])
    if plot:
        from .pictures import answer_plan, save_figure  # matplotlib takes half a second to load

        save_figure(answer_plan(layout, found, track or []), plot)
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


def _csv_row(span: Window) -> dict[str, Any]:
    x, y = span.position or (None, None)
    row = {"start": span.start, "end": span.end, "x": x, "y": y, "radius": span.radius}
    row |= {"azimuth": span.azimuth, "azimuth_error": span.azimuth_error}
    rounded = {key: None if v in (None, math.inf) else v and round(v, 3) for key, v in row.items()}
    return {**rounded, "warnings": " ".join(span.warnings)}
