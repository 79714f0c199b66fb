"""Watches a jitted function's Python: what it reads, what it changes, and its plain arrays.

Everything here is a list of what is modelled: instructions, functions, methods, descriptors and
kinds of operands. Whatever is not on a list runs through `Watcher.opaque`, exactly as it would
without `jit`, and keeps the call from being replayed.

Read `watcher` and its `guards`; then `instrument`, which rewrites bytecode to apply `hooks`. They
hand over to `attributes`, `operators`, `iteration`, `containers` and, by `Watcher.resolve`,
`calls`.

Numbers that change are symbolic: `changes` says which, `reads` and `variables` make them so, and
`numbers` computes with them. `stores` has what the call assigns to objects from outside.
"""
