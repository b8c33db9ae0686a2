import os
import signal
from pathlib import Path

import pytest


@pytest.fixture
def data_home():
    """The benchmark data directory, `SKLEARN_ITE_DATA`. Skips the test if absent."""
    directory = os.environ.get("SKLEARN_ITE_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip(f"SKLEARN_ITE_DATA={directory!r} is not a directory")
    return Path(directory)


@pytest.fixture(autouse=True)
def _default_sigint_handler():
    """Install the default handler: a background process inherits an ignored SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)
