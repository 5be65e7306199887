"""What keeps a short command short."""

import gc

import pytest

from soundfence.support.imports import lasting_imports


def test_imports_are_hidden_from_the_collector_which_then_goes_on_even_after_a_fault():
    with pytest.raises(ImportError), lasting_imports():
        imported = [[]]
        raise ImportError
    assert gc.isenabled() and not any(one is imported for one in gc.get_objects())
    gc.unfreeze()
