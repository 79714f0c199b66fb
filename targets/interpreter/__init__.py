"""Runs IR in NumPy, as the reference for what the compiler makes of it.

`functions` starts a run, and `ranks` takes all ranks through a block. What each does by itself is
in `local`, `kernels` and `scalars`, and where they meet in `collectives` and `exchanges`. The
`llvm` dialect has an interpreter of its own.
"""
