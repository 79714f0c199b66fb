"""Ranks that are MPI processes. Only a mesh with a `comm` imports this, and with it mpi4py."""
