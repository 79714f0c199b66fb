"""Ops, types, syntax, verifiers and builders.

The modules `abi`, `dtypes`, `elementwise`, `errors`, `extents`, `factors` and `mesh` do not
import xDSL, so that the recorder and the runtime can use them when nothing needs compiling.
"""
