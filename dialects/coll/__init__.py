"""The `coll` dialect: collectives in a per-rank program."""
