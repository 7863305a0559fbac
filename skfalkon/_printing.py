"""How estimators print: big parameters by their size, and a fitted one by what it chose."""

import html
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils import estimator_html_repr

# A container whose text has more characters than this is printed by its size.
_LONGEST_VALUE = 80


class _Size(str):
    """Stands in for a container when it is printed, without quotes."""

    __repr__ = str.__str__


def _size_of(value: Any) -> _Size:
    if isinstance(value, np.ndarray):
        return _Size(f"<array of shape {value.shape}>")
    # A dict's length says nothing of its depth.
    return _Size(
        "<dict>" if isinstance(value, dict) else f"<{type(value).__name__} of {len(value)}>"
    )


def _abridged(estimator: Any) -> Any:
    """A copy that is only good for printing."""
    twin = object.__new__(type(estimator))
    vars(twin).update(vars(estimator))
    for name, value in estimator.get_params(deep=False).items():
        is_container = isinstance(value, np.ndarray | list | tuple | dict)
        if is_container and len(repr(value)) > _LONGEST_VALUE:
            vars(twin)[name] = _size_of(value)
    return twin


class _AbridgedRepr:
    """A `__repr__` that is short on an instance, and is scikit-learn's own on the class.

    A pipeline wraps the lines of a step only if the step's class has scikit-learn's `__repr__`.
    """

    def __get__(self, estimator: Any, owner: type) -> Any:
        method = BaseEstimator.__repr__
        return method if estimator is None else partial(method, _abridged(estimator))


class ShortRepr:
    """Prints a learned gamma, warp or schema by its size, as in ``warp=<list of 41>``."""

    __repr__: Any = _AbridgedRepr()


class Summary(NamedTuple):
    """A sentence, and a small table whose first row is its header."""

    headline: str
    rows: list[tuple[str, ...]]

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        lines = (
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
            for name, *cells in self.rows
        )
        return "\n".join([self.headline, *lines])

    def html(self) -> str:
        def line(row: tuple[str, ...], tag: str) -> str:
            name, *cells = map(html.escape, row)
            rest = "".join(f'<{tag} style="text-align: right">{cell}</{tag}>' for cell in cells)
            return f'<tr><{tag} style="text-align: left">{name}</{tag}>{rest}</tr>'

        header, body = line(self.rows[0], "th"), "".join(line(row, "td") for row in self.rows[1:])
        table = f"<table><thead>{header}</thead><tbody>{body}</tbody></table>"
        return f"<p>{html.escape(self.headline)}</p>{table}"


def score_name(scoring: Any, default: str) -> str:
    """What to call a `scoring` parameter, of which None means the `default`."""
    if scoring is None:
        return default
    return scoring if isinstance(scoring, str) else "score"


class Summarised:
    """In a notebook, a fitted estimator shows its summary. Its `repr` stays scikit-learn's."""

    #: Gives the summary, or None before `fit`.
    _summary: Callable[[], Summary | None]

    def _diagram(self) -> str:
        """The HTML that comes above the summary."""
        return str(estimator_html_repr(self))

    def _html(self) -> str:
        summary = self._summary()
        return self._diagram() + summary.html() if summary else str(estimator_html_repr(self))

    @property
    def _repr_html_(self) -> Callable[[], str]:
        if get_config()["display"] != "diagram":
            raise AttributeError("_repr_html_ needs sklearn.set_config(display='diagram').")
        return self._html

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        summary = self._summary()
        bundle = {"text/plain": f"{self!r}\n{summary.text()}" if summary else repr(self)}
        return bundle | ({"text/html": self._html()} if hasattr(self, "_repr_html_") else {})
