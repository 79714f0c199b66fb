"""Ops, types, syntax, verifiers and builders, in a package for each dialect.

Start with `interfaces`, which is what passes may ask of an op. Then follow the levels: `trace`,
`dist`, `coll`, and `kernel` or `chunk`. `support` has what they share.

Some modules import no xDSL, so that a call that compiles nothing can use them. Among them are
`abi`, `dtypes`, `errors`, `extents`, `factors` and `mesh` in `support`, and `functions` and
`meanings` in `trace`.
"""
