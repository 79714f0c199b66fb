"""All that knows the memory layout of CPython's and NumPy's objects.

Read `headers`, then `objects` with `calls.ll` (calls with no Python frame), and `reads` with
`reads.ll` (guards). `words` and `entries`, with their `.ll` files and `boxes.ll`, enter and leave
loop functions. `draws` with `draws.ll` reaches the state of random generators.
"""
