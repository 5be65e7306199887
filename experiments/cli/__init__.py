"""The command line. Commands import what they need as they run, so that --help answers at once."""

import logging
import os
import re
import signal
import sys
import warnings

import typer

from ...support.errors import InputError, Stopped
from . import experimenting, fencing, locating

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

for command in (
    experimenting.train,
    experimenting.evaluate,
    experimenting.simulate,
    experimenting.sweep,
    experimenting.ablate,
    experimenting.report,
    locating.locate,
    fencing.fence,
    fencing.export,
    experimenting.demo,
    experimenting.bench,
    experimenting.reproduce,
):
    app.command()(command)
app.command(hidden=True)(experimenting.trial)


def main() -> None:
    log = logging.getLogger("soundfence")
    log.addHandler(logging.StreamHandler())
    # Every rank would say the same.
    log.setLevel(logging.INFO if os.environ.get("LOCAL_RANK", "0") == "0" else logging.ERROR)
    log.propagate = False
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="soundfence")
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if error.strerror is None:
            raise
        file = error.filename2 or error.filename or "A file could not be read or written"
        sys.exit(f"Error: {file}: {error.strerror}.")
    except MemoryError:
        sys.exit(f"Error: {OUT_OF_MEMORY}")
    except RuntimeError as error:
        for words, cause in RUNTIME_CAUSES.items():
            if re.search(words, str(error)):
                sys.exit(f"Error: {cause}")
        raise
    except Stopped as stop:
        sys.exit(128 + stop.signal_number)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
