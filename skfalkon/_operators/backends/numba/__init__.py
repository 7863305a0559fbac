"""Compiled loops for CPUs.

Those for dense rows are written out for the kernel in use, and handed straight to Numba's LLVM.
That takes a fraction of a second, so they need no cache. Numba itself compiles the sparse loop.
"""
