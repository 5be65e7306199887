"""The notebook's way to several ranks."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from soundfence.inference.model_files import load_model

QUICK = ["data.nodes=3", "data.seconds=0.25", "data.t60=0.25"]
FORKED = """
import json, pathlib, sys, lightning, torch
from soundfence.experiments import load_config

config = load_config("fence/poster", sys.argv[1:])
data, module = config.datamodule(), config.module()
torch.set_num_threads(2)
data.batch()
loss = module.network.loss

def noting(batch):
    noted = json.dumps([batch.scenes[0].index, float(torch.rand(()))])
    pathlib.Path(f"rank{trainer.global_rank}.json").write_text(noted)
    return loss(batch)

module.network.loss = noting
settings = {"max_steps": 1, "limit_val_batches": 0, "barebones": True}
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp_fork", **settings)
trainer.fit(module, data.train_dataloader())
module.save_model("forked.safetensors", data)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_ranks_that_fork_after_rendering_get_their_own_scenes_and_draws_from_a_loader():
    settings = [*QUICK, "model.name=ddess", "model.width=1", "data.batch_size=1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NUMBA_NUM_THREADS": "2"}
    del environment["OMP_NUM_THREADS"]
    command = [sys.executable, "-c", FORKED, *settings]
    subprocess.run(command, env=environment, check=True, timeout=300)
    (first, draw), (second, other) = (json.loads(Path(f"rank{n}.json").read_text()) for n in "01")
    assert (first, second) == (0, 1) and draw != other
    assert len(load_model("forked.safetensors", "fence").layout["mics"]) == 3
