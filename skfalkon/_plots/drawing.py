"""What the displays share of matplotlib: axes to draw on, and labels that fit."""

from abc import ABC, abstractmethod
from typing import Any, TypeVar

import numpy as np

_LONGEST_LABEL = 26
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


def label_of(name: Any) -> str:
    """A column's name on one line. A long one loses its middle, as names often differ at an end."""
    text, half = " ".join(str(name).split()), _LONGEST_LABEL // 2
    if len(text) > _LONGEST_LABEL:
        text = f"{text[: half - 1]}…{text[-half:]}"
    return text.replace("$", r"\$")  # Between two of them, matplotlib would read a formula.
