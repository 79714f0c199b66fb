"""IR out: LLVM IR, JSON plans and the NumPy interpreter.

`llvm_check` and `shards` do not import xDSL.
"""
