"""Collectives become launches of chunk programs.

`conversion` has the patterns, and `exchanges` the kernels that pack and unpack an exchange. `halos`
and `bypass` spare a rank the copy of what it keeps, where `uses` shows that to be safe.
"""
