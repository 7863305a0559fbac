"""The units and multipliers that follow a number, and how they convert into each other."""

import math
import re
from functools import lru_cache

#: What these words and signs multiply a number by.
MULTIPLIERS = {
    **dict.fromkeys(["k", "thousand"], 1e3),
    **dict.fromkeys(["lakh", "lac"], 1e5),
    **dict.fromkeys(["m", "M", "mm", "mn", "mio", "million"], 1e6),
    **dict.fromkeys(["cr", "crore"], 1e7),
    **dict.fromkeys(["b", "g", "bn", "billion"], 1e9),
    **dict.fromkeys(["t", "tn", "trillion"], 1e12),
    **{"%": 1e-2, "‰": 1e-3},
}
#: These multipliers can also be a column's unit, as "m" is for metres.
ALSO_UNITS = frozenset(["m", "M", "mm", "b", "g", "t", "cr", "%", "‰"])
# Each has the units of one measure, by their size. The names in one key mean the same.
_MEASURES: tuple[dict[str, float], ...] = (
    {"day d": 1, "week wk": 7, "month mo mth m": 365.25 / 12, "year yr y": 365.25},
    {"mg": 1e-3, "g gram": 1, "kg kilo": 1e3, "t tonne": 1e6, "oz": 28.3495, "lb pound": 453.592},
    {"mm": 1e-3, "cm": 1e-2, "m metre meter": 1, "km": 1e3}
    | {"in inch": 0.0254, "ft foot feet": 0.3048, "yd yard": 0.9144, "mi mile": 1609.344},
    {"ml": 1e-3, "cl": 1e-2, "l litre liter": 1},
    {"b byte": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12},
    {"st nd rd th": 1},
    {"person people": 1},
    {"child children": 1},
)


@lru_cache(1024)
def singular(unit: str) -> str:
    """What a unit's singular and its plural have in common, in lower case."""
    ending = r"(?<=[^\W\d_]{2})(\(s\)|(ies|[ey]s?|(?<!s)s)\b)"
    return re.sub(ending, "", unit.lower().replace("e(s)", "es").rstrip("."))


_SIZES = [
    {singular(name): size for names, size in measure.items() for name in names.split()}
    for measure in _MEASURES
]


@lru_cache(1024)
def conversion(unit: str, into: str) -> float:
    """How many of `into` make one `unit`, or NaN if they measure different things."""
    if (unit := singular(unit)) == (into := singular(into)):
        return 1.0
    ratios = (sizes[unit] / sizes[into] for sizes in _SIZES if unit in sizes and into in sizes)
    return next(ratios, math.nan)
