"""All that is particular to a CPU: its caches, its vectors, its threads and BLAS."""
