"""The commands `mw-opt`, `mw-run` and `mw-plan`."""
