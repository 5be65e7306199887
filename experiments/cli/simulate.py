"""`soundfence simulate`: test scenes as files that any program can open."""

from pathlib import Path
from typing import Any

import torch

from ...acoustics.audio import write_audio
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
    new_folder(out, "scenes")
    manifest = []
    for index in track(range(count), "Simulating"):
        scene = data.scenes["test"][index]
        (batch,) = data.render("test", [scene], device)
        folder = out / f"scene{index:04}"
        audio = batch.audio[0] if config.task == "localize" else batch.mixture[0]
        gain = PEAK / audio.abs().max()
        write_audio(folder / "mixture.wav", (gain * audio).cpu().numpy())
        write_yaml(folder / "layout.yaml", scene.layout.to_dict())
        truth: dict[str, Any] = {
            "room": scene.room.size.tolist(),
            "t60": scene.t60,
            "snr_db": scene.snr_db,
            "mics": scene.room.mics.tolist(),
            "sources": scene.room.sources.tolist(),
            "speech": config.data.speech_name,
        }
        if config.task == "localize":
            truth["talker"] = scene.talker.tolist()
            files = {
                "recording": f"{folder.name}/mixture.wav",
                "layout": f"{folder.name}/layout.yaml",
            }
            manifest.append(files | dict(zip("xyz", scene.talker.round(4).tolist(), strict=True)))
        else:
            names = [zone.name for zone in scene.layout.zones]
            truth["azimuths"] = scene.azimuths.tolist()
            truth["zones"] = [[*names, None][place] for place in scene.classes]
            for name, signal in zip(names, batch.targets[0], strict=True):
                write_audio(folder / "zones" / f"{name}.wav", (gain * signal).cpu().numpy())
        write_json(folder / "truth.json", truth)
    if manifest:
        write_csv(out / "manifest.csv", manifest)
