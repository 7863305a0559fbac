"""How large a preconditioner, and how many targets at a time, the memory allows."""

from typing import NamedTuple

from ..._runtime import Budget

# Copies of a row's values, in float64: the model's, and the mapped and packed ones of the passes.
_COPIES_OF_A_ROW = 6
# Numbers for each row: for each target, and more for each of those that are being solved for.
_KEPT_VECTORS, _WORKING_VECTORS = 5, 16
# More targets than this at a time share the kernel entries' cost no better.
_MOST_TARGETS = 64


class Sizes(NamedTuple):
    """The rows that all others are regressed on, and the rows and neighbours of a group."""

    n_landmarks: int
    group: int
    n_neighbours: int

    def row_bytes(self, itemsize: int) -> int:
        """The two factors, and the numbers of the groups' members."""
        return itemsize * sum(self) + 8 * (2 + self.n_neighbours // self.group)


# From the cheapest to the strongest. Each step up takes about a quarter fewer iterations.
LADDER = (
    Sizes(64, 16, 48),
    Sizes(128, 32, 96),
    Sizes(256, 64, 192),
    Sizes(512, 128, 384),
    Sizes(1024, 128, 640),
)
# From each of these numbers of rows on, building the next of the three strongest takes less time
# than the passes that it saves.
_ROWS_FOR_STRONGER = 20_000, 100_000


def usual_sizes(n_rows: int) -> Sizes:
    return LADDER[-3:][sum(n_rows >= rows for rows in _ROWS_FOR_STRONGER)]


def _other_bytes(width: float, n_targets: int, n_at_once: int) -> float:
    return 8 * (_COPIES_OF_A_ROW * width + _KEPT_VECTORS * n_targets + _WORKING_VECTORS * n_at_once)


def targets_in(n_bytes: float, n_rows: int) -> int:
    """How many can be solved for at a time in so much memory."""
    return min(_MOST_TARGETS, int(n_bytes / (8 * _WORKING_VECTORS * n_rows)))


def most_rows(budget: Budget, width: float) -> int:
    """The most rows that fit with the cheapest preconditioner. `width` is the values in a row."""
    least = LADDER[0].row_bytes(8) + _other_bytes(width, budget.n_targets, 1)
    return int(budget.most_system / least)


class Room(NamedTuple):
    """The preconditioners that fit, and the targets to solve for at a time."""

    ladder: list[Sizes]
    n_at_once: int
    #: What is held beside the preconditioner, for each row.
    other_bytes: float

    @classmethod
    def of(cls, budget: Budget, n_rows: int, width: float, itemsize: int) -> "Room":
        each, n_targets = budget.most_system / n_rows, budget.n_targets
        spare = each - _other_bytes(width, n_targets, 0) - LADDER[0].row_bytes(itemsize)
        # The targets may take up to half of what is spare.
        n_at_once = max(1, min(n_targets, targets_in(spare / 2, 1)))
        other = _other_bytes(width, n_targets, n_at_once)
        fitting = [sizes for sizes in LADDER if sizes.row_bytes(itemsize) <= each - other]
        return cls(fitting or [LADDER[0]], n_at_once, other)
