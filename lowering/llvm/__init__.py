"""What the conversions to the `llvm` dialect share."""
