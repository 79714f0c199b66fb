"""`mw.vectorize`: generalised ufuncs whose cores numba compiles."""
