"""The model of Python's numbers and NumPy's scalars: their values, types and exceptions.

Read `operators.py` first. It finds out whose rules apply, and hands over to `integers.py`,
`floats.py` and `complexes.py` for Python's, or to `ufuncs.py` for NumPy's. `casts.py` converts
between kinds. `library.py` has the functions and methods of numbers, and `random.py` the draws.
"""
