"""After a change that is meant to move a value, store it again: `REPIN=1 pytest ... -k NAME`."""

import json
import os
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def pinned(request):
    """Compares named values with those stored under the test's name."""
    name = request.node.name.removeprefix("test_").replace("[", "-").rstrip("]")
    file = Path(__file__).with_name(f"{name}.json")

    def compare(tolerance, **values):
        if os.environ.get("REPIN"):
            plain = {k: np.asarray(v).astype(float).round(5).tolist() for k, v in values.items()}
            file.write_text(json.dumps(plain) + "\n")
        stored = json.loads(file.read_text())
        assert stored.keys() == values.keys()
        for key, value in values.items():
            np.testing.assert_allclose(value, stored[key], 0, tolerance, err_msg=key)

    return compare
