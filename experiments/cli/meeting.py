"""`soundfence meeting`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ...acoustics import Layout
from ...support.files import to_json
from .options import Json, RecordingPath


def meeting(
    recording: RecordingPath,
    out: Annotated[
        Path,
        Option(help="The folder for talker1.wav, ..., turns.rttm, meeting.json and meeting.html."),
    ],
    layout: Annotated[
        Path | None, Option(help="The microphones' positions. Without it, there are no positions.")
    ] = None,
    talkers: Annotated[int | None, Option(help="How many people speak. Default: found.")] = None,
    json: Json = False,
) -> None:
    """Find who spoke where and when, and write a clean track for each person."""
    room = Layout.from_file(layout) if layout else None
    from ...inference.meeting_command import PAGE_FILE, meeting_file, summarize
    from ...inference.meeting_page import describe_place

    found = meeting_file(recording, room, out, talkers)
    if json:
        print(to_json(summarize(found)))
        return
    for talker in found.talkers:
        turns = f"{len(talker.turns)} turn{'s' * (len(talker.turns) != 1)}"
        print(
            f"{talker.name}: {talker.seconds:.1f} s in {turns}; {describe_place(talker)}".rstrip(
                "; "
            )
        )
    print(f"{found.unassigned_seconds:.1f} s of sound went to no track.")
    print(f"Open {out / PAGE_FILE} to look and listen.")
