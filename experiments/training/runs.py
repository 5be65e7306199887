"""Run folders. Training, evaluation, ablations and sweeps each make one."""

import itertools
import json
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from ...support.errors import InputError, check_version, require
from ...support.files import read_text, write_json, write_yaml
from .leases import lease, take_unless_renewed

FORMAT_VERSION = 1
RUNS = Path("runs")
LEASE = ".lease"


def contents(folder: Path) -> list[str]:
    """The names in a folder, without the scraps that a killed process leaves."""
    return [path.name for path in folder.iterdir() if not path.name.startswith((LEASE, ".partial"))]


def _config_name(kind: str) -> str:
    return "sweep.yaml" if kind == "sweep" else "config.yaml"


def _holds_only(folder: Path, name: str, config: Any) -> bool:
    """Whether writing this config would lose nothing."""
    if not folder.is_dir() or contents(folder) != [name]:
        return False
    try:
        return yaml.safe_load(read_text(folder / name)) in (None, config)
    except yaml.YAMLError:
        return False


def new_folder(out: Path | None, label: str) -> Path:
    """An empty folder: `out`, or a new one under runs/."""
    if out is not None:
        used = out.exists() and (not out.is_dir() or contents(out))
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
    source = Path(__file__).parents[2]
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
    inputs: dict[str, Any] = field(default_factory=dict)  # what must not change if it continues

    @classmethod
    def create(
        cls,
        out: Path | None,
        kind: str,
        label: str,
        config: Any,
        run_id: str | None = None,
        inputs: dict[str, Any] | None = None,
    ) -> "Run":
        """A new run. It may take over from one with the same config that was killed as it began."""
        cut_short = out if out and _holds_only(out, _config_name(kind), config) else None
        return cls.begin(cut_short or new_folder(out, label), kind, config, run_id, inputs)

    @classmethod
    def begin(
        cls,
        folder: Path,
        kind: str,
        config: Any,
        run_id: str | None = None,
        inputs: dict[str, Any] | None = None,
    ) -> "Run":
        run = cls(folder, kind, run_id or secrets.token_hex(6), inputs or {})
        about = {
            "format_version": FORMAT_VERSION,
            "kind": kind,
            "id": run.id,
            "created": datetime.now().astimezone().isoformat(timespec="seconds"),
            "soundfence": version("soundfence"),
            "commit": _commit(),
            "inputs": run.inputs,
        }
        with run.held():
            # Of two commands that found the folder empty, only one gets past this.
            require(not (folder / "run.json").exists(), f"{folder} is in use by another run.")
            write_yaml(run.config_file, config)
            write_json(folder / "run.json", about)
        return run

    @classmethod
    def open(cls, folder: Path) -> "Run":
        require((folder / "run.json").is_file(), f"{folder} is not a run folder.")
        about = read_json(folder / "run.json")
        whole = isinstance(about, dict) and about.keys() >= {"format_version", "kind", "id"}
        require(whole, f"{folder / 'run.json'} is damaged.")
        check_version(folder, about["format_version"], FORMAT_VERSION)
        return cls(folder, about["kind"], about["id"], about.get("inputs", {}))

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other processes from working in the folder."""
        one = lease(self.folder / LEASE)
        require(take_unless_renewed(one), f"{self.folder} is still in use by another process.")
        try:
            yield
        finally:
            one.release()

    @property
    def config_file(self) -> Path:
        return self.folder / _config_name(self.kind)

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoints" / "last.ckpt"

    @property
    def media(self) -> Path:
        return self.folder / "media"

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
