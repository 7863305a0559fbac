"""Compiled programs for GPUs with tensor cores."""
