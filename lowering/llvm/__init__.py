"""The lowerings to the `llvm` dialect."""
