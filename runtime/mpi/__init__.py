"""Ranks that are MPI processes. Only a mesh with a `comm` imports this, and with it mpi4py.

Read `world` (how ranks agree on each call), `window` (shared memory), `executable` (a jitted call)
and `direct` (a lone collective). `faults` ends a job that cannot go on.
"""
