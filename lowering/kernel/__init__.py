"""Passes on kernels: fusion, buffer assignment and vectorisation."""
