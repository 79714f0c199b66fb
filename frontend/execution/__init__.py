"""Runs a recorded segment: in NumPy, or compiled by way of IR."""
