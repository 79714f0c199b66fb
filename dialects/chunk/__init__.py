"""The `chunk` dialect: how one collective moves data.

Read `refs`, `ops` and `steps` for the IR, and then `language` and `assemble` for the Python that
writes it.
"""
