"""Users' own files, which register networks, metrics and kinds of scene as they are imported.

An environment variable lists them, so that every process that a command starts has them too.
"""

import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .errors import InputError, require

VARIABLE = "SOUNDFENCE_PLUGINS"
HOW_TO_SUPPLY = (
    f"If it is in a file of your own, name that with 'soundfence --plugin FILE ...' or {VARIABLE}."
)


def plugin_files() -> list[Path]:
    names = filter(None, os.environ.get(VARIABLE, "").split(os.pathsep))
    return list(dict.fromkeys(Path(name).expanduser().resolve() for name in names))


def name_plugins(files: Iterable[Path]) -> None:
    """Adds them to the variable. Its paths become absolute, and so outlast a change of folder."""
    names = [str(file.expanduser().resolve()) for file in (*plugin_files(), *files)]
    for name in names:
        require(os.pathsep not in name, f"A plug-in's path cannot hold '{os.pathsep}': {name}")
    if names:
        os.environ[VARIABLE] = os.pathsep.join(dict.fromkeys(names))


def load_plugins() -> None:
    """Imports the files that the variable names. Python sees to it that each runs only once."""
    name_plugins([])
    script = getattr(sys.modules["__main__"], "__file__", None)
    for file in plugin_files():
        if not (script and file == Path(script).resolve()):
            _import(file)


def _import(file: Path) -> None:
    """By its name, from sys.path, which is how a spawned worker finds the classes it is sent."""
    require(file.is_file(), f"There is no plug-in file {file}.")
    importable = file.suffix == ".py" and "." not in file.stem
    require(importable, f"The plug-in {file} must be named NAME.py, with no other dot.")
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # last, so that its neighbours hide no library
    importlib.invalidate_caches()
    found = importlib.util.find_spec(file.stem)
    require(
        found and found.origin and Path(found.origin).resolve() == file,
        f"Rename the plug-in {file}: Python has another module called '{file.stem}'.",
    )
    try:
        importlib.import_module(file.stem)
    except (Exception, SystemExit) as error:
        raise InputError(plugin_fault(error) or f"{file}: {error}") from error


def plugin_fault(error: BaseException) -> str | None:
    """The last line of a plug-in that the error passed through, and its cause. None if none."""
    # As text, because that is all that is left of a loader worker's traceback.
    text, files = "".join(traceback.format_exception(error, chain=False)), plugin_files()
    places = re.findall(r'File "(.+)", line (\d+)', text)
    own = [f"{name}, line {line}" for name, line in places if Path(name).resolve() in files]
    if not own:
        return None
    causes = re.findall(rf"(?m)^[\w.<>]*?({type(error).__name__}\b.*)", text)
    return f"{own[-1]}: {causes[-1].removeprefix('InputError: ')}"


def register(table: dict[str, Any], noun: str, name: object, entry: Any) -> None:
    """Enters a class or function. One that is defined again, as in a notebook, replaces itself."""
    require(
        isinstance(name, str) and re.fullmatch(r"[^\W\d_][\w-]*", name) and name != "default",
        f"A {noun} needs a name of letters, digits, - and _, other than 'default', not {name!r}.",
    )
    holder = _full_name(table.get(str(name), entry))
    require(holder == _full_name(entry), f"The {noun} name '{name}' is taken, by {holder}.")
    table[str(name)] = entry


def _full_name(entry: Any) -> str:
    return f"{entry.__module__}.{entry.__qualname__}"
