"""The most that Meshwright takes on. Each lies well above real use, and past it comes a refusal."""

MOST_FILE_BYTES = 128 * 2**20
"""Of IR, a plan or a topology, and of IR with its aliases written out."""

MOST_NESTING = 64
"""Of brackets in such a file."""

MOST_DIMENSIONS = 64
"""Of a tensor, as in NumPy."""

MOST_ELEMENTS = 2**59
"""Of a tensor, so that its bytes can be counted in 64 bits."""

MOST_TERMS = 2**16
"""Of an extent, once its products are multiplied out."""

MOST_INTEGER_BITS = 4096
MOST_LANES = 1024

MOST_MESH_RANKS = 2**20
MOST_MESH_AXES = 8

MOST_LOCAL_RANKS = 1024
"""Each is a thread."""

MOST_INLINED_OPS = 50_000
"""That are copied from functions which cannot stay calls."""
