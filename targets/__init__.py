"""IR out: LLVM IR, JSON plans, reports for people, and the NumPy interpreter.

`shards` does not import xDSL, so that a hit in the disk cache can use it.
"""
