"""Keeps the recordings that a model has learnt from out of its test."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ...datamodules.manifest import Manifest
from ...datamodules.module import SceneDataModule
from ...datamodules.settings import DataConfig
from ...inference.model_files import FILE_NAME, WEIGHTS, Model
from ...lightning_modules.modules import SEEN
from ...support.errors import InputError
from ...support.files import read_yaml


def seen_by(model: Model, data: DataConfig) -> set[str]:
    if SEEN in model.training:
        return set(model.training[SEEN])
    manifest = getattr(data, "manifest", None)
    if not manifest or not model.file or model.file.parent == WEIGHTS:
        return set()
    # Release 0.1.0 stored no marks. Its run folder names the manifest; a lone file can only say
    # that it may have had one, which is then taken to be this.
    stored = model.file.with_name("config.yaml")
    if model.file.name == FILE_NAME and stored.is_file():
        own = read_yaml(stored).get("data", {}).get("manifest")
    else:
        tuned = model.training.get("fine_tuned") and model.training.get("speech") == "recorded"
        own = manifest if tuned else None
    with suppress(InputError):  # nothing can have been trained on that manifest
        if own:
            return Manifest(Path(own if Path(own).is_file() else manifest)).marks()
    return set()


def what_is_scored(data: SceneDataModule) -> dict[str, Any]:
    """For a manifest: a sentence, and the recordings in the order of `scenes.csv`."""
    if not data.manifest:
        return {}
    scored, rows = data.scenes["test"].entries, data.manifest.entries
    sentence = f"Scored {len(scored)} of the {len(rows)} rows of {data.manifest.file}"
    if any(row.is_among(data.seen) for row in rows):
        sentence += ": those held out from training and validation"
    elif scored[0].split:
        sentence += f": its {scored[0].split} split"
    return {"scored": f"{sentence}.", "recordings": [str(row.path) for row in scored]}
