"""Compiled formulas for the GPUs that Triton does not serve."""
