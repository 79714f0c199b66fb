"""Algorithms for collectives, their proof, and their export."""
