"""Machine code: `machine_code` makes and loads it, and `library` links it with the `.ll` files."""
