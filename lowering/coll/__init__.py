"""Passes that turn a per-rank program into kernels and chunk programs."""
