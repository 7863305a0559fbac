"""Shares a table estimator's memory among the encoded table, the tuning's rows and the fits."""

import math
from dataclasses import dataclass

from ..._compat import cached_property
from ..._estimators import BaseFalkon
from ..._runtime import CPU, resolve_devices
from ..._runtime.memory import parse_size

# Without a limit, a fit on a CPU may take this many bytes, or as many as the encoded table has.
# That holds the matrix of the most centres. More would only keep more kernel entries.
_USUAL = 1.5e9
# Of a limit, the encoded table may take this share, and the tuning's rows as much again.
_SHARE = 0.25
# However low the limit is, a smaller sample than this would tune a model badly.
_FEWEST_TUNED = 5000
# The raw rows that are fetched from Dask take no more bytes than this.
_MOST_FETCHED = 2**27


@dataclass(frozen=True)
class Allowance:
    """For fits of this `model`. On a GPU its limit is for the device, and leaves the host free."""

    model: BaseFalkon

    @cached_property
    def _on_cpu(self) -> bool:
        return resolve_devices(self.model.device)[0] == CPU

    @property
    def for_rows(self) -> float:
        """The bytes for the encoded table, and also those for the tuning's rows."""
        limit = self.model.memory_limit
        return _SHARE * parse_size(limit) if limit is not None and self._on_cpu else math.inf

    def most_fetched(self, row_bytes: float) -> int:
        """The raw rows of this size that are brought from Dask."""
        return int(max(_FEWEST_TUNED, min(self.for_rows, _MOST_FETCHED) / row_bytes))

    def most_tuned(self, n_columns: int, n_copies: int) -> float:
        """The rows of a tuning that holds so many encoded copies of each."""
        return max(_FEWEST_TUNED, self.for_rows / (8 * n_columns * n_copies))

    def for_fits(self, n_values: int, held: int) -> int | str | None:
        """The fits' `memory_limit`, if the table has so many values and such bytes are held."""
        if not self._on_cpu:
            return self.model.memory_limit
        if self.model.memory_limit is None:
            return int(max(_USUAL, 8 * n_values))
        return int(parse_size(self.model.memory_limit) - min(held, 2 * self.for_rows))
