"""Repeats a jitted call without running its Python, while its guards hold."""
