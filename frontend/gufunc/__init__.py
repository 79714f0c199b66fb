"""Generalised ufuncs, for `mw.vectorize`. A core is the function for one element of the batch.

Read `options` and `core`, then `compiling` (by numba), `shapes`, and `core_ir` (the call as IR).
`program` runs a core outside any trace, and `in_numba` from code that numba compiles.
"""
