"""What keeps a short command short."""

import gc
import subprocess
import sys

import pytest
import torch

from soundfence.support.imports import lasting_imports

FRESH = """
import gc
from soundfence.support.imports import lasting_imports
with lasting_imports():
    import soxr
    imported = [soxr]
assert gc.isenabled() and not any(one is imported for one in gc.get_objects())
soxr.ResampleStream(48000, 16000, 1)
"""


def test_a_fresh_process_hides_its_imports_from_the_collector_and_ends_quietly():
    done = subprocess.run([sys.executable, "-c", FRESH], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_process_with_torch_goes_on_collecting_everything_even_after_a_fault():
    with pytest.raises(ImportError), lasting_imports():
        imported = [torch]
        raise ImportError
    assert gc.isenabled() and any(one is imported for one in gc.get_objects())
