"""Bufferization: tensors become buffers, and ops become kernels."""
