"""The compiler's settings, and the small pieces that compiled code shares."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from ...._runtime.forks import awaited_locks
from .cache import OptionalCache

# A child forked while another thread compiles would find the compiler locked for good.
awaited_locks.append(global_compiler_lock)


def compiled(reorder_sums: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Compile at first use, without the GIL, and cache on disk where possible."""
    fastmath = {"contract", "nsz"} | ({"reassoc"} if reorder_sums else set())
    options: dict[str, Any] = {"nogil": True, "fastmath": fastmath, "error_model": "numpy"}

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(**options)(function)
        with suppress(RuntimeError):  # Neither the package nor the user's cache is writable.
            dispatcher._cache = OptionalCache(function)
        return dispatcher

    return decorate


@intrinsic
def like(context: Any, model: Any, value: Any) -> Any:
    """`value` in the type of `model`: a bare constant would promote to float64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[1], value, model)

    return model(model, value), generate


def multiply_add(builder: Any, x: Any, y: Any, z: Any) -> Any:
    """The instructions for x·y + z, which LLVM may fuse."""
    return builder.fadd(builder.fmul(x, y, flags=["contract"]), z, flags=["contract"])


def broadcast(builder: Any, number: Any, width: int) -> Any:
    """The instructions for a vector of `width` copies of a number."""
    lane = ir.IntType(32)
    first = builder.insert_element(ir.VectorType(number.type, width)(None), number, lane(0))
    return builder.shuffle_vector(first, first, ir.VectorType(lane, width)(None))
