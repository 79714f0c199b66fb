"""Passes on loop functions (see `dialects/loop/ops.py`). `pipeline` lists them in order.

The analyses, each of which builds on those before it:

- `structure`: loops, their carried values and their states;
- `forms`: linear forms of integers, and proofs about them, by `ranges` and `inequalities`;
- `aliases`: which memrefs may be the same;
- `dependences`: accesses, their strides, and the trips on which they meet;
- `carried`: inductions, reductions, last values and recurrences.

The passes that `optimize` runs, which build with `editing`:

- clean-up: `simplify` (with `folding` and `dead_code`), `loads`, `recurrences`, `tags`, `unroll`;
- `checks` puts one check before a nest, by `extremes` and `overflow`;
- the order of trips: `fuse`, then `interchange` and `tile` (with `distribution`), and `skew`;
- `promote` keeps elements in registers, and `privatize` gives trips their own scratch arrays;
- `independence`, and then `threads`, with `work` for its estimates and `undo` for failed checks.

`vectorize/`, `expand_math` and `polls` follow.
"""
