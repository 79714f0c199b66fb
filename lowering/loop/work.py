"""Estimates how much a loop computes, from its bounds. The estimates steer only speed."""

from xdsl.ir import Block, Operation, SSAValue

from .extremes import Extremes
from .structure import FOR, IF, LOAD, STORE, TRAPPING, WHILE, blocks_of, body_of, is_counted, ops_of

UNKNOWN_TRIPS = 24
"""Of a loop whose bounds are data: about a sparse row, or an iteration that converges."""

_COSTS = {"arith.divf": 4, "math.sqrt": 4, "math.absf": 1, LOAD: 1, STORE: 1}
_COSTS |= dict.fromkeys(TRAPPING, 8) | {"loop.external": 40, "loop.draw": 16, "func.call": 16}
_FUNCTION_COST = 16
"""Of the rest of `math`, in additions."""
_FREE = ("loop.", "scf.", "arith.constant")


def cost_of(op: Operation) -> int:
    """Of one execution, without the regions."""
    if (cost := _COSTS.get(op.name)) is not None:
        return cost
    return _FUNCTION_COST if op.name.startswith("math.") else int(not op.name.startswith(_FREE))


def _of_block(block: Block, nest: Extremes) -> tuple[int, list[SSAValue]]:
    """A constant, and terms that are known at run time."""
    fixed, terms = 0, list[SSAValue]()
    for op in ops_of(block):
        fixed += cost_of(op)
        if op.name == IF:
            arms = [_of_block(arm, nest) for arm in blocks_of(op)]
            fixed += max(cost for cost, _ in arms)
            terms += [term for _, found in arms for term in found]
        elif op.name in (FOR, WHILE):
            work = work_of(op, nest)
            fixed += work if isinstance(work, int) else 0
            terms += [] if isinstance(work, int) else [work]
    return fixed, terms


def work_of(loop: Operation, nest: Extremes) -> int | SSAValue:
    """The operations of a loop of the nest. Inner loops count with their most trips."""
    build, trips = nest.build, None
    if is_counted(loop):
        trips = nest.forms.trips(loop)
        trips = trips if loop is nest.loop else nest.greatest(trips, loop)
    trips = UNKNOWN_TRIPS if trips is None else trips
    fixed, terms = _of_block(body_of(loop), nest)
    if isinstance(trips, int) and not terms:
        return min(max(trips, 0) * fixed, 2**62)
    trip = build.value_of(fixed)
    for term in terms:
        trip = build.apply("arith.addi", trip, term)
    count = build.apply("arith.maxsi", build.value_of(trips), build.value_of(0))
    return build.apply("arith.muli", count, trip)
