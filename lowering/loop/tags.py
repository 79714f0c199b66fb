"""`loop-solve-tags`: takes the tags of variables whose type changes off a loop's critical path.

After `worst = 0.0` and `worst = max(worst, x[i])`, a tag tells a `float` from an `np.float64`. It
has few values, so what a trip does to it is found by trying them all. If the trip only keeps it or
sets it to one constant, it is a latch. If it is set just when a maximum grows, it is not needed
within the loop at all.
"""

from itertools import product
from math import prod

from xdsl.dialects import builtin, func
from xdsl.ir import Operation, SSAValue

from .aliases import origins_of
from .editing import Emitter, Mapping
from .folding import computed
from .forms import predicate_of
from .passes import LoopPass
from .recurrences import replace_argument, start_of_trip
from .structure import (
    Carried,
    body_of,
    carried_of,
    constant_of,
    is_counted,
    maker_of,
    ops_of,
    ops_within,
    sources_of,
    terminator_of,
)

MOST_CASES = 64
"""Of a tag and of the other values that its next value depends on."""

_LOGIC = frozenset(f"arith.{name}" for name in "select cmpi andi ori xori".split())
_STRICT = ("ogt", "olt", "sgt", "slt", "ugt", "ult")


def _values_of(value: SSAValue) -> set[int] | None:
    if value.type == builtin.i1 and constant_of(value) is None:
        return {0, 1}
    leaves = [constant_of(origin) for origin in origins_of(value) if not sources_of(origin)]
    return None if None in leaves else {leaf for leaf in leaves if leaf is not None}


def _logic_of(loop: Operation, carried: Carried) -> list[Operation] | None:
    """The ops between the argument and its next value."""
    reached, ops = {carried.argument}, list[Operation]()
    for op in ops_of(body_of(loop)):
        if any(x in reached for inner in (op, *ops_within(op)) for x in inner.operands):
            reached.update(op.results)
            ops.append(op)
    needed, logic = {carried.following}, list[Operation]()
    for op in reversed(ops):
        if not needed.isdisjoint(op.results):
            needed.update(op.operands)
            logic.append(op)
    return logic[::-1] if logic and all(op.name in _LOGIC for op in logic) else None


def _make_latch(loop: Operation, carried: Carried) -> bool:
    """Make the next value `select(is_set, constant, tag)`, if that is what it comes to."""
    if (logic := _logic_of(loop, carried)) is None or len(logic) == 1:
        return False
    known = {carried.argument, *(op.results[0] for op in logic)}
    inputs = list(dict.fromkeys(x for op in logic for x in op.operands if x not in known))
    tags, *domains = (_values_of(value) or set[int]() for value in (carried.argument, *inputs))
    if not 0 < len(tags) * prod(map(len, domains)) <= MOST_CASES:
        return False

    def following(tag: int, case: tuple[int, ...]) -> int:
        values = dict(zip((carried.argument, *inputs), (tag, *case)))
        for op in logic:
            values[op.results[0]] = computed(op, [values[x] for x in op.operands])
        return values[carried.following]

    cases = list(product(*domains))
    setting = [case for case in cases if any(following(tag, case) != tag for tag in tags)]
    constant, *others = {following(tag, case) for tag in tags for case in setting} or {None}
    if constant is None or others or tags == {constant}:
        return False
    end = terminator_of(body_of(loop))
    build, type_ = Emitter(end), carried.argument.type
    deciding = [
        value
        for index, value in enumerate(inputs)
        if value.type == builtin.i1 and setting == [case for case in cases if case[index]]
    ]
    if deciding:
        is_set = deciding[0]
    else:
        mapping: Mapping = {carried.argument: build.constant(min(tags - {constant}), type_)}
        for op in logic:
            build.copy(op, mapping)
        is_set = build.compare("eq", mapping[carried.following], build.constant(constant, type_))
    latch = build.select(is_set, build.constant(constant, type_), carried.argument)
    end.operands[carried_of(loop).index(carried)] = latch
    return True


def _only_moves(carried: Carried, test: Operation) -> bool:
    """Whether the value changes, always in one direction, just when the test holds."""
    candidate, predicate = test.operands[0], predicate_of(test)
    if test.operands[1] is not carried.argument or predicate not in _STRICT:
        return False
    if (select := maker_of(carried.following, "arith.select")) is not None:
        return tuple(select.operands) == (test.results[0], candidate, carried.argument)
    inner = maker_of(candidate, "scf.for")
    if inner is None or candidate is not carried.following:
        return False
    (within,) = (x for x in carried_of(inner) if x.result is candidate)
    tests = [use.operation for use in within.argument.uses if use.operation.name == test.name]
    return within.initial is carried.argument and any(
        predicate_of(x) == predicate and _only_moves(within, x) for x in tests
    )


def _follow_extreme(loop: Operation, tag: Carried) -> bool:
    """If the latch is set whenever a maximum grows, that maximum tells whether it has been."""
    latch = maker_of(tag.following, "arith.select")
    if latch is None or latch.operands[2] is not tag.argument or not tag.result.first_use:
        return False
    test, constant = (
        maker_of(latch.operands[0], "arith.cmpf", "arith.cmpi"),
        constant_of(latch.operands[1]),
    )
    extremes = [x for x in carried_of(loop) if test is not None and _only_moves(x, test)]
    if test is None or constant is None or not extremes:
        return False

    def tag_for(build: Emitter, value: SSAValue) -> SSAValue:
        has_moved = build.compare(predicate_of(test), value, extremes[0].initial)
        return build.select(has_moved, build.constant(constant, tag.initial.type), tag.initial)

    tag.result.replace_all_uses_with(tag_for(Emitter.after(loop), extremes[0].result))
    replace_argument(loop, tag, tag_for(start_of_trip(loop), extremes[0].argument))
    return True


def _solve(loop: Operation, index: int) -> bool:
    return any([step(loop, carried_of(loop)[index]) for step in (_make_latch, _follow_extreme)])


def solve_tags(function: func.FuncOp) -> bool:
    loops = [op for op in reversed(ops_within(function)) if op.results and is_counted(op)]
    tags = [(loop, x.index) for loop in loops for x in loop.results if x.type == builtin.i8]
    return any([_solve(loop, index) for loop, index in tags])


class SolveTagsPass(LoopPass):
    """Takes the tags of variables whose type changes off a loop's critical path."""

    name = "loop-solve-tags"

    def transform(self, function: func.FuncOp) -> bool:
        return solve_tags(function)
