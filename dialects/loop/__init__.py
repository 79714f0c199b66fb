"""The `loop` dialect: Python's loops over memory. `ops` has the ops, and `exits` what they tell."""
