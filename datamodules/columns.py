"""The columns that tables of recordings and of measured responses share."""

from pathlib import Path

from ..support.errors import require, unknown
from ..support.tables import Row
from .corpus import SPLITS

RECORDING_HEADINGS = ("recording", "file", "path", "audio")
SPLIT_NAMES = {"train": "train", "valid": "valid", "val": "valid", "dev": "valid", "test": "test"}


def recording_name(row: Row, table: Path) -> str:
    name = next((row.fields[key] for key in RECORDING_HEADINGS if row.fields.get(key)), "")
    require(name, f"Every row of {table} needs a 'recording' or 'file'.")
    return name


def split_of(row: Row) -> str | None:
    split = row.fields.get("split", "").casefold()
    if split and split not in SPLIT_NAMES:
        raise unknown("split", split, SPLITS)
    return SPLIT_NAMES.get(split)
