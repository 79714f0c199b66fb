"""Passes on loop functions (see `dialects/loop/ops.py`). `pipeline` lists them in order.

The analyses, each of which builds on those before it:

- `structure`: loops, their carried values and their states;
- `forms`: linear forms of integers, and proofs about them, by `ranges` and `inequalities`;
- `aliases`: which memrefs may be the same;
- `dependences`: accesses, their strides, and the trips on which they meet;
- `carried`: inductions, reductions, last values and recurrences.
"""
