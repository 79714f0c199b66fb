"""Records a jitted call, and later repeats it without its Python, while its guards hold.

Read `recorded_call` (the first call), `replay` (the later ones) and `history` (which to make).
`shortcut` does the simplest replays in native code.
"""
