"""Runs IR in NumPy, as the reference for what the compiler makes of it."""
