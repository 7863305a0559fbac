"""What a search knows of the rows that an encoder is fitted on, and X and y do not say."""

from dataclasses import dataclass

import numpy as np

from .._data.structure import Structure


@dataclass(frozen=True)
class FitContext:
    """Steers the target encodings. Each field that is None is unknown."""

    #: The groups or the time order that the folds must respect.
    structure: Structure | None = None
    #: The rows' weights in the means of the target.
    sample_weight: np.ndarray | None = None
    #: Whether y holds classes, and not numbers.
    classification: bool | None = None
    #: The encoder's place in a pipeline, as the name of a parameter.
    path: str = ""
