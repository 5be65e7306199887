"""The processes that describe scenes for a loader."""

import os
import signal
import threading

from lightning.pytorch.utilities import suggested_max_num_workers

MAX_GPU_WORKERS = 8
STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)
]


def default_workers(on_gpu: bool, ranks_here: int) -> int:
    """A GPU would wait for speech to be read. On a CPU, workers take the network's own cores."""
    return min(MAX_GPU_WORKERS, suggested_max_num_workers(ranks_here)) if on_gpu else 0


def leave_signals_to_parent(worker: int) -> None:
    """Terminals and schedulers signal every process, and the parent needs its workers to save."""
    for number in STOP_SIGNALS:
        if number != signal.SIGTERM:
            signal.signal(number, signal.SIG_IGN)
    # The parent ends its workers with SIGTERM, so that one is told apart by its sender.
    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_exit_when_parent_asks, daemon=True).start()


def _exit_when_parent_asks() -> None:
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
        pass
    os._exit(0)
