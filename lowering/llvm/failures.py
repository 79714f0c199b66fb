"""The statuses by which a function on buffers, or one of its tasks, fails."""

from xdsl.ir import Operation, SSAValue

from ...dialects.support.abi import Failure
from ...dialects.support.entry_points import failure_status
from ...dialects.support.errors import location_of
from .builder import STATUS, FunctionBuilder


def status_of(
    build: FunctionBuilder, op: Operation, message: str, exception: str = "ValueError"
) -> SSAValue:
    """The status for which the caller raises this exception, at the op's place."""
    failure = Failure(exception, message, location_of(op))
    return build.number(failure_status(build.declarations.module, failure), STATUS)
