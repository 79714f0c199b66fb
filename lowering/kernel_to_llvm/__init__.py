"""Functions on buffers, and their tasks, become `llvm` functions."""
