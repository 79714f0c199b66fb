"""Collectives become launches of chunk programs."""
