"""`soundfence calibrate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ...acoustics import Layout
from ...support.files import to_json
from .options import Json, RecordingPath

WALK = "walk round the room talking for half a minute while the recorders run"
WELL_PINNED = 0.2  # metres of a talker's error


def calibrate(
    recording: RecordingPath,
    out: Annotated[Path, Option(help="The folder for aligned.wav, layout.yaml and a picture.")],
    layout: Annotated[
        Path | None, Option(help="Roughly where the microphones lay, to be made better.")
    ] = None,
    json: Json = False,
) -> None:
    """Line up separate recorders, and find where they lay."""
    room = Layout.from_file(layout) if layout else None
    from ...inference.calibrate_command import calibrate_file

    result = calibrate_file(recording, room, out)
    if json:
        print(to_json(result))
        return
    width = max(len(recorder["name"]) for recorder in result["recorders"])
    for place, recorder in enumerate(result["recorders"]):
        first = not any(other["channels"] for other in result["recorders"][:place])
        print(f"{recorder['name']:{width}}  {_describe(recorder, first)}")
    if room:
        print(_positions(result))
    print(f"Wrote aligned.wav{', layout.yaml and positions.png' * bool(room)} in {out}.")


def _describe(recorder: dict[str, Any], first: bool) -> str:
    if not recorder["channels"]:
        return "left out"
    offset, jumps = recorder["offset_s"], len(recorder["jumps"])
    clock = (
        f"started {abs(offset):.3f} s {'earlier' if offset > 0 else 'later'}, "
        f"drift {recorder['drift_ppm']:+.1f} ± {recorder['drift_error_ppm']:.1f} ppm"
    )
    closed = f", {jumps} jump{'s' * (jumps > 1)} closed" * bool(jumps)
    return f"{'sets the clock' if first else clock}, ends at {recorder['end_s']:.1f} s{closed}"


def _positions(result: dict[str, Any]) -> str:
    if result["position_error"] is None:
        apart = ", and the layout unsynchronized" * (not result["synchronized"])
        return (
            f"The sound does not tell the positions, so they stay as stated{apart}. "
            f"Next time, {WALK}."
        )
    x, y, z = result["position_error"]
    advice = f" To do better, {WALK}." * (result["talker_error"] > WELL_PINNED)
    return (
        f"The microphones are known to ±{max(x, y):.2f} m, and their heights to ±{z:.2f} m, "
        f"counting their offsets' error. That places a talker to about "
        f"{result['talker_error']:.2f} m.{advice}"
    )
