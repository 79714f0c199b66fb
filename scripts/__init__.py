"""The commands `mw-opt` and `mw-run`."""
