"""NumPy's arrays within staged code, whose extents and offsets may depend on loop counters.

An operation checks all that NumPy would raise for, and then gives a view, an `Expression` that its
user fuses, or a loop nest over memory.

Read `extents` (proofs and guesses), `nests`, `layouts`, `views` and `memory` first. `conversion`,
`broadcasting` and `assignment` build on them, and all the models on those: `indexing` with `slices`
and `gathers`, `operators` with `ufuncs`, and the families that `library` lists by NumPy's names.
"""
