"""Passes, a folder per level, and the named pipelines that chain them."""
