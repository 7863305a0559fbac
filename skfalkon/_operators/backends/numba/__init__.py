"""Compiled loops for CPUs."""

import os
from importlib import import_module
from typing import Any


def _compiler_lock() -> Any:
    # If another thread is in the middle of this import, that is waited for too.
    import_module(".backend", __name__)
    return import_module("numba.core.compiler_lock").global_compiler_lock


# A fork waits while another thread compiles. The child would otherwise inherit a compiler
# that is stopped halfway, and locked for good.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _compiler_lock().acquire(),
        after_in_parent=lambda: _compiler_lock().release(),
        after_in_child=lambda: _compiler_lock().release(),
    )
