"""Collective plans from Python: writing, checking, running and choosing them."""
