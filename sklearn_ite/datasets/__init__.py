"""Real studies, benchmark data, and simulations with known effects."""

from ._balance_designs import make_balance_design
from ._benchmarks import fetch_acic2016, fetch_ihdp, fetch_jobs
from ._simulations import SIMULATIONS, make_simulation
from ._studies import (
    fetch_401k,
    fetch_actg175,
    fetch_hillstrom,
    fetch_lalonde,
    fetch_nhefs,
    fetch_twins,
)

__all__ = [
    "SIMULATIONS",
    "fetch_401k",
    "fetch_acic2016",
    "fetch_actg175",
    "fetch_hillstrom",
    "fetch_ihdp",
    "fetch_jobs",
    "fetch_lalonde",
    "fetch_nhefs",
    "fetch_twins",
    "make_balance_design",
    "make_simulation",
]
