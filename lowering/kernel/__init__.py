"""Passes on kernels: fusion, tiling, buffer assignment, and the code of their tasks."""
