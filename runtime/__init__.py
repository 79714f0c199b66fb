"""Runs what the targets emit. Only `compiler` imports xDSL."""
