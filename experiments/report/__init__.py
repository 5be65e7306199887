"""`soundfence report`: runs, sweeps and ablations as one HTML page that needs no network."""

from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment
from plotly.offline import get_plotlyjs

from ...support.errors import require
from ...support.files import write_text
from ..training.runs import Run
from .sections import Section, ablation_section, runs_section, sweep_section

TEMPLATE = Path(__file__).parent / "page.html"
TITLE = b"<title>soundfence dashboard</title>"
MAX_DEPTH = 3


def _find_runs(folder: Path, depth: int = 0) -> list[Run]:
    if (folder / "run.json").is_file():
        return [Run.open(folder)]
    inside = sorted(path for path in folder.iterdir() if path.is_dir()) if depth < MAX_DEPTH else []
    return [run for path in inside for run in _find_runs(path, depth + 1)]


def write_report(folders: Sequence[Path], out: Path) -> None:
    require(out.suffix.lower() in (".html", ".htm"), f"--out must end in .html, not '{out}'.")
    ours = not out.exists() or (out.is_file() and TITLE in out.read_bytes())
    require(ours, f"{out} exists and is not a dashboard; choose another --out.")
    runs: dict[Path, Run] = {}
    for folder in folders:
        require(folder.is_dir(), f"There is no folder {folder}.")
        found = _find_runs(folder)
        require(found, f"{folder} holds no runs.")
        runs |= {run.folder.resolve(): run for run in found}
    names = [path.name for path in runs]
    named = {
        path.name if names.count(path.name) == 1 else str(run.folder): run
        for path, run in runs.items()
    }
    sections: list[Section] = []
    for kind, build in (("ablate", ablation_section), ("sweep", sweep_section)):
        sections += [build(name, run) for name, run in named.items() if run.kind == kind]
    if single := {name: run for name, run in named.items() if run.kind in ("train", "evaluate")}:
        sections.append(runs_section(single))
    template = Environment(autoescape=True).from_string(TEMPLATE.read_text(encoding="utf-8"))
    write_text(out, template.render(sections=sections, plotly=get_plotlyjs()))
