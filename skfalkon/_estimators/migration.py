"""Brings an estimator's saved state from each earlier format to the next."""

from typing import Any

from .._model import Link

State = dict[str, Any]


def from_format_1(state: State) -> State:
    """Format 1 spread the model over several attributes, and its link was one factor."""
    if "_map_factors" not in state:  # It was never fitted.
        return state
    scale, *mixing = state.pop("_map_factors")
    shift = state.pop("_map_shift")
    stages = [("shift", shift)] * (shift is not None) + [("scale", scale)]
    stages += [("mix", matrix) for matrix in mixing]
    del state["_mapped_centers"]
    if "_sharpness" in state:
        state["_link"] = Link.linear(state.pop("_sharpness")).state()
    if "_stream" in state:
        sums = dict(state["_stream"]["sums"])
        sample = (arrays := sums.pop("sample")) and ("uniform", *arrays)
        state["_stream"] = state["_stream"] | {"sample": sample, "sums": sums}
    state["_model"] = {
        "kernel": (state.pop("kernel_"), *state.pop("_kernel_constants")),
        "input_map": {"stages": stages, "keep_sparse": state.pop("_map_keeps_sparse")},
        "centers": state.pop("centers_"),
        "precision": state.pop("dtype_"),
        "dual_coef": state.pop("dual_coef_", None),
        "intercept": state.pop("intercept_", None),
    }
    return state


def from_format_2(state: State) -> State:
    """Format 2 had no warps."""
    state["warp"] = None
    if "_model" in state:
        state["warp_"] = None
    if "_stream" in state:
        stream = state["_stream"]
        state["_stream"] = stream | {"fixed": stream["fixed"] | {"warp": None}}
    return state


def from_format_3(state: State) -> State:
    """Format 3 had no spreads."""
    if "_stream" in state:
        state["_stream"] = state["_stream"] | {"uncertainty": False}
    return state


def from_format_5(state: State) -> State:
    """A stream of format 5 measured its drift. It goes on with the centres that it has."""
    if "_stream" in state:
        state["_stream"] = {key: each for key, each in state["_stream"].items() if key != "drift"}
    return state
