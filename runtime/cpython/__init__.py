"""All that knows the memory layout of CPython's and NumPy's objects."""
