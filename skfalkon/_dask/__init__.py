"""Everything that knows Dask. Its modules import Dask, so they are loaded only for Dask input."""

import sys
from typing import Any


def is_dask(data: Any) -> bool:
    """Whether this is a Dask array, DataFrame or Series. Asking does not import Dask."""
    # The package's name tells them from wrappers such as xarray's, which NumPy converts.
    return (
        "dask" in sys.modules
        and type(data).__module__.startswith("dask")
        and hasattr(type(data), "ndim")
    )


def computed(data: Any) -> Any:
    return data.compute() if is_dask(data) else data
