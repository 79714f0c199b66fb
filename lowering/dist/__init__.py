"""Passes that place tensors on a mesh and partition the program."""
