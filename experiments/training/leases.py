"""Locks that hold between machines. Some shared file systems keep flock to one machine."""

import logging
from contextlib import suppress
from pathlib import Path

from filelock import SoftFileLease, Timeout

LEASE_SECONDS = 60.0
RENEWALS = 60  # in that time

log = logging.getLogger(__name__)


def lease(file: Path) -> SoftFileLease:
    """A dead holder's lease is free at once on its own machine.

    On another, it is free once the same object has seen it unrenewed for LEASE_SECONDS.
    """
    return SoftFileLease(
        file, lease_duration=LEASE_SECONDS, heartbeat_interval=LEASE_SECONDS / RENEWALS
    )


def take(one: SoftFileLease, wait_seconds: float = 0) -> bool:
    try:
        one.acquire(timeout=wait_seconds)
    except Timeout:
        return False
    return True


def take_unless_renewed(one: SoftFileLease) -> bool:
    """Waits for the lease to end, and gives up at the first sign that its holder is alive."""
    renewals = set()
    for attempt in range(2 * RENEWALS):
        if take(one, wait_seconds=LEASE_SECONDS / RENEWALS):
            return True
        with suppress(FileNotFoundError):
            renewals.add(Path(one.lock_file).stat().st_mtime_ns)
        if len(renewals) > 1:
            break
        if attempt == 2:
            log.info("Waiting up to %.0f s for %s to lapse.", LEASE_SECONDS, one.lock_file)
    return False
