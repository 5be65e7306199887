"""Results as tables for the terminal."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..support.files import columns_of

# heading, scale, decimals
METRICS = {
    "mae_m": ("MAE (m)", 1, 3),
    "accuracy": ("ACC (%)", 100, 1),
    "precision": ("Precision (%)", 100, 1),
    "recall": ("Recall (%)", 100, 1),
    "count_accuracy": ("Count right (%)", 100, 1),
    "count_right": ("Count right (%)", 100, 1),
    "der": ("DER (%)", 100, 1),
    "sdr_db": ("SDR (dB)", 1, 2),
    "median_m": ("Median (m)", 1, 3),
    "within_30cm": ("≤ 0.3 m (%)", 100, 1),
    "snapped_mae_m": ("Snapped MAE (m)", 1, 3),
    "inside_radius": ("In radius (%)", 100, 1),
    "segsnr_db": ("SegSNR (dB)", 1, 2),
    "attenuation_db": ("Attenuation (dB)", 1, 2),
    "pesq_raw": ("PESQ raw", 1, 2),
    "pesq_nb": ("PESQ nb", 1, 2),
    "pesq_wb": ("PESQ wb", 1, 2),
    "si_sdr_db": ("SI-SDR (dB)", 1, 2),
    "stoi": ("STOI", 1, 3),
    "lone_inside_db": ("Lone talker inside (dB)", 1, 1),
    "lone_outside_db": ("Lone talker outside (dB)", 1, 1),
}


def added_figures(summary: Collection[str]) -> list[str]:
    """Users' own metrics. They are known by their intervals, so that no plug-in is needed here."""
    return [key for key in summary if f"{key}_ci" in summary and key not in METRICS]


def figure_names(summary: Collection[str]) -> list[str]:
    return [key for key in METRICS if key in summary] + added_figures(summary)


def heading(key: str) -> str:
    return METRICS[key][0] if key in METRICS else key


def cell(key: str, value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    if key in METRICS:
        return f"{value * METRICS[key][1]:.{METRICS[key][2]}f}"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def print_table(rows: Sequence[dict[str, Any]], columns: Sequence[str] = ()) -> None:
    columns = columns or columns_of(rows)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for key in columns:
        table.add_column(
            Text(heading(key)), justify="right" if key in METRICS else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(cell(key, row.get(key))) for key in columns))
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(table)


def print_results(rows: Sequence[dict[str, Any]], labels: Sequence[str], speech: str) -> None:
    print_table(rows, [*labels, "scenes", *figure_names(rows[0])])
    told = {row["model"]: row.get("about", row).get("told") for row in rows}
    for model, what in told.items():
        if what:
            print(f"{model} was told: {what}.")
    for sentence in dict.fromkeys(row.get("about", row).get("scored") for row in rows):
        if sentence:
            print(sentence)
    for row in rows:
        unscored = {key[:-9]: n for key, n in row.items() if key.endswith("_unscored") and n}
        for key, count in unscored.items():
            share = f"{count} of {row['double_talk_clips']}"
            print(f"{row['model']}: {share} clips have no {heading(key)}.")
    if speech == "synthetic":
        print("The speech is synthetic; set data.speech=FOLDER for real voices.")
