"""The `trace` dialect: tensor ops with NumPy's meaning."""
