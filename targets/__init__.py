"""IR out: LLVM IR, JSON plans and the NumPy interpreter. `shards` does not import xDSL."""
