"""Progress with time left, on standard error: a bar on a terminal, a line now and then in a log."""

import logging
import sys
import time
from collections.abc import Collection, Iterator
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress, TextColumn

T = TypeVar("T")
QUIET_SECONDS, LINE_SECONDS = 1.0, 30.0

log = logging.getLogger(__name__)


class Meter:
    """Shows nothing for work that ends quickly."""

    def __init__(self, label: str, done: float = 0.0) -> None:
        self.label, self.first = label, done
        self.started = self.shown = time.monotonic()
        self.bar: Progress | None = None

    def update(self, done: float, note: str = "") -> None:
        """`done` runs from 0 to 1."""
        now = time.monotonic()
        if now - self.started < QUIET_SECONDS or done <= self.first:
            return
        left = timedelta(seconds=round((now - self.started) * (1 - done) / (done - self.first)))
        text = f"{done:.0%}, {left} left {note}".strip()
        if sys.stderr.isatty():
            if self.bar is None:
                columns = (*Progress.get_default_columns()[:2], TextColumn("{task.fields[text]}"))
                console = Console(stderr=True)
                self.bar = Progress(
                    *columns, console=console, transient=True, redirect_stdout=False
                )
                self.bar.add_task(self.label, total=1, text=text)
                self.bar.start()
            self.bar.update(self.bar.task_ids[0], completed=done, text=text)
        elif now - self.shown >= LINE_SECONDS:
            self.shown = now
            log.info("%s: %s", self.label, text)

    def close(self) -> None:
        if self.bar:
            self.bar.stop()


def track(items: Collection[T], label: str) -> Iterator[T]:
    meter = Meter(label)
    try:
        for done, item in enumerate(items):
            meter.update(done / len(items))
            yield item
    finally:
        meter.close()
