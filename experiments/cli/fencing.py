"""`soundfence fence` and `soundfence export`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...acoustics import Layout
from ...support.errors import require
from ...support.files import protect_inputs
from .options import LayoutFile, ModelArgument, ModelOption


def fence(
    recording: Annotated[
        Path, Argument(help="A file, a folder, or - for raw 16 kHz S16_LE on standard input.")
    ],
    layout: LayoutFile,
    out: Annotated[Path | None, Option(help="The folder for <zone>.wav and activity.png.")] = None,
    model: ModelOption = "default",
    zone: Annotated[
        str | None, Option(help="With -: the zone to write to standard output.")
    ] = None,
    channels: Annotated[
        int | None,
        Option(
            min=1,
            max=1024,
            help="With -: how many channels come in. Default: the highest that the layout uses.",
        ),
    ] = None,
    picture: Annotated[bool, Option(help="Draw who was active when.")] = True,
) -> None:
    """Keep the speech from each zone, and block the rest."""
    live = str(recording) == "-"
    require(
        live or (out and not zone and not channels),
        "Give --out DIR for a file; --zone and --channels are for standard input.",
    )
    require(
        not live or str(out or "-") == "-", "Live audio goes to standard output; leave out --out."
    )
    array = Layout.from_file(layout)
    from ...inference import Fence
    from ...inference.fence_command import fence_file, fence_pipe

    loaded = Fence.load(model, array)
    if live:
        fence_pipe(loaded, zone, sys.stdin.buffer, sys.stdout.buffer, channels)
    elif out:
        print(*fence_file(recording, loaded, out, picture), sep="\n")


def export(
    model: ModelArgument,
    layout: LayoutFile,
    out: Annotated[Path, Option(help="The ONNX file to write.")],
    int8: Annotated[bool, Option("--int8", help="Store the network's weights in 8 bits.")] = False,
) -> None:
    """Write a streaming fence for one layout as an ONNX graph."""
    array = Layout.from_file(layout)
    from ...inference import Fence
    from ...inference.export import export_onnx

    loaded = Fence.load(model, array)
    protect_inputs([out], [*array.files, loaded.model.file])
    export_onnx(loaded, out, int8)
    print(out)
