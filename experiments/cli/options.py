"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

MODELS = "default, a name that needs no training, a run folder or a model file."
ConfigName = Annotated[
    str, Argument(metavar="CONFIG", help="Such as localize/paper or fence/poster, or a YAML file.")
]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Changes to the config.")
]
ModelArgument = Annotated[str, Argument(metavar="MODEL", help=MODELS)]
ModelOption = Annotated[str, Option(help=MODELS)]
RecordingPath = Annotated[
    Path, Argument(help="A multichannel file, or a folder with a file per microphone or recorder.")
]
LayoutFile = Annotated[Path, Option(help="The YAML file with the microphones' positions.")]
Out = Annotated[Path | None, Option(help="A new or empty folder. Default: one under runs/.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
