"""Watches a jitted function's Python: what it reads, what it changes, and its plain arrays."""
