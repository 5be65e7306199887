"""`soundfence simulate`: test scenes as files that any program can open."""

from pathlib import Path
from typing import Any

import torch

from ...acoustics.audio import write_audio
from ...simulators import Scene
from ...simulators.bands import OCTAVES
from ...simulators.responses import check_backend
from ...support.errors import require
from ...support.files import write_csv, write_json, write_yaml
from ...support.progress import track
from ..config import Config
from ..training.hardware import announce
from ..training.runs import new_folder

PEAK = 0.9


def simulate(config: Config, out: Path, count: int) -> None:
    require(
        not getattr(config.data, "manifest", None), "A manifest's recordings are not simulated."
    )
    on_gpu = torch.cuda.is_available() and config.trainer["accelerator"] != "cpu"
    device = torch.device("cuda" if on_gpu else "cpu")
    check_backend(config.simulator.backend, device)
    announce("Simulating", {"accelerator": device.type})
    data = config.datamodule(training=False)
    scenes = data.scenes["test"]
    new_folder(out, "scenes")
    manifest = []
    for index in track(range(count), "Simulating"):
        scene, name = scenes[index], f"scene{index:04}"
        (batch,) = data.render("test", [scene], device)
        files = scenes.files(batch)
        gain = PEAK / batch.mixture.abs().max()
        for file, audio in {"mixture.wav": batch.mixture[0], **files.audio}.items():
            write_audio(out / name / file, (gain * audio).cpu().numpy())
        write_yaml(out / name / "layout.yaml", scene.layout.to_dict())
        write_json(out / name / "truth.json", _truth(scene, config.data.speech_name) | files.truth)
        if files.manifest_row:
            paths = {"recording": f"{name}/mixture.wav", "layout": f"{name}/layout.yaml"}
            manifest.append(paths | files.manifest_row)
    if manifest:
        write_csv(out / "manifest.csv", manifest)


def _truth(scene: Scene, speech_name: str) -> dict[str, Any]:
    """Times are the scene's. A source goes straight from each waypoint to the next."""
    bands = zip(OCTAVES.astype(int).tolist(), scene.room.t60s.tolist(), strict=True)
    return {
        "room": scene.room.size.tolist(),
        "t60": scene.room.t60,
        "t60_bands": {str(hertz): t60 for hertz, t60 in bands if hertz <= scene.sample_rate / 2},
        "snr_db": scene.noise.snr_db if scene.noise else None,
        "mics": scene.mics.tolist(),
        "sources": scene.positions.tolist(),
        "paths": [
            {key: getattr(source.path, key).tolist() for key in ("times", "points", "facings")}
            for source in scene.sources
        ],
        "clocks": [{"start_s": one.offset, "drift_ppm": one.drift_ppm} for one in scene.recorders],
        "speech": speech_name,
    }
