"""`loop-tile`: has all rows of a matrix product use one panel while it is in the cache.

    for i:                             for first in range(0, n, width):
        for j:                             for i:
            for k: ... b[k, j]                 for j in range(first, first + width):
                                                   for k: ... b[k, j]

The width is worked out at run time, so a small product has only one panel.
"""

from xdsl.dialects import func
from xdsl.ir import Operation

from ...dialects.loop.ops import CAREFUL
from .dependences import Dependences
from .distribution import Parts, is_distributable, may_sink_loads
from .editing import Emitter, copy_state, mark, place_before
from .extremes import LARGE, Extremes
from .passes import LoopPass
from .structure import (
    FOR,
    LOOPS,
    body_of,
    counter_of,
    is_counted,
    ops_of,
    ops_within,
    terminator_of,
)

PANEL_ELEMENTS = 2**16
"""Half a megabyte of doubles, which is half of a common second-level cache."""
COLUMN_MULTIPLE = 32
"""Of a panel's width. The vectoriser's widest tile has so many columns."""


def _sum_within(rows: Operation, columns: Operation, analysis: Dependences) -> Operation | None:
    """The innermost loop, if each row reads the same panel in it."""
    loops = [op for op in ops_within(columns) if op.name in LOOPS]
    if len(loops) != 1 or not is_counted(terms := loops[0]):
        return None
    for access in analysis.accesses(terms):
        row, *others = (analysis.stride(access, loop) for loop in (rows, columns, terms))
        if row == 0 and 0 not in others and None not in others and not access.is_write:
            return terms
    return None


def _tile(rows: Operation, columns: Operation, analysis: Dependences) -> bool:
    if (terms := _sum_within(rows, columns, analysis)) is None or columns.results:
        return False
    forms, nest = analysis.forms, Extremes(rows, analysis.forms)
    start, stop = map(forms.exact, columns.operands[:2])
    most = [nest.greatest(forms.trips(terms), terms), nest.greatest(stop, columns)]
    depth, last, first = *most, nest.least(start, columns)
    nest.abandon()
    if depth is None or first is None or last is None or nest.has_built:
        return False
    if not all(forms.is_within(form, -LARGE, LARGE) for form in (first, last, depth)):
        return False
    if forms.range(depth)[1] * forms.range(last - first)[1] <= PANEL_ELEMENTS:
        return False
    parts = Parts(rows, columns)
    if not analysis.is_independent(rows) or not parts.may_separate(analysis):
        return False
    if not may_sink_loads(rows, columns, parts.prelude, analysis):
        return False
    rows, columns = parts.separate()
    build = Emitter(rows, forms)
    count = build.apply("arith.maxsi", build.value_of(depth), build.value_of(1))
    groups = build.apply("arith.divui", build.value_of(PANEL_ELEMENTS // COLUMN_MULTIPLE), count)
    groups = build.apply("arith.maxsi", groups, build.value_of(2))
    width = build.apply("arith.muli", groups, build.value_of(COLUMN_MULTIPLE))
    panels = build.loop(build.value_of(first), build.value_of(last))
    panels.operands[2] = width
    mark(panels, CAREFUL)
    place_before(rows, terminator_of(body_of(panels)))
    copy_state(rows, panels)
    build, left = Emitter(columns), counter_of(panels)
    right = build.apply("arith.addi", left, width)
    columns.operands[0] = build.apply("arith.maxsi", columns.operands[0], left)
    columns.operands[1] = build.apply("arith.minsi", columns.operands[1], right)
    return True


def tile(function: func.FuncOp) -> bool:
    analysis, has_changed = Dependences(), False
    for rows in ops_within(function):
        if rows.name != FOR or rows.parent is None:
            continue
        inner = [op for op in ops_of(body_of(rows)) if op.name == FOR and is_counted(op)]
        inner = [op for op in inner if any(x.name == FOR for x in ops_within(op))]
        if inner and is_distributable(rows) and any(_tile(rows, op, analysis) for op in inner):
            analysis, has_changed = Dependences(), True
    return has_changed


class TilePass(LoopPass):
    """Has all rows of a matrix product use one panel while it is in the cache."""

    name = "loop-tile"

    def transform(self, function: func.FuncOp) -> bool:
        return tile(function)
