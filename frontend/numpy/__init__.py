"""NumPy's interface on traced arrays: how each function is recorded."""
