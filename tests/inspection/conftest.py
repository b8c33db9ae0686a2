import pytest
from matplotlib import pyplot


@pytest.fixture(autouse=True)
def _headless_backend():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")
