from .harness import Case
from .simulator import Design


def pytest_make_parametrize_id(val):
    return str(val) if isinstance(val, Case | Design) else None
