"""What the displays share of matplotlib: axes to draw on, and labels that fit."""

from abc import ABC, abstractmethod
from typing import Any, TypeVar

import numpy as np

_LONGEST_LABEL, _PANELS_IN_A_ROW = 26, 3
# An axis is logarithmic if half of the rows would lie in less than this share of a linear one.
_CROWDED = 0.12
Self = TypeVar("Self", bound="Display")


class Display(ABC):
    """Panels that are drawn into `axes_`."""

    axes_: np.ndarray

    @abstractmethod
    def _draw(self, ax: Any) -> None:
        """Set `axes_` and `figure_`, and draw."""

    def plot(self: Self, ax: Any = None) -> Self:
        """Draw the panels.

        Parameters
        ----------
        ax : array-like of matplotlib Axes, default=None
            Where to draw, one for each panel; None makes a new figure.

        Returns
        -------
        display : object
            This display.
        """
        self._draw(ax)
        return self


def axes_for(ax: Any, count: int, size: tuple[float, float], **layout: Any) -> np.ndarray:
    """The caller's axes, or `count` of a new figure that is so many inches wide and high."""
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("Plotting needs matplotlib: pip install matplotlib") from error
    if ax is None:
        axes = np.ravel(plt.subplots(figsize=size, layout="constrained", **layout)[1])
        for spare in axes[count:]:
            spare.remove()
        return axes[:count]
    axes = np.ravel(ax)
    if len(axes) != count:
        raise ValueError(f"ax must hold {count} axes, one for each panel. Got {len(axes)}.")
    return axes


def panels_for(ax: Any, count: int, y_label: str, height: float = 2.4) -> np.ndarray:
    """The caller's axes, or rows of panels so many inches high that share the vertical axis."""
    n_rows = -(-count // _PANELS_IN_A_ROW)
    n_columns = -(-count // n_rows)
    size = 0.8 + 3 * n_columns, 0.6 + height * n_rows
    panels = axes_for(ax, count, size, nrows=n_rows, ncols=n_columns, sharey=True)
    for axes in panels[::n_columns] if ax is None else panels[:1]:
        axes.set_ylabel(y_label)
    return panels


def fit_axis_to(axes: Any, values: np.ndarray, below_median: float = 0.5) -> None:
    """Suit the horizontal axis to these points, a share of which are below the column's median."""
    from matplotlib import dates, ticker

    if values.dtype.kind == "M":
        locator = dates.AutoDateLocator(minticks=2, maxticks=6)
        axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
        return
    low, middle, high = np.quantile(values, [0, below_median, 1])
    if low >= 0 and middle - low < _CROWDED * (high - low) and high > 30 * low:
        if low > 1e-9 * middle:
            axes.set_xscale("log")
        else:  # Zero has no logarithm, so the axis starts out linear.
            axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(middle)))
        axes.xaxis.set_major_formatter("{x:,.10g}")
    else:
        whole = not (values % 1).any()
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole))
        axes.ticklabel_format(axis="x", useOffset=False)


def label_of(name: Any, longest: int = _LONGEST_LABEL) -> str:
    """A column's name on one line. A long one loses its middle, as names often differ at an end."""
    text, half = " ".join(str(name).split()), longest // 2
    if len(text) > longest:
        text = f"{text[: half - 1]}…{text[-half:]}"
    return text.replace("$", r"\$")  # Between two of them, matplotlib would read a formula.
