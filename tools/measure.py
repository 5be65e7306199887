"""Measures the figures that the docs quote, into results/NAME.json.

    python tools/measure.py NAME... --speech FOLDER --noise FOLDER --real FOLDER --runs FOLDER

--runs holds the trained baselines (see docs/results.md); --real holds the recorded checks.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import crowds
import meetings
import outside
import realism

from soundfence.experiments.training.ablate import ablate
from soundfence.experiments.training.evaluate import evaluate
from soundfence.support.files import write_json

ROOT = Path(__file__).parents[1]
LOCALIZERS = "default srp-phat loudest-node"
UNTRAINED = "mixture superdirective oracle-binary oracle-wiener"
SCENES = "data.test_scenes=1000"
# config, models (runs/ stands for --runs), node counts, settings
ABLATIONS = {
    "localize-default": [("localize/paper", "default", [6, 10, 20, 30], SCENES)],
    "localize-paper": [
        ("localize/paper", "srp-phat loudest-node room-centre", [6, 10, 20, 30], SCENES)
    ],
    "localize-e2esl": [("localize/paper", "runs/e2esl", [6, 10, 20, 25, 30], SCENES)],
    "localize-sparse": [("localize/sparse", f"{LOCALIZERS} tdoa", [], SCENES)],
    "localize-furnished": [("localize/furnished", "default srp-phat tdoa", [], "")],
    "localize-arrays": [("localize/arrays", "default triangulation", [], "")],
    "localize-exact": [
        ("localize/sparse", "default srp-phat", [3, 12, 30], "data.test_scenes=200")
    ],
    "localize-unsynced": [("localize/unsynced", LOCALIZERS, [], SCENES)],
    "meeting-room": [("meeting/room", "default nearest-mic", [], "data.test_scenes=24")],
    "fence-baselines": [
        ("fence/poster", f"{UNTRAINED} runs/conv-tasnet runs/ddess", [], ""),
        ("fence/poster", "runs/ddess", [], "model.masks=hard"),
    ],
    "fence-default": [("fence/poster", "default", [], "")],
    "fence-hard": [("fence/hard", "runs/ddess-hard default", [], "")],
    "fence-arrays": [
        ("fence/poster", "default", [4, 6], "data.array=ring data.radius=0.05"),
        ("fence/poster", "default", [2, 4], "data.array=line data.radius=0.05"),
    ],
    "fence-own": [
        (
            "fence/own",
            "default runs/own",
            [],
            "data.layout=examples/array.yaml data.test_scenes=100",
        )
    ],
}
CHECKS = {
    "simulator-real": realism.against_measured_rooms,
    "localize-real": outside.measured_rooms,
    "localize-bearings": outside.bearings,
    "localize-furnished-locate": outside.furnished,
    "localize-pyroomacoustics": outside.other_simulator,
    "localize-mismatch": outside.mismatches,
    **crowds.CHECKS,
    "meeting-epfl": meetings.measured_room,
    "meeting-real": meetings.real_recordings,
    "meeting-baselines": meetings.baselines,
    "meeting-length": meetings.length,
    "meeting-words": meetings.word_errors,
    "fence-real": outside.respeaker,
    "fence-real-mixtures": outside.respeaker_mixtures,
}


def ablation_rows(name: str, given: argparse.Namespace, scratch: Path) -> list[dict[str, Any]]:
    rows = []
    for place, (config, models, nodes, settings) in enumerate(ABLATIONS[name]):
        paths = {model.replace("runs/", f"{given.runs}/"): model for model in models.split()}
        overrides = [*settings.split(), *data_settings(given)]
        _, results = ablate(
            config, list(paths), nodes, overrides=overrides, out=scratch / str(place)
        )
        rows += [
            {"config": config, "settings": settings, **row, "model": paths[row["model"]]}
            for row in results
        ]
    return rows


def data_settings(given: argparse.Namespace) -> list[str]:
    return [f"data.speech={given.speech}", f"data.noise={given.noise}", "wandb.mode=disabled"]


def measure(name: str, given: argparse.Namespace, scratch: Path) -> list[dict[str, Any]]:
    if name in CHECKS:
        return CHECKS[name](given.speech, given.real)
    if name in ABLATIONS:
        return ablation_rows(name, given, scratch)
    settings = [*data_settings(given), "data.test_scenes=1"]
    result = evaluate("default", "fence/poster", settings, scratch, ROOT / "docs" / "fence.png")
    return [{key: value for key, value in result.items() if key.startswith("lone_")}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*ABLATIONS, *CHECKS, "fence-lone"])
    for option in ("speech", "noise", "real", "runs"):
        parser.add_argument(f"--{option}", type=Path, required=True)
    given = parser.parse_args()
    for name in given.names:
        with tempfile.TemporaryDirectory() as scratch:
            write_json(ROOT / "results" / f"{name}.json", measure(name, given, Path(scratch)))


if __name__ == "__main__":
    main()
