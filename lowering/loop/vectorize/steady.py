"""The trips of an `scf.while` that go on, as an `scf.for`: searches, and `while i < n`.

Each branch that could end the loop becomes a check that it does not. That loop serves only as the
pattern for the vector code, which runs ahead of the `scf.while` until a group fails.
"""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects import builtin
from xdsl.ir import Block, Operation, SSAValue

from ....dialects.loop.exits import SPECULATED
from ....dialects.loop.ops import CheckOp
from ....dialects.support.linear import LEAST
from ....dialects.support.syntax import NumberAttr
from ..editing import Emitter, Mapping
from ..forms import Forms, predicate_of
from ..structure import (
    blocks_of,
    body_of,
    carried_of,
    is_inside,
    maker_of,
    ops_of,
    state_of,
    terminator_of,
)
from .ways import MERGES, Way

_SWAPPED = {"sgt": "slt", "sge": "sle"}
_NEGATED = {"sge": "slt", "sgt": "sle", "sle": "sgt", "slt": "sge"}


class Steady(NamedTuple):
    loop: Operation
    """Its counter stands for one of the carried values, and it carries the others."""
    counter: int
    """The position of that one."""


def _bound(loop: Operation, way: Way, forms: Forms) -> tuple[SSAValue, int, SSAValue, int] | None:
    """A condition `counter + margin < limit`, the counter's position, the limit and the margin."""
    for condition in way.tested:
        if (test := maker_of(condition, "arith.cmpi")) is None:
            continue
        predicate, (left, right) = predicate_of(test), test.operands
        predicate = predicate if way.truths[condition] else _NEGATED.get(predicate)
        if predicate in _SWAPPED:
            predicate, left, right = _SWAPPED[predicate], right, left
        if predicate not in ("slt", "sle") or left.type != builtin.i64 or is_inside(right, loop):
            continue
        for position, carried in enumerate(carried_of(loop)):
            if carried.argument.type == builtin.i64:
                counter = forms.of(carried.argument)
                margin = forms.of(way.resolved(left)) - counter
                if margin in (0, 1) and forms.of(way.resolved(carried.following)) - counter == 1:
                    return condition, position, right, int(margin == 1)
    return None


def steady_trips(loop: Operation, forms: Forms) -> Steady | None:
    """It is put before the `scf.while`, for the analyses. The caller must take it out again."""
    way, carried, state = Way(loop), carried_of(loop), state_of(loop)
    if state is None or (bound := _bound(loop, way, forms)) is None:
        return None
    condition, position, limit, margin = bound
    way.tested.remove(condition)
    counter = carried.pop(position)
    build = Emitter(loop)
    if margin:
        limit = build.apply("arith.maxsi", limit, build.value_of(LEAST + 1))
        limit = build.apply("arith.subi", limit, build.value_of(1))
    steady = build.loop(counter.initial, limit, [x.initial for x in carried])
    end = terminator_of(body_of(steady))
    build = Emitter(end)
    mapping: Mapping = dict(zip((x.argument for x in (counter, *carried)), body_of(steady).args))
    trip = build.copy(state, mapping).results[0]

    def check(values: list[SSAValue]) -> None:
        for value in (value for value in values if value in way.tested):
            holds = mapping.get(value, value)
            holds = holds if way.truths[value] else build.negation(holds)
            build.create(CheckOp, (trip, holds), reason=NumberAttr(SPECULATED))

    def copy(block: Block) -> None:
        for op in ops_of(block)[block is body_of(loop) : -1]:
            if op.name not in MERGES or op.operands[0] not in way.truths:
                build.copy(op, mapping)
            else:
                for arm in blocks_of(op)[not way.truths[op.operands[0]] :][:1]:
                    copy(arm)
                mapping.update({x: mapping.get(y := way.resolved(x), y) for x in op.results})
            check(list(op.results))

    check([x for x in way.tested if not is_inside(x, loop) or x in body_of(loop).args])
    copy(body_of(loop))
    end.operands = [mapping.get(x.following, x.following) for x in carried]
    return Steady(steady, position)
