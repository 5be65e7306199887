"""Rewrites the tables in the README and docs/ from results/.

A table stands between `<!-- table: NAME -->` and `<!-- end -->`.
"""

import json
import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from soundfence.experiments.papers.published import POSTER, beside_table_iii, e2esl_curve
from soundfence.experiments.printing import METRICS, cell, heading
from soundfence.support.files import columns_of

ROOT = Path(__file__).parents[1]
Rows = list[dict[str, Any]]
FENCE = ["segsnr_db", "attenuation_db", "pesq_raw", "pesq_nb", "pesq_wb", "si_sdr_db", "stoi"]
LOCALIZE = ["mae_m", "median_m", "accuracy", "within_30cm", "snapped_mae_m", "inside_radius"]


def load(*names: str) -> Any:
    files = [json.loads((ROOT / "results" / f"{name}.json").read_text()) for name in names]
    return files[0] if len(files) == 1 else [row for rows in files for row in rows]


def shown(key: str, value: Any) -> str:
    large = key not in METRICS and isinstance(value, int | float) and abs(value) >= 1000
    return (
        f"{value:,.0f}"
        if large
        else f"{value:.3g}"
        if isinstance(value, float) and key not in METRICS
        else cell(key, value)
    )


def markdown(rows: Rows, keys: list[str] | None = None) -> str:
    keys = keys or columns_of(rows)
    lines = [[heading(key) for key in keys], ["---"] * len(keys)]
    lines += [[shown(key, row.get(key)) for key in keys] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def model(row: dict[str, Any]) -> str:
    name = row["about"]["model"] if "about" in row else row["model"]
    suffix = {
        "default": " (shipped)",
        "runs/e2esl": " (CPU-trained)",
        "runs/conv-tasnet": " (small)",
        "runs/own": " (fine-tuned)",
    }
    hard = ", hard masks" * ("masks=hard" in row.get("settings", ""))
    return f"`{name.replace('default', 'pair-map')}`{suffix.get(row['model'], '')}{hard}"


def budget(row: dict[str, Any]) -> str:
    about = row["about"]
    if not about["training"]:
        return "none"
    return "{:,} parameters, {scenes:,} scenes, {cpu_minutes:.0f} CPU min".format(
        about["parameters"], **about["training"]
    )


def localizer_rows() -> Rows:
    names = ("default", "paper", "e2esl", "sparse", "unsynced", "furnished", "arrays")
    rows = load(*(f"localize-{name}" for name in names))
    return [
        row | {"Protocol": f"`{row['config']}`", "Nodes": row["nodes"], "Model": model(row)}
        for row in rows
        if row["nodes"] != 25  # measured for Table III alone
    ]


def table_iii() -> str:
    return markdown(
        [
            {"Nodes": result["nodes"]}
            | {
                row["room"].replace("x", " × "): "{mae_m:.3f} ({published_mae_m:.3f})".format(**row)
                for row in beside_table_iii(result)
            }
            for result in load("localize-e2esl")[::-1]
            if e2esl_curve("all").get(result["nodes"])
        ]
    )


def localizers_headline() -> str:
    table: dict[tuple[str, Any], dict[str, Any]] = {}
    for row in localizer_rows():
        line = table.setdefault(
            (row["config"], row["nodes"]), {key: row[key] for key in ("Protocol", "Nodes")}
        )
        if row["model"] in ("default", "srp-phat", "runs/e2esl"):
            line[row["Model"]] = f"{row['mae_m']:.3f} ± {row['mae_m_ci']:.3f}"
        if row["config"] == "localize/paper":
            line["E2ESL, published"] = cell("mae_m", e2esl_curve("all").get(row["nodes"]))
    keys = [
        "Protocol",
        "Nodes",
        "`pair-map` (shipped)",
        "`srp-phat`",
        "`e2esl` (CPU-trained)",
        "E2ESL, published",
    ]
    return markdown(list(table.values()), keys)


def localizers_told() -> str:
    rows = {
        row["Model"]: {"Told": row["about"]["told"], "Training": budget(row)}
        for row in localizer_rows()
    }
    return markdown([{"Model": name, **row} for name, row in rows.items()])


def fence_rows(*names: str) -> Rows:
    return [row | {"Model": model(row), "Training": budget(row)} for row in load(*names)]


def fences(chosen: tuple[str, ...] = ()) -> str:
    rows = [
        row
        for row in fence_rows("fence-baselines", "fence-default")
        if not chosen or (row["model"] in chosen and not row["settings"])
    ]
    rows += [
        {"Model": f"{name}, published (not like for like)", **row} for name, row in POSTER.items()
    ]
    return markdown(
        rows, ["Model", *FENCE[:3], "si_sdr_db"] if chosen else ["Model", *FENCE, "Training"]
    )


def arrays() -> str:
    rows = [
        row | {"Array": re.findall(r"array=(\w+)", row["settings"])[0], "Microphones": row["nodes"]}
        for row in load("fence-arrays")
    ]
    return markdown(rows, ["Array", "Microphones", *FENCE])


def beside_srp_phat(*names: str, brief: bool = False) -> str:
    rows = load(*names)
    lines = [
        {
            "Audio": ours["audio"],
            "Nodes": ours["nodes"],
            "Clips": ours["scenes"],
            "`pair-map` (shipped)": cell("mae_m", ours["mae_m"]),
            "`srp-phat`": cell("mae_m", theirs["mae_m"]),
            "`tdoa`": cell("mae_m", tdoa["mae_m"]),
            "Median radius (m)": ours["radius_m"],
            "inside_radius": ours["inside_radius"],
            "Over 0.2 m outside it, unwarned (%)": round(100 * ours["wrong_unwarned"], 1),
            "Right, but warned (%)": round(100 * ours["right_warned"], 1),
        }
        for ours, theirs, tdoa in zip(rows[::3], rows[1::3], rows[2::3], strict=True)
    ]
    return markdown(lines, columns_of(lines)[:6] if brief else None)


def mismatches() -> str:
    shares = {
        "warned": "Warned (%)",
        "order": "Names the order (%)",
        "synchronized": "Names the clocks (%)",
        "wrong_unwarned": "Over 0.2 m outside it, unwarned (%)",
    }
    rows = [
        {
            "Fault": row["fault"],
            "median_m": row["median_m"],
            "Median radius (m)": row["radius_m"],
            "inside_radius": row["inside_radius"],
        }
        | {title: round(100 * row[key]) for key, title in shares.items()}
        for row in load("localize-mismatch")
    ]
    return markdown(rows)


TABLES: dict[str, Callable[[], str]] = {
    "localizers-headline": localizers_headline,
    "localizers": lambda: markdown(
        [row for row in localizer_rows() if row["model"] != "room-centre" or row["nodes"] == 30],
        ["Protocol", "Nodes", "Model", *LOCALIZE],
    ),
    "table-iii": table_iii,
    "localizers-told": localizers_told,
    "localizers-real": lambda: beside_srp_phat("localize-real", brief=True),
    "localizers-outside": lambda: beside_srp_phat(
        "localize-real", "localize-pyroomacoustics", "localize-furnished-locate"
    ),
    "rooms": lambda: markdown(load("simulator-real")),
    "bearings": lambda: markdown(load("localize-bearings")),
    "mismatches": mismatches,
    "fences": fences,
    "fences-headline": lambda: fences(("mixture", "runs/conv-tasnet", "runs/ddess", "default")),
    "fence-hard": lambda: markdown(fence_rows("fence-hard"), ["Model", *FENCE, "Training"]),
    "fence-own": lambda: markdown(fence_rows("fence-own"), ["Model", *FENCE, "Training"]),
    "fence-arrays": arrays,
    "fence-lone": lambda: markdown(load("fence-lone")),
    "localizers-exact": lambda: markdown(
        [row | {"Model": model(row)} for row in load("localize-exact")],
        ["nodes", "Model", "mae_m", "median_m"],
    ),
    "fence-real-mixtures": lambda: markdown(load("fence-real-mixtures")),
    "fence-real": lambda: markdown(load("fence-real")),
}


def table(name: str) -> str:
    return (
        markdown(load("bench")[name.removeprefix("bench-")])
        if name.startswith("bench-")
        else _all_tables()[name]()
    )


def _all_tables() -> dict[str, Callable[[], str]]:
    """The files beside this one that end in _tables.py add their own."""
    files = sorted(Path(__file__).parent.glob("*_tables.py"))
    return TABLES | {k: v for file in files for k, v in import_module(file.stem).TABLES.items()}


def with_tables(text: str) -> str:
    pattern = r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)"
    return re.sub(
        pattern, lambda found: f"{found[1]}{table(found[2])}\n{found[3]}", text, flags=re.DOTALL
    )


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


if __name__ == "__main__":
    for page in pages():
        page.write_text(with_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
