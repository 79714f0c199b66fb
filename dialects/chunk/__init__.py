"""The `chunk` dialect: how one collective moves data."""
