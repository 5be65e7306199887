"""Tables of positions, as spreadsheets save them."""

import csv
import io
import math
import re
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np

from .errors import InputError, require
from .files import read_text
from .summary_rows import is_summary_label, labelled_extreme, summary_of_the_rest

_UNIT_NAMES = {
    1.0: "m metre metres meter meters",
    0.01: "cm centimetre centimetres centimeter centimeters",
    0.001: "mm millimetre millimetres millimeter millimeters",
    0.3048: "ft foot feet",
    0.0254: "in inch inches",
}
UNITS = {name: metres for metres, names in _UNIT_NAMES.items() for name in names.split()}
_AXIS = re.compile(
    r"(?:mic(?:rophone)?[ _])?(?:pos(?:ition)?[ _]?)?([xyz])"
    r"(?:[ _-]?(?:pos(?:ition)?|coord(?:inate)?)"
    r"|[ _](?:above|from)[ _](?:the[ _])?(?:floor|ground))?"
    rf"(?:[ _/]*[(\[]?(?:in )?({'|'.join(UNITS)})[)\]]?)?"
)
_HEIGHT_WORDS = {"z", "h", "height", "heights", "altitude", "höhe", "hauteur", "altura", "hoogte"}
_OTHER_HEIGHTS = {"room", "ceiling", "source", "talker", "speaker", "error"}


@dataclass(frozen=True)
class Row:
    position: list[float]  # metres: x, y and, where the table has it, z
    fields: dict[str, str]  # the other columns, by lower-case heading


def number(value: object, what: str) -> float:
    """A finite number, with a decimal point or a decimal comma."""
    try:
        result = float(str(value).replace(",", ".").replace("−", "-"))
    except ValueError:
        result = math.nan
    require(math.isfinite(result), f"{what} must be a number, not '{value}'.")
    return result


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell))


def _axis(heading: str) -> re.Match[str] | None:
    """Its groups are the axis and the unit, if the heading gives one."""
    return _AXIS.fullmatch(heading.replace("height", "z"))


def _split(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [(line, cells) for line, cells in rows if any(cells)]


def _uncommented(rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """'#3' beside numbers is a name."""
    return [
        (n, cells)
        for n, cells in rows
        if not cells[0].startswith("#") or re.fullmatch(r"#\d+", cells[0])
    ]


def _find_table(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The headings and the numbered rows under them. Titles above the table are passed over."""
    text = read_text(path)
    try:
        splits = [_split(text, delimiter) for delimiter in ";\t, "]
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}.") from None
    for rows in splits:
        for place, (_, cells) in enumerate(rows):
            headings = [cell.casefold().lstrip("# ") for cell in cells]
            if {"x", "y"} <= {axis[1] for axis in map(_axis, headings) if axis}:
                below = _uncommented(rows[place + 1 :])
                units = [cell.strip("()[]") for cell in below[0][1]] if below else []
                if sum(unit in UNITS for unit in units) >= 2:
                    pairs = zip_longest(headings, units[: len(headings)])
                    return [f"{h} {unit}" if unit in UNITS else h for h, unit in pairs], below[1:]
                # NumPy writes "# x y z", whose "#" heads no column.
                spaced = (
                    rows is splits[-1]
                    and cells[0] == "#"
                    and below
                    and len(below[0][1]) < len(cells)
                )
                return headings[bool(spaced) :], below
    for rows in map(_uncommented, splits):
        for place, (_, cells) in enumerate(rows):
            names = [] if _is_number(cells[0]) else ["name"]
            values = [cell for cell in cells[len(names) :] if cell]
            if len(values) in (2, 3) and all(map(_is_number, values)):
                # Headings that we cannot read may put the columns in any order.
                if place == 0 or sum(map(bool, rows[place - 1][1])) < len(values):
                    return [*names, *"xyz"[: len(values)]], rows[place:]
                break
    raise InputError(f"{path} needs a heading row with the columns x, y and, optionally, z.")


def _not_a_position(path: Path, line: int, label: str) -> InputError:
    return InputError(f"{path}, line {line} is a '{label}' row, not a position; delete that row.")


def _refuse_labelled_summary(path: Path, rows: list[tuple[int, list[str]]]) -> None:
    for line, cells in rows:
        texts = (place for place, cell in enumerate(cells) if cell and not _is_number(cell))
        if (place := next(texts, None)) is None or not is_summary_label(cells[place]):
            continue
        # In a later column whose values repeat, "average" is a remark.
        column = [cell for _, row in rows for cell in row[place : place + 1] if cell]
        is_remark = place > 0 and all(cells[:place]) and len(set(column)) < len(column)
        if not is_remark:
            raise _not_a_position(path, line, cells[place])


def _axis_columns(
    path: Path, headings: list[str], rows: list[tuple[int, list[str]]]
) -> list[tuple[re.Match[str], int]]:
    """x, y and, if its column is not empty, z, each with its place."""
    filled = {place for _, cells in rows for place, cell in enumerate(cells) if cell}
    axes = [(axis, place) for place, axis in enumerate(map(_axis, headings)) if axis]
    axes.sort(key=lambda item: item[0][1])
    require(len({axis[1] for axis, _ in axes}) == len(axes), f"{path} has an axis twice.")
    if len(axes) == 3 and axes[2][1] not in filled:
        del axes[2]
    for place, heading in enumerate(headings):
        words = set(re.findall(r"[^\W_]+", heading))
        is_height = place in filled and words & _HEIGHT_WORDS and not words & _OTHER_HEIGHTS
        require(
            len(axes) == 3 or not is_height,
            f"{path} has a column '{heading}' that may hold heights; head it 'z', with a unit of "
            "m, cm, mm, ft or in, or else delete it.",
        )
    bare = [headings[place] for axis, place in axes if not axis[2]]
    other = [headings[place] for axis, place in axes if UNITS[axis[2] or "m"] != 1]
    if bare and other:
        raise InputError(
            f"{path} gives a unit in '{other[0]}' but none in '{bare[0]}'; give every axis its "
            f"unit, as in '{bare[0]} (m)'."
        )
    return axes


def read_positions(path: Path) -> list[Row]:
    headings, rows = _find_table(path)
    axes = _axis_columns(path, headings, rows)
    _refuse_labelled_summary(path, rows)
    table = []
    for line, cells in rows:
        where = f"{path}, line {line}"
        require(
            not any(cells[len(headings) :]),
            f"{where} has more cells than the table has columns; "
            "decimal commas need semicolons between the cells.",
        )
        cells = cells + [""] * len(headings)
        position = [
            number(cells[place], f"{where}: {axis[1]}") * UNITS[axis[2] or "m"]
            for axis, place in axes
        ]
        fields = {h: cell for h, cell in zip(headings, cells, strict=False) if not _axis(h)}
        table.append(Row(position, fields))
    require(table, f"{path} has no rows under its headings.")
    positions = np.array([row.position for row in table])
    if extreme := labelled_extreme(positions, [cells for _, cells in rows]):
        place, label = extreme
        raise _not_a_position(path, rows[place][0], label)
    named = [any(row.fields.values()) for row in table]
    if kind := summary_of_the_rest(positions, named):
        raise InputError(
            f"{path}, line {rows[-1][0]} is the {kind} of the rows above it; delete that row, "
            "or give it a name if it is a real position."
        )
    return table
