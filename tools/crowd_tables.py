"""The tables of the search for several talkers, from what crowds.py has measured."""

from collections.abc import Callable
from typing import Any

from tables import load, markdown

FIGURES = ("precision", "recall", "count_accuracy", "median_m", "inside_radius")


def beside_peel_off(name: str, **headings: str) -> str:
    """A row for each of the shipped model's, labelled by the keys that are given headings."""
    rows = load(name)
    ours, theirs = ([row for row in rows if row["model"] == own] for own in ("default", "peel-off"))
    return markdown([_line(*both, headings) for both in zip(ours, theirs, strict=True)])


def _line(ours: dict[str, Any], theirs: dict[str, Any], headings: dict[str, str]) -> dict[str, Any]:
    return {
        **{heading: ours[key] for key, heading in headings.items()},
        "Scenes": ours["scenes"],
        **{key: ours[key] for key in FIGURES},
        "`peel-off`: precision, recall (%)": ", ".join(
            f"{100 * theirs[key]:.0f}" for key in ("precision", "recall")
        ),
    }


def walking() -> str:
    return markdown(
        [
            {"Speed (m/s)": row["speed"], "Walks": row["walks"]}
            | {key: row[key] for key in ("mae_m", "median_m", "inside_radius")}
            | {"As one track (%)": round(100 * row["one_track"])}
            for row in load("localize-crowd-walking")
        ]
    )


TABLES: dict[str, Callable[[], str]] = {
    "crowd": lambda: beside_peel_off("localize-crowd", talkers="Talkers"),
    "crowd-conditions": lambda: beside_peel_off("localize-crowd-conditions", condition="Condition"),
    "crowd-real": lambda: beside_peel_off(
        "localize-crowd-real", audio="Room", talkers="Talkers", nodes="Nodes"
    ),
    "crowd-walking": walking,
    "crowd-bearings": lambda: markdown(load("localize-crowd-bearings")),
}
