"""The `loop` dialect: Python's loops over memory.

`ops` has what staging makes, `launches` what passes add for threads and Ctrl-C, `exits` the reasons
to leave, and `frames` how the compiled function is called.
"""
