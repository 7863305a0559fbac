"""What every kind of column can do, and the kind for a column that never varies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from ..columns import Column
from ..outputs import Output
from ..reading.levels import count_texts
from ..targets import Target

#: A column's entry in the schema. It says which outputs the column has, but holds no estimates.
Entry = dict[str, Any]
#: Reads y when it is first called. It is None if there is no y.
LazyTarget: TypeAlias = Callable[[], Target] | None
#: The remedy for a column that has outgrown its entry in a schema.
CHOOSE_AGAIN = "To use it all, fit without the earlier schema or tuning."


class Fitted(NamedTuple):
    """A coding, what it reads in the training rows, and their cross-fitted "target" outputs."""

    coding: "Coding"
    rows: Any
    crossed: np.ndarray | None = None


class Placed(NamedTuple):
    """A coding, the place of its column among the inputs, and those of its outputs."""

    coding: Any
    source: int
    outputs: slice


class Writer:
    """Writes the outputs of some columns, one column after another, by their coding's `write`."""

    def __init__(self, columns: list[Placed]) -> None:
        self.columns = [each for each in columns if each.outputs.stop > each.outputs.start]

    def __call__(
        self, read: Sequence[np.ndarray], rows: slice, block: np.ndarray
    ) -> Iterable[tuple[int, str]]:
        """Fill in a block of rows. Returns the warnings, each with the place of its column."""
        for coding, source, outputs in self.columns:
            coding.write(read[source][rows], block[:, outputs])
        return ()


@dataclass(frozen=True, eq=False)
class Coding(ABC):
    """A class is a kind of column. An instance is a fitted column, and its fields are saved."""

    kind: ClassVar[str]
    #: The codings that have the same writer are written together.
    writer: ClassVar[type[Writer]] = Writer

    @classmethod
    @abstractmethod
    def take(cls, column: Column, target: LazyTarget) -> Fitted | None:
        """Fit the column with the outputs that it needs, or give None if it is of another kind."""

    @classmethod
    @abstractmethod
    def refit(cls, column: Column, entry: Entry, target: LazyTarget) -> Fitted:
        """Fit the column with the outputs that its entry in a schema lists."""

    @abstractmethod
    def entry(self) -> Entry:
        """What `refit` needs to give other rows the same outputs."""

    @abstractmethod
    def outputs(self, target_suffixes: list[str]) -> list[Output]:
        """The output columns, in order."""

    @abstractmethod
    def read(self, column: Column) -> Any:
        """For each row, what the writer makes the outputs of."""

    @property
    def levelled(self) -> Any:
        """The `Category` that it is or has, if any."""
        return None

    def with_levels(self, category: Any) -> "Coding":
        """With another in place of `levelled`."""
        raise NotImplementedError

    def census(self, column: Column) -> pd.Series:
        """Counts or sums that add up over the parts of a table."""
        return pd.Series(dtype=float) if self.levelled is None else count_texts(column)

    def recounted(self, census: pd.Series) -> "Coding":
        """With the scale or the levels of the rows that have this census."""
        return self if self.levelled is None else self.with_levels(self.levelled.counted(census))

    def state(self) -> dict[str, Any]:
        """The coding as it is saved, which names no class."""
        return {"kind": self.kind} | {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Coding":
        return cls(**{key: value for key, value in state.items() if key != "kind"})


class Constant(Coding):
    """What another kind makes of a column with one value or none. Its later cells are not read."""

    kind = "constant"

    @classmethod
    def take(cls, column: Column, target: LazyTarget = None) -> Fitted:
        return Fitted(cls(), column.values)

    @classmethod
    def refit(cls, column: Column, entry: Entry, target: LazyTarget) -> Fitted:
        return cls.take(column)

    def entry(self) -> Entry:
        return {"kind": self.kind}

    def outputs(self, target_suffixes: list[str]) -> list[Output]:
        return []

    def read(self, column: Column) -> np.ndarray:
        return column.values
