"""Passes on kernels that hold for any target: fusion, bounds checks and buffer assignment."""
