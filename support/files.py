"""Reading the text files that people write, and writing outputs whole or not at all."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from .errors import InputError, require

MAX_YAML_BYTES = 1_000_000
MAX_YAML_VALUES = 20_000


def read_text(path: Path) -> str:
    require(path.is_file(), f"There is no file {path}.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8.") from None


class _Loader(yaml.SafeLoader):
    """Keeps keys as they were typed, and refuses a key that is given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


# YAML 1.1 takes 1e-3 for text, 045 for octal and 10:00 for base 60. People mean none of these.
_Loader.yaml_implicit_resolvers = {
    first: [(tag, rule) for tag, rule in rules if not tag.endswith((":int", ":float", "stamp"))]
    for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver("!whole", re.compile(r"[-+]?\d+$"), None)
_Loader.add_implicit_resolver("!real", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"), None)
_Loader.add_constructor("!whole", lambda _, node: int(node.value))
_Loader.add_constructor("!real", lambda _, node: float(node.value))


def parse_yaml(text: str, source: object) -> Any:
    try:
        content = yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", "it cannot be parsed")
        raise InputError(f"{source}{line} is not valid YAML: {problem}.") from None
    # Aliases can make a small file stand for a huge tree.
    values = [content]
    for value in values:
        if isinstance(value, dict | list):
            values.extend(value.values() if isinstance(value, dict) else value)
        require(len(values) <= MAX_YAML_VALUES, f"{source} has over {MAX_YAML_VALUES:,} values.")
    return content


def read_yaml(path: Path) -> dict[str, Any]:
    too_large = path.is_file() and path.stat().st_size > MAX_YAML_BYTES
    require(not too_large, f"{path} is over the limit of 1 MB for a YAML file.")
    # Text pasted from a page or a chat has no-break spaces, which YAML takes for letters.
    spaces = r"(?m)(?:^|(?<=[:,-]))[ \xa0]+"
    text = re.sub(spaces, lambda run: " " * len(run[0]), read_text(path))
    content = parse_yaml(text, path)
    require(isinstance(content, dict), f"{path} must hold 'key: value' lines.")
    return content


def beside(file: Path, name: object) -> Path:
    """A path named inside a file starts at that file."""
    return file.parent / Path(str(name).replace("\\", "/")).expanduser()


def natural_key(name: object) -> list[Any]:
    """Sorts 2 before 10."""
    parts = re.split(r"(\d+)", str(name).casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial{os.getpid()}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def protect_inputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    sources = [path for path in inputs if path and path.exists()]
    for output in outputs:
        clash = output and output.exists() and any(output.samefile(path) for path in sources)
        require(not clash, f"{output} is an input; choose another place for the output.")


def check_picture_name(path: Path | None) -> None:
    known = not path or path.suffix.lower() in (".png", ".pdf", ".svg", ".jpg", ".jpeg")
    require(known, f"A picture's name must end in .png, .pdf, .svg or .jpg, not '{path}'.")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def to_json(content: Any, indent: int | None = None) -> str:
    """Strict JSON: NaN and infinity become null."""
    plain = json.loads(json.dumps(content), parse_constant=lambda _: None)
    return json.dumps(plain, indent=indent)


def write_json(path: Path, content: Any) -> None:
    write_text(path, to_json(content, indent=1) + "\n")


def write_yaml(path: Path, content: Any, comment: str = "") -> None:
    text = yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True)
    write_text(path, f"# {comment}\n{text}" if comment else text)


def spreadsheet_cell(value: Any) -> Any:
    """Keeps a spreadsheet from running text as a formula, and leaves missing numbers empty."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value
    return None if isinstance(value, float) and math.isnan(value) else value


def columns_of(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """Every row's keys, in the order in which they first appear."""
    return list(dict.fromkeys(column for row in rows for column in row))


def csv_text(rows: Sequence[Mapping[str, Any]]) -> str:
    columns = columns_of(rows)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(spreadsheet_cell, columns))
    writer.writerows([spreadsheet_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    write_text(path, csv_text(rows))
