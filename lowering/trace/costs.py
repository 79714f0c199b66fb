"""Which `trace` ops take less time than the memory traffic for their result, on any target."""

from xdsl.ir import SSAValue

from ...dialects.support.extents import product
from ...dialects.support.shaped import shape_of
from ...dialects.support.sizes import ranges_at
from ...dialects.trace import ops as trace

_CHEAP_FUNCTIONS = frozenset(
    "add subtract multiply negative positive absolute square maximum minimum "
    "less less_equal greater greater_equal equal not_equal "
    "bitwise_and bitwise_or bitwise_xor invert".split()
)


def is_cheap(op: object) -> bool:
    """Whether it is elementwise, and takes about one instruction for each element."""
    if isinstance(op, trace.FunctionOp):
        return op.FUNCTION.name in _CHEAP_FUNCTIONS
    return isinstance(op, trace.CastOp | trace.WhereOp)


def elements(value: SSAValue) -> int:
    return ranges_at(value.owner).typical(product(shape_of(value)))
