"""The errors that the command line reports without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user can mend. The command line prints the message alone."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest known one."""
    known = list(known)
    nearest = difflib.get_close_matches(str(name), known, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(known)}."
    return InputError(f"Unknown {kind} '{name}'; {hint}")


def check_version(source: object, found: int, supported: int) -> None:
    require(
        found <= supported,
        f"{source} was written by a newer soundfence (format {found}; this one reads up to "
        f"{supported}), so upgrade soundfence to open it.",
    )


class Stopped(Exception):
    """Long work was asked to stop, and has saved itself."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number
