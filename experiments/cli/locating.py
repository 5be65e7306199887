"""`soundfence locate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ...acoustics import Layout
from ...support.files import to_json
from ...support.imports import lasting_imports
from .options import Json, LayoutFile, ModelOption, RecordingPath


def locate(
    recording: RecordingPath,
    layout: LayoutFile,
    model: ModelOption = "default",
    window: Annotated[
        float | None, Option(help="Follow the talkers, every this many seconds.")
    ] = None,
    plot: Annotated[Path | None, Option(help="Draw the floor plan.")] = None,
    out: Annotated[Path | None, Option(help="Write the answer or track as .csv or .json.")] = None,
    json: Json = False,
) -> None:
    """Find the talkers in a recording."""
    room = Layout.from_file(layout)
    with lasting_imports():
        from ...inference.locate_command import locate_file

    result = locate_file(recording, room, model, window, plot, out)
    if json:
        print(to_json(result))
        return
    several = len(result["talkers"]) > 1
    for span in result.get("track", []):
        named = [f"{talker['name']}: {_describe(talker)}" for talker in span["talkers"]]
        words = " | ".join(named) if several and named else _describe(span)
        print(f"{span['start']:7.2f} to {span['end']:.2f} s: {words}")
    if "track" not in result:
        print(_describe(result))
    if several:
        print(f"\n{len(result['talkers'])} talkers:")
        for talker in result["talkers"]:
            print(f"  {talker['name']}: {_describe(talker)}")
    if result.get("zones"):
        print("\n# For the layout, in place of its zones, so that `fence` separates them:\nzones:")
        for name, zone in result["zones"].items():
            print(f"  {name}: {{azimuth: {zone['azimuth']}}}")


def _describe(answer: dict[str, Any]) -> str:
    if answer["azimuth"] is None:
        return "unknown" if answer["warnings"] else "silence"
    if answer["position"] is None:
        sides = [side for key in ("azimuth", "mirror_azimuth") if (side := answer[key]) is not None]
        direction = " or ".join(f"{round(side) % 360}°" for side in sides)
        mirrored = " (a line hears both alike)" * (len(sides) > 1)
        error = answer["azimuth_error"]
        within = f", within {error:.0f}° (90 %)" if error >= 0 else ""
        return f"direction {direction}{mirrored}{within}; the distance is unknown"
    within = f", within {answer['radius']:.2f} m (90 %)" if answer["radius"] >= 0 else ""
    return "x = {:.2f} m, y = {:.2f} m".format(*answer["position"]) + within
