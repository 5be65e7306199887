"""Finding and following several talkers."""

from functools import partial
from typing import Any

from ...acoustics import SAMPLE_RATE
from ...inference import Localizer
from .models import one_scene
from .timing import one_thread, seconds

CLIP_SECONDS, WINDOW = 4, 0.5


def bench_crowd() -> list[dict[str, Any]]:
    """Localizer.locate_all, and track in 0.5 s windows, on 4 s of audio and one thread."""
    localizer, rows = Localizer.load(), []
    for nodes, talkers in ((4, 3), (8, 1), (8, 3), (16, 3), (64, 3)):
        sizes = f"data.nodes={nodes}", f"data.talkers={talkers}", f"data.seconds={CLIP_SECONDS}"
        audio, layout = one_scene("localize/crowd", *sizes)
        with one_thread():
            at_once = seconds(partial(localizer.locate_all, audio, SAMPLE_RATE, layout), 3)
            followed = seconds(partial(localizer.track, audio, SAMPLE_RATE, layout, WINDOW), 1)
        speeds = {"times_real_time": CLIP_SECONDS / at_once, "tracking": CLIP_SECONDS / followed}
        rows.append({"nodes": nodes, "talkers": talkers, "ms": 1000 * at_once, **speeds})
    return rows
