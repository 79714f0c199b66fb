"""Records a jitted call, and later repeats it without its Python, while its guards hold.

Read `recorded_call` (the first call), `replay` (the later ones) and `history` (which to make).
A replay starts with its `inputs` and ends with its `recipe`. `misses` says why one fails.
`shortcut` does the simplest replays in native code.
"""
