"""Starting a short command sooner."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Hides what is imported within from the garbage collector.

    Searching torch's objects, then and at exit, takes a quarter of a short command. A process that
    has torch already is left alone: other libraries in it may report hidden objects as leaks.
    """
    is_fresh = "torch" not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if is_fresh:
            gc.freeze()
        gc.enable()
