"""`loop-optimize`: the passes on loop nests, in their order.

It simplifies only after a pass that has changed something, as a first call waits for all this.
"""

from collections.abc import Callable
from functools import partial

from xdsl.dialects import func

from .checks import hoist_checks
from .fuse import fuse
from .independence import mark_independent
from .interchange import interchange
from .loads import forward_loads, hoist_loads
from .passes import LoopPass
from .privatize import privatize
from .promote import promote
from .recurrences import release_states, solve_recurrences
from .simplify import simplify
from .skew import skew
from .tags import solve_tags
from .threads import parallelize
from .tile import tile
from .unroll import unroll

MOST_ROUNDS = 4
"""Each frees one more level of a nest."""

hoist_checked_loads = partial(hoist_loads, is_for_checks=True)


class OptimizePass(LoopPass):
    """Runs the passes on loop nests in their order, and simplifies between them."""

    name = "loop-optimize"

    def transform(self, function: func.FuncOp) -> bool:
        def run(*steps: Callable[[func.FuncOp], bool]) -> bool:
            has_changed = any([step(function) for step in steps])
            if has_changed:
                simplify(function)
            return has_changed

        simplify(function)
        run(forward_loads, hoist_checks)
        # An induction or an invariant load may be a subscript, whose check can then be hoisted.
        for _ in range(MOST_ROUNDS):
            if not run(solve_recurrences, solve_tags, release_states, hoist_checked_loads):
                break
            run(hoist_checks)
        run(unroll, fuse)
        run(forward_loads, privatize, interchange, skew)
        run(tile)
        run(promote, hoist_loads)
        run(mark_independent)
        run(parallelize)
        return False
