"""Passes on kernels that hold for any target: fusion (`fuse`) and buffer assignment (`buffers`).

`order`, `copies` and `parts` serve both. `swaps` removes the copies that loops end with.
"""
