"""From loop functions to the `llvm` dialect.

`conversion` is the pass. `converter` has what its patterns share, above all the exits. `blocks`
works out where memory may flow, for the patterns of `allocation`. `launches` has those for threads
and polls, and `patterns` the rest. `hints` says which loops LLVM is to unroll.
"""
