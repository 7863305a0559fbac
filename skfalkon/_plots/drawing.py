"""What the displays share of matplotlib: axes to draw on, and labels that fit."""

from typing import Any

import numpy as np

_LONGEST_LABEL = 26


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
