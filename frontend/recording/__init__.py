"""Writes array operations down, and runs them a segment at a time."""
