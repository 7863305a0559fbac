"""Formulas that KeOps compiles, for callers who ask for it by name."""
