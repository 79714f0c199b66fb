"""Users' own transforms and executors, written with NumPy functions."""
