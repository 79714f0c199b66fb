"""Runs what the targets emit. Only `compiler`, `loop_compiler` and `startup` import xDSL.

Read `compiler` and `cache` (from IR to machine code), `entry_point` and `executable` (a call),
`thread_pool` (who runs it), and `meshes` and `sharded` (the arrays). `signals`, `locks` and `exits`
keep those safe under Ctrl-C, fork and shutdown. `loops` runs a loop function, and `startup`
quickens the first compile of one.
"""

import sys

from .signals import WholeImports

sys.meta_path.insert(0, WholeImports())
