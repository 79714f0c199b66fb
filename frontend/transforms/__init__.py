"""Users' own transforms and executors, written with NumPy functions.

Read `ops` (an op as the user sees it), `inlining` (a NumPy function as IR), `substitution`,
`executors`, and `altering`, which applies them for `mw.jit`.
"""
