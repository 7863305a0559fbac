"""Finds a frame's columns again by their headers."""

import difflib
from collections.abc import Sequence
from typing import Any

from .reading.cells import as_text
from .reading.levels import folded, level_of


def find_columns(wanted: Sequence[str], labels: Sequence[Any]) -> list[int] | None:
    """The place among the `labels` of each wanted header, or None if only order can tell.

    A header is matched by its exact text, then without regard to spaces, then to case.
    """
    texts = list(map(level_of, labels))
    places: dict[str, int] = {}
    for spelling in (str, as_text, folded):
        free: dict[str, list[int]] = {}
        for place in sorted(set(range(len(texts))) - set(places.values())):
            free.setdefault(spelling(texts[place]), []).append(place)
        for name in (name for name in wanted if name not in places):
            if len(found := free.pop(spelling(name), [])) > 1:
                raise ValueError(f"X has several columns named {name!r}. Drop the extra ones.")
            places |= {name: found[0]} if found else {}
    if not (missing := [name for name in wanted if name not in places]):
        return [places[name] for name in wanted]
    numbered = list(map(str, range(len(texts))))
    if not places and len(texts) == len(wanted) and numbered in (texts, list(wanted)):
        return None
    others = [text for place, text in enumerate(texts) if place not in places.values()]
    near = difflib.get_close_matches(missing[0], others, 1)
    hint = f" If {near[0]!r} is {missing[0]!r}, rename it." if near else ""
    raise ValueError(
        f"X lacks {len(missing)} of the columns that fit had: {missing[:10]}. Add them, with gaps "
        f"where the values are unknown.{hint}"
    )
