"""Machine code: how it is made and loaded, and the LLVM IR of the runtime itself."""
