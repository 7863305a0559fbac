"""How many centres a recipe may grow to, and how long its fits should take."""

import torch

from ..._estimators.fitting import automatic_n_centers

# Short of all rows, the centres are doubled up to this many, unless that adds only a few.
_MOST_CENTERS, _LEAST_GROWTH = 12_000, 1.2
# With no time limit, all rows are tried up to this many multiply-adds in a pass over half of
# their matrix. That is 100,000 rows of 16 columns on a CPU, and a million on a GPU.
_MOST_WORK = {"cpu": 1.6e11, "cuda": 1.6e13}
# What an entry's profile costs, in the same units.
_PROFILE_COST = 16


def doubled_centers(n_rows: int) -> int | None:
    """Twice the usual number or all rows, or None if that is hardly more."""
    usual = automatic_n_centers(n_rows)
    more = min(n_rows, 2 * usual, _MOST_CENTERS)
    return more if more >= _LEAST_GROWTH * usual else None


def affords_all_rows(n_rows: int, n_columns: int, device: torch.device) -> bool:
    return n_rows**2 / 2 * (n_columns + _PROFILE_COST) <= _MOST_WORK[device.type]


def fit_cost(n_rows: int, n_centers: int | str) -> float:
    """The time of a fit, in units of the kernel entries of one with the usual centres."""
    usual = min(n_rows, automatic_n_centers(n_rows))
    if n_centers == "all":
        return n_rows * (usual + n_rows / 2 * (n_rows > usual))
    return n_rows * (usual if n_centers == "auto" else int(n_centers) ** 2 / usual)
