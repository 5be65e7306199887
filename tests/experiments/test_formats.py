"""What release 0.1.0 stored still opens. The files in version1/ are configs that it wrote."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from soundfence.networks import NETWORKS

# A digest of each network's tensor names and shapes. Another needs a new format and a migration.
LAYERS = {
    "pair-map": "8c5daf85c9b0",
    "e2esl": "223e5052d333",
    "beam-fence": "048fcacd0027",
    "ddess": "3c53cadd99e4",
    "conv-tasnet": "02685516e66e",
}


@pytest.mark.parametrize("name", LAYERS)
def test_version_1_weights_fit_the_networks(name):
    weights = NETWORKS[name](NETWORKS[name].Options()).state_dict()
    shapes = sorted((key, [*tensor.shape]) for key, tensor in weights.items())
    assert hashlib.sha256(str(shapes).encode()).hexdigest().startswith(LAYERS[name])


@pytest.mark.parametrize("task", ["localize", "fence"])
def test_a_run_with_a_version_1_config_resumes(cli, task):
    stored = Path(__file__).parent / "version1" / f"{task}.yaml"
    assert not cli("train", stored, "--out", "run").error
    shutil.copy(stored, "run/config.yaml")
    assert not cli("train", "--resume", "run", "trainer.max_steps=2").error
    assert json.loads(Path("run/metrics.json").read_text())["training"]["steps"] == 2
