"""Logs the stores of trips that run ahead of their turn, so that they can be taken back.

Each execution of a store has a slot of its own, in the order of the program. Before it stores, it
writes the element's position and old value there. Until then the slot is `UNUSED`.
"""

from typing import NamedTuple

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects.loop import ops as loop
from ...dialects.support.linear import LEAST, Integer, terms_of
from .aliases import is_private
from .editing import Emitter, mark
from .extremes import Extremes
from .structure import (
    IF,
    LOOPS,
    STORE,
    ancestors,
    blocks_of,
    body_of,
    counter_of,
    is_counted,
    is_inside,
    ops_of,
    ops_within,
    terminator_of,
)
from .work import cost_of

UNUSED = LEAST
"""No element has this position."""
MOST_LOGS = 3
"""Each has two loops of its own to compile."""
LEAST_COST = 24
"""Of the trip around a store, which logging makes about four times as dear."""


class Layout(NamedTuple):
    """The slots of one trip, for the stores into one memory."""

    size: Integer
    slots: dict[Operation, Integer]


def _memory_of(store: Operation) -> SSAValue:
    return loop.view_of(store.operands[0]).memory


def _is_seldom(store: Operation) -> bool:
    nearest = next(holder for holder in ancestors(store) if holder.name in LOOPS)
    inner = ops_within(nearest)
    return any(op.name in LOOPS for op in inner) or sum(map(cost_of, inner)) >= LEAST_COST


def _layout(block: Block, stores: set[Operation], nest: Extremes) -> Layout | None:
    size: Integer = 0
    slots: dict[Operation, Integer] = {}
    for op in ops_of(block):
        if op in stores:
            slots[op], size = size, size + 1
        if stores.isdisjoint(ops_within(op)):
            continue
        for inner in blocks_of(op):
            if (found := _layout(inner, stores, nest)) is None:
                return None
            first, count = size, found.size
            if op.name != IF:
                most = nest.greatest(nest.forms.trips(op), op) if is_counted(op) else None
                if most is None or not isinstance(count, int) or not nest.limit([most * count]):
                    return None
                trip = nest.forms.variable(counter_of(op)) - nest.forms.of(op.operands[0])
                if terms_of(most):
                    clamped = nest.build.apply("arith.maxsi", *map(nest.build.value_of, (most, 0)))
                    most = nest.forms.variable(clamped)
                first, count = size + trip * count, most * count
            slots |= {store: first + slot for store, slot in found.slots.items()}
            size += max(count, 0) if isinstance(count, int) else count
    return Layout(size, slots)


def layouts_of(nest: Extremes) -> dict[SSAValue, Layout] | None:
    """By memory. None if the stores cannot be logged, or only at too great a cost."""
    stores: dict[SSAValue, set[Operation]] = {}
    for op in ops_within(nest.loop):
        if op.name != STORE:
            continue
        if not is_inside(memory := _memory_of(op), nest.loop):
            if not _is_seldom(op):
                return None
            stores.setdefault(memory, set()).add(op)
        elif not is_private(memory, nest.loop):
            return None
    layouts: dict[SSAValue, Layout] = {}
    for memory, ops in stores.items():
        layout = _layout(body_of(nest.loop), ops, nest)
        if layout is None or len(stores) > MOST_LOGS:
            return None
        layouts[memory] = layout
    return layouts


def _flat_view(build: Emitter, memory: SSAValue, element: Attribute) -> SSAValue:
    type_ = loop.ViewType((1, str(element)))
    return build.value(loop.ViewOp, (memory, build.value_of(0), build.value_of(1)), type_)


class Log:
    """For up to so many trips of a loop. It is allocated before that loop."""

    def __init__(self, nest: Extremes, memory: SSAValue, layout: Layout, trips: SSAValue) -> None:
        build, self._forms, self._layout = nest.build, nest.forms, layout
        self._element = next(iter(layout.slots)).operands[-1].type
        self._trip_size = build.value_of(layout.size)
        self._size = nest.multiplied(self._forms.variable(trips), layout.size)

        def allocated(element: Attribute) -> SSAValue:
            operands = (nest.state(), build.value_of(self._size))
            block = build.value(loop.AllocOp, operands, loop.memory_type(element))
            return _flat_view(build, block, element)

        self._positions, self._old = allocated(builtin.i64), allocated(self._element)
        self._memory = _flat_view(build, memory, self._element)

    def _each_slot(self, build: Emitter) -> tuple[SSAValue, Emitter]:
        slots = build.loop(build.value_of(0), build.value_of(self._size))
        mark(slots, loop.CAREFUL)
        return counter_of(slots), Emitter(terminator_of(body_of(slots)), self._forms)

    def clear(self, build: Emitter) -> None:
        slot, build = self._each_slot(build)
        build.create(loop.StoreOp, (self._positions, slot, build.value_of(UNUSED)))

    def record(self, counter: SSAValue, first: SSAValue) -> None:
        """Have the stores write it, on the trips of a loop from `first` on."""
        for store, offset in self._layout.slots.items():
            build, (view, *subscripts, _) = Emitter(store, self._forms), store.operands
            trip = build.apply("arith.subi", counter, first)
            start = build.apply("arith.muli", trip, self._trip_size)
            slot = build.apply("arith.addi", start, build.value_of(offset))
            position = loop.view_of(view).offset
            for stride, subscript in zip(loop.view_of(view).strides, subscripts):
                step = build.apply("arith.muli", stride, subscript)
                position = build.apply("arith.addi", position, step)
            old = build.value(loop.LoadOp, (view, *subscripts), self._element)
            build.create(loop.StoreOp, (self._old, slot, old))
            build.create(loop.StoreOp, (self._positions, slot, position))

    def restore(self, build: Emitter) -> None:
        """From the last slot to the first."""
        count, build = self._each_slot(build)
        slot = build.value_of(self._size - 1 - self._forms.variable(count))
        position = build.value(loop.LoadOp, (self._positions, slot), builtin.i64)
        branch = build.branch(build.compare("ne", position, build.value_of(UNUSED)))
        build = Emitter(terminator_of(body_of(branch)))
        old = build.value(loop.LoadOp, (self._old, slot), self._element)
        build.create(loop.StoreOp, (self._memory, position, old))
