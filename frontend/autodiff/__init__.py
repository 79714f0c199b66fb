"""Reverse-mode differentiation: records the backward pass of what an autodiff tape has noted.

Read `recording/tape.py` first. `backward` walks the tape from its end, and `pullbacks` records one
step for each of its pieces. The derivatives themselves are the compiler's.
"""
