"""Passes on the collectives of a per-rank program, and its costs."""
