import logging
import os
import sys
from types import SimpleNamespace

# The test workers share two cores.
os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
import pytest
import torch

from soundfence.experiments.cli import main
from soundfence.experiments.config import load_config


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


@pytest.fixture(autouse=True, scope="session")
def no_account(tmp_path_factory):
    """Tests never see a developer's W&B login."""
    home = tmp_path_factory.mktemp("wandb")
    for key in [key for key in os.environ if key.startswith("WANDB_")]:
        del os.environ[key]
    os.environ["NETRC"] = str(home / "netrc")
    for key in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        os.environ[f"WANDB_{key}"] = str(home)
    os.environ["WANDB_ERROR_REPORTING"] = "false"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(monkeypatch, capfd):
    """Runs the command line in this process. `error` is the message that it exited with."""

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["soundfence", *map(str, arguments)])
        logger = logging.getLogger("soundfence")
        try:
            with pytest.raises(SystemExit) as stop:
                main()
        finally:
            logger.handlers.clear()
            logger.propagate = True
        out, err = capfd.readouterr()
        return SimpleNamespace(out=out, err=err, error=stop.value.code or None)

    return run


@pytest.fixture(scope="session")
def render():
    def one_batch(config, *overrides, index=0, split="test", device="cpu"):
        data = load_config(config, overrides).datamodule()
        return data.render(split, [data.scenes[split][index]], torch.device(device))[0]

    return one_batch


@pytest.fixture(scope="session")
def room(render):
    """Eight surveyed microphones and a talker."""
    batch = render("localize/sparse", "data.nodes=8", "data.t60=0.35")
    audio, scene = batch.audio[0].numpy(), batch.scenes[0]
    return SimpleNamespace(
        audio=0.5 * audio / abs(audio).max(), layout=scene.layout, talker=scene.talker[:2]
    )


@pytest.fixture(scope="session")
def array(render):
    """The poster's array, with a talker in each of its two zones."""
    batch = render("fence/poster", "data.seconds=2")
    return SimpleNamespace(
        audio=batch.mixture[0].numpy(),
        layout=batch.scenes[0].layout,
        targets=batch.targets[0].numpy(),
    )


@pytest.fixture(scope="session")
def error_db():
    def relative_error(signal, reference):
        signal, reference = np.asarray(signal), np.asarray(reference)
        return 10 * np.log10(
            (abs(signal - reference) ** 2).sum() / (abs(reference) ** 2).sum() + 1e-30
        )

    return relative_error
