"""How chunk programs are built, proved, and prepared for MSCCL++ or for CPU ranks.

Build: `choice` picks one of the `algorithms`, which say only what moves. `synchronize` adds signals
and waits, `fuse` and `prune` tidy up, and `replicate` runs several instances side by side.

Prove: `prove` runs the program once (`schedule`) at each chunk size that matters (`sizes`), derives
happens-before (`clocks`), and then checks for `races` and for the collective's `postcondition`.

Export: `legalize` fits a program to the ops of a JSON plan (`plan_ops`), and `executor_checks`
finds what MSCCL++ would still run wrongly. For CPU ranks, `flatten` gives each rank one block.
"""
