"""The form in which an export is given its computation: steps in a row, which may branch."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

from .._kernels.stages import Array
from .links import Step
from .terms import Terms

#: Each part takes the output of the one before. An empty route leaves the rows as they are.
Route: TypeAlias = tuple["Step | Terms | Branches", ...]


@dataclass(frozen=True)
class Branches:
    """Sends the same rows along each of the `routes`, and gives the `join` of their outputs."""

    join: Callable[..., Array]
    routes: list[Route]


def total(*outputs: Array) -> Array:
    return reduce(operator.add, outputs)


def added(routes: list[Route]) -> Branches:
    return Branches(total, routes)
