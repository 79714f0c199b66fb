"""Changes to a proved program, which are kept only if it is then proved to do the same."""

from collections.abc import Callable

from ...dialects.chunk import steps
from ...dialects.chunk.ops import ProgramOp, set_steps
from .prove import Proof, examine


def attempt(program: ProgramOp, before: Proof, change: Callable[[], object]) -> Proof | None:
    """The new proof, or None if the change is undone. It may only rearrange lists of steps."""
    saved = [(holder, holder.steps) for holder in steps.step_lists(program)]
    change()
    if all(holder.steps == ops for holder, ops in saved):
        return before
    after = examine(program)
    names = {finding.name for finding in before.findings}
    is_as_safe = all(finding.name in names for finding in after.findings)
    if is_as_safe and after.is_enclosed >= before.is_enclosed and after.outcome == before.outcome:
        return after
    for holder, ops in saved:
        set_steps(holder, ops)
    return None
