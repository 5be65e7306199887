"""The command line. Commands import what they need as they run, so that --help answers at once."""

import logging
import os
import re
import signal
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ...support.errors import InputError, Stopped
from ...support.plugins import VARIABLE, load_plugins, name_plugins, plugin_fault
from . import calibrating, experimenting, fencing, locating, meeting

OUT_OF_MEMORY = "Out of memory. In experiments, lower data.batch_size, data.seconds or data.nodes."
# What torch's allocators, C++, MKL and libsndfile say in a RuntimeError, and what it means.
RUNTIME_CAUSES = {
    "out of memory|can't allocate memory|bad_alloc|enough memory": OUT_OF_MEMORY,
    r"System error\.$": "An audio file could not be read or written; the disk may be full.",
}

app = typer.Typer(
    help="Locate a talker from scattered microphones, and fence speech by zone.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _common_options(
    plugin: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="A Python file that registers your networks, metrics or scenes. "
            f"It may be repeated, and adds to {VARIABLE}.",
        ),
    ] = None,
) -> None:
    name_plugins(plugin or [])


class _Command(TyperCommand):
    """Imports the plug-ins only once its arguments are read, so that its --help need not wait."""

    def invoke(self, ctx: Any) -> Any:
        with redirect_stdout(sys.stderr):  # standard output may be JSON, or audio
            load_plugins()
        return super().invoke(ctx)


for command in (
    experimenting.train,
    experimenting.evaluate,
    experimenting.simulate,
    experimenting.sweep,
    experimenting.ablate,
    experimenting.report,
    locating.locate,
    meeting.meeting,
    calibrating.calibrate,
    fencing.fence,
    fencing.export,
    experimenting.demo,
    experimenting.bench,
    experimenting.reproduce,
):
    app.command(cls=_Command)(command)
app.command(cls=_Command, hidden=True)(experimenting.trial)


def _short_cause(error: Exception) -> str | None:
    """None for a fault of soundfence's own, which deserves its traceback."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return OUT_OF_MEMORY
    if isinstance(error, OSError) and error.strerror is not None:
        file = error.filename2 or error.filename or "A file could not be read or written"
        return f"{file}: {error.strerror}."
    for words, cause in RUNTIME_CAUSES.items():
        if isinstance(error, RuntimeError) and re.search(words, str(error)):
            return cause
    return plugin_fault(error)


def main() -> None:
    log = logging.getLogger("soundfence")
    log.addHandler(logging.StreamHandler())
    # Every rank would say the same.
    log.setLevel(logging.INFO if os.environ.get("LOCAL_RANK", "0") == "0" else logging.ERROR)
    log.propagate = False
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="soundfence")
    except Stopped as stop:
        sys.exit(128 + stop.signal_number)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if cause := _short_cause(error):
            sys.exit(f"Error: {cause}")
        raise
