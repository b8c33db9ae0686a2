import dask
import pytest


@pytest.fixture
def small_shards():
    """Limit shards to 1,000 rows, and use the synchronous scheduler."""
    with dask.config.set({"sklearn_ite.shard-rows": 1000, "scheduler": "sync"}):
        yield
