"""Keeps the recordings that a model has learnt from out of its test."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ...datamodules.manifest import Manifest
from ...datamodules.measured_room import open_measured_room
from ...datamodules.module import SceneDataModule
from ...datamodules.settings import DataConfig
from ...inference.model_files import FILE_NAME, WEIGHTS, Model
from ...lightning_modules.modules import SEEN, SPEECH
from ...support.errors import InputError
from ...support.files import read_yaml

UNKNOWN = "unknown"  # among the marks of a model that may have seen any recording


def seen_by(model: Model, data: DataConfig) -> set[str]:
    if not model.file or model.file.parent == WEIGHTS:
        return set()
    if SPEECH not in model.training:
        return {*model.training.get(SEEN, ()), UNKNOWN}
    if SEEN in model.training:
        return set(model.training[SEEN])
    # Release 0.1.0 stored no marks. Its run folder names the manifest; a lone file can only say
    # that it may have had one, which for a fine-tuned model is taken to be this.
    stored, manifest = model.file.with_name("config.yaml"), getattr(data, "manifest", None)
    if model.file.name == FILE_NAME and stored.is_file():
        own = read_yaml(stored).get("data", {}).get("manifest")
        if not own:
            return set()
        manifest = own if Path(own).is_file() else manifest
    elif model.training[SPEECH] != "recorded":
        return set()
    elif not model.training.get("fine_tuned"):
        return {UNKNOWN}
    with suppress(InputError):  # it was not trained on a manifest that cannot be split
        if manifest:
            return Manifest(Path(manifest)).marks()
    return {UNKNOWN}


def what_is_scored(data: SceneDataModule) -> dict[str, Any]:
    """A sentence, for what was recorded; and a manifest's rows in the order of `scenes.csv`."""
    if data.config.responses:
        room, scored = open_measured_room(data.config.responses), data.scenes["test"].measured
        held_out = ": the test split, less any that a model has learnt from"
        counts = f"{len(scored.places)} of the {len(room.places)} places of {room.table}"
        return {"scored": f"Scored {counts}{held_out * (len(scored.places) < len(room.places))}."}
    if not data.manifest:
        return {}
    scored, rows = data.scenes["test"].entries, data.manifest.entries
    sentence = f"Scored {len(scored)} of the {len(rows)} rows of {data.manifest.file}"
    if any(row.is_among(data.seen) for row in rows):
        sentence += ": those held out from training and validation"
    elif scored[0].split:
        sentence += f": its {scored[0].split} split"
    if UNKNOWN in data.seen:
        sentence += (
            ". A model has no record of what it was trained on, so it cannot be known whether it "
            "has learnt from them; save_model(path, data) stores one"
        )
    return {"scored": f"{sentence}.", "recordings": [str(row.path) for row in scored]}
