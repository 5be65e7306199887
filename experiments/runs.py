"""Run folders. Training, evaluation, ablations and sweeps each make one."""

import itertools
import json
import secrets
import subprocess
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..acoustics.errors import InputError, check_version, require
from ..acoustics.files import read_text, write_json, write_yaml

FORMAT_VERSION = 1
RUNS = Path("runs")


def new_folder(out: Path | None, label: str) -> Path:
    """An empty folder: `out`, or a new one under runs/."""
    if out is not None:
        used = out.exists() and (not out.is_dir() or any(out.iterdir()))
        require(not used, f"{out} already exists and is not empty; choose another --out.")
        out.mkdir(parents=True, exist_ok=True)
        return out
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{label}"
    for number in itertools.count(1):
        folder = RUNS / (stem if number == 1 else f"{stem}-{number}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError:
        raise InputError(f"{path} is damaged.") from None


def _commit() -> str | None:
    """The commit of soundfence itself, when it runs from a clone."""
    source = Path(__file__).parents[1]
    if not (source / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, cwd=source, capture_output=True, text=True).stdout.strip()
    except FileNotFoundError:
        return None


@dataclass(frozen=True)
class Run:
    folder: Path
    kind: str  # train, evaluate, ablate or sweep
    id: str  # also its W&B run's

    @classmethod
    def create(
        cls, out: Path | None, kind: str, label: str, config: Any, run_id: str | None = None
    ) -> "Run":
        run = cls(new_folder(out, label), kind, run_id or secrets.token_hex(6))
        try:
            # Of two commands that found the folder empty, only one gets past this.
            run.config_file.touch(exist_ok=False)
        except FileExistsError:
            raise InputError(f"{run.folder} is in use by another run.") from None
        write_yaml(run.config_file, config)
        about = {
            "format_version": FORMAT_VERSION,
            "kind": kind,
            "id": run.id,
            "created": datetime.now().astimezone().isoformat(timespec="seconds"),
            "soundfence": version("soundfence"),
            "commit": _commit(),
        }
        write_json(run.folder / "run.json", about)
        return run

    @classmethod
    def open(cls, folder: Path) -> "Run":
        require((folder / "run.json").is_file(), f"{folder} is not a run folder.")
        about = read_json(folder / "run.json")
        check_version(folder, about["format_version"], FORMAT_VERSION)
        return cls(folder, about["kind"], about["id"])

    @property
    def config_file(self) -> Path:
        return self.folder / ("sweep.yaml" if self.kind == "sweep" else "config.yaml")

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoints" / "last.ckpt"

    @property
    def metrics_file(self) -> Path:
        return self.folder / "metrics.json"

    def metrics(self) -> dict[str, Any]:
        return read_json(self.metrics_file) if self.metrics_file.exists() else {}

    def history(self) -> list[dict[str, Any]]:
        """What was logged, by step. Steps that a resumed run repeated stand once."""
        path = self.folder / "history.jsonl"
        steps: dict[int, dict[str, Any]] = {}
        for line in path.read_text().splitlines() if path.exists() else []:
            try:
                row = json.loads(line)
            except json.JSONDecodeError:  # cut short by a kill, or still being written
                continue
            steps.setdefault(row["step"], {}).update(row)
        return [steps[step] for step in sorted(steps)]
