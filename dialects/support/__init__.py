"""What the dialects share: extents, dtypes, meshes, types, syntax and errors."""
