"""Writes an estimator's constructor from its annotated attributes, so each is listed only once."""

import inspect
from abc import update_abstractmethods
from dataclasses import dataclass
from typing import TYPE_CHECKING

# For each estimator class, a dataclass with its parameters.
_twins: dict[type, type] = {}

if TYPE_CHECKING:
    with_constructor = dataclass
else:

    def with_constructor(cls: type) -> type:
        """Give the class the `__init__` that `dataclass` would, without making it a dataclass.

        Dask and other libraries copy and hash a dataclass by its fields, which would lose the fit.
        """
        annotations = inspect.get_annotations(cls)
        defaults = {name: vars(cls)[name] for name in annotations if name in vars(cls)}
        bases = tuple(_twins[base] for base in cls.__bases__ if base in _twins)
        members = {"__annotations__": annotations, "__module__": cls.__module__, **defaults}
        _twins[cls] = dataclass(type(cls.__name__, bases, members))
        cls.__init__ = _twins[cls].__init__
        return update_abstractmethods(cls)
