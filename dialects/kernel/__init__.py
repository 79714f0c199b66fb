"""The `kernel` dialect: loops over buffers."""
