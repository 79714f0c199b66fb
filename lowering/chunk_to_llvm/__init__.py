"""Chunk programs become `llvm` functions."""
