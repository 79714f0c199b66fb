"""The model of Python's numbers and NumPy's scalars: their values, types and exceptions.

Read `operators.py` first. It finds out whose rules apply, and hands over to `integers.py`,
`floats.py` and `complexes.py` for Python's, or to `ufuncs.py` for NumPy's. `limbs.py` takes over
where an int passes 64 bits, and `casts.py` converts between kinds.

`library.py` and `math_functions.py` have the functions and methods of numbers. `random.py` finds
the draws, which are in `numpy_draws.py` and `python_draws.py` and share `drawing.py`.
"""
