import pytest

from soundfence.lightning_modules import METRICS
from soundfence.networks import NETWORKS, RECIPES


@pytest.fixture(autouse=True)
def forgetting():
    """What a test registers is gone afterwards."""
    tables = [(table, dict(table)) for table in (NETWORKS, RECIPES, *METRICS.values())]
    yield
    for table, before in tables:
        table.clear()
        table.update(before)
