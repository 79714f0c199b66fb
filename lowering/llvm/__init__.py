"""What the two conversions to the `llvm` dialect share."""
