"""`soundfence demo`: both jobs, small."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from ...acoustics import Layout
from ...inference import Fence
from ...inference.fence_command import fence_file
from ..config import load_config
from ..printing import print_results
from ..training.ablate import ablate
from ..training.hardware import announce
from ..training.runs import new_folder
from ..training.train import train
from .simulate import simulate

CONFIG, NODES = "localize/demo", (10, 30)


def demo(overrides: Sequence[str], out: Path | None) -> None:
    config = load_config(CONFIG, overrides)
    announce("Running the demo", config.trainer)
    config.datamodule()
    folder = new_folder(out, "demo")
    trained = folder / config.model["name"]
    train(config, trained)
    run, rows = ablate(
        CONFIG, [str(trained), "srp-phat"], NODES, overrides=overrides, out=folder / "test"
    )
    rows = [row | {"model": row["about"]["model"]} for row in rows]
    print_results(rows, ["model", "nodes"], config.data.speech_name)
    shutil.copy(run.folder / "media" / "test-model1-scene0.png", folder / "room.png")
    print(f"\nA room, with the heat map, truth and estimate: {folder / 'room.png'}")

    speech = [item for item in overrides if item.startswith("data.speech=")]
    simulate(load_config("fence/poster", speech), folder / "fence", 1)
    scene = folder / "fence" / "scene0000"
    fence = Fence.load("default", Layout.from_file(scene / "layout.yaml"))
    zones = fence_file(scene / "mixture.wav", fence, scene / "fenced")
    print(f"Two talkers at once: {scene / 'mixture.wav'}")
    print("Each zone, through the shipped fence:", *zones, sep="\n  ")
