"""Runs a list of recorded steps: interpreted in NumPy, or compiled by way of IR.

Read `steps` (the input), `job` and `run`. `programs` finds code for a job, by `budget` and
`generalize`. `interpret` is the one engine; `build_ir` and `shard_ir` lead to the other.
`symbolic` has the numbers that differ between replays, and `open_jobs` runs steps that hold them.
"""
