"""`loop-forward-loads` takes a load's value from an earlier access to its element, and
`loop-hoist-loads` makes an invariant load before its loop."""

from xdsl.dialects import builtin, func
from xdsl.ir import Block, Operation, SSAValue

from .dependences import Access, Dependences
from .editing import Emitter, Mapping, place_before, replace
from .passes import LoopPass
from .structure import (
    EXITS,
    FOR,
    LOAD,
    LOOPS,
    STATE,
    STORE,
    TRAPPING,
    blocks_of,
    body_of,
    is_counted,
    is_inside,
    is_known,
    is_loop,
    is_pure,
    ops_of,
    ops_within,
    terminator_of,
)

MOST_REMEMBERED = 32
"""Elements whose values are kept in mind. Each store is compared with them all."""

_COSTLY = ("math.", "arith.divf", "loop.external", *TRAPPING)

Known = list[tuple[Access, SSAValue]]


def _forward(block: Block, known: Known, analysis: Dependences, found: Mapping) -> None:
    for op in ops_of(block):
        if is_pure(op):
            continue
        accesses = analysis.accesses(op) if known or not op.regions else []
        if op.name == LOAD:
            same = [value for access, value in known if access.is_same_element(accesses[0])]
            if same:
                found[op.results[0]] = found.get(same[0], same[0])
            else:
                known = [*known[-MOST_REMEMBERED:], (accesses[0], op.results[0])]
            continue
        if known and not all(map(is_known, (op, *ops_within(op)))):
            known = []
        for write in (access for access in accesses if access.is_write):
            known = [entry for entry in known if not analysis.may_meet(entry[0], write)]
        if op.name == STORE:
            known = [*known[-MOST_REMEMBERED:], (accesses[0], op.operands[-1])]
        for inner in blocks_of(op):
            _forward(inner, known, analysis, found)


def forward_loads(function: func.FuncOp) -> bool:
    found: Mapping = {}
    _forward(body_of(function), [], Dependences(), found)
    for loaded, value in found.items():
        assert isinstance(loaded.owner, Operation)
        replace(loaded.owner, [value])
    return bool(found)


def is_untouched(
    access: Access, loop: Operation, others: list[Access], analysis: Dependences
) -> bool:
    """Whether none of the others, on any trip, meets an element that is the same on all trips."""
    before = access._replace(op=loop)
    return not any(analysis.may_meet(before, other) for other in others)


def _is_worth_a_branch(loads: list[Operation], loop: Operation) -> bool:
    """A loop loads an invariant about as quickly as it keeps it, but not what follows from it.

    An integer is likely to be a subscript or a bound.
    """
    freed: set[SSAValue] = {load.results[0] for load in loads}
    if any(isinstance(value.type, builtin.IntegerType) for value in freed):
        return True
    for op in ops_within(loop):
        if not freed.isdisjoint(op.operands) and op.name != STATE:
            if op.name in EXITS:
                return True
            if is_pure(op) and all(x in freed or not is_inside(x, loop) for x in op.operands):
                if op.name.startswith(_COSTLY):
                    return True
                freed.update(op.results)
    return False


def _is_invariant(load: Operation, loop: Operation) -> bool:
    return not any(is_inside(value, loop) for value in load.operands)


def _hoist_from(loop: Operation, analysis: Dependences) -> bool:
    """Only loads that the first trip is sure to make, as others may have no element."""
    loads: list[Operation] = []
    for op in ops_of(body_of(loop)):
        if any(inner.name in EXITS for inner in (op, *ops_within(op))):
            break
        if op.name == LOAD and _is_invariant(op, loop):
            loads.append(op)
    if not loads or not all(map(is_known, ops_within(loop))):
        return False
    writes = [access for access in analysis.accesses(loop) if access.is_write]
    loads = [x for x in loads if is_untouched(analysis.accesses(x)[0], loop, writes, analysis)]
    if not loads:
        return False
    if loop.name != FOR or analysis.forms.proves(analysis.forms.trips(loop) - 1, loop):
        for load in loads:
            place_before(load, loop)
        return True
    if not _is_worth_a_branch(loads, loop):
        return False
    build = Emitter(loop)
    types = [load.results[0].type for load in loads]
    nothing = [build.constant(0, type_) for type_ in types]
    branch = build.branch(build.has_trips(loop), types)
    taken, other = map(terminator_of, blocks_of(branch))
    for load, result in zip(loads, branch.results):
        place_before(load, taken).results[0].replace_all_uses_with(result)
    taken.operands, other.operands = [load.results[0] for load in loads], nothing
    return True


def hoist_loads(function: func.FuncOp, is_for_checks: bool = False) -> bool:
    """If it is only for the sake of checks, other nests stay as they are, for interchange."""
    analysis, has_changed = Dependences(), False
    for op in reversed(ops_within(function)):
        if op.name not in LOOPS or not is_loop(op) or (op.name == FOR and not is_counted(op)):
            continue
        if is_for_checks and not any(inner.name in EXITS for inner in ops_within(op)):
            continue
        if _hoist_from(op, analysis):
            analysis, has_changed = Dependences(), True
    return has_changed


class ForwardLoadsPass(LoopPass):
    """Takes a load's value from an earlier access to its element."""

    name = "loop-forward-loads"

    def transform(self, function: func.FuncOp) -> bool:
        return forward_loads(function)


class HoistLoadsPass(LoopPass):
    """Makes an invariant load before its loop."""

    name = "loop-hoist-loads"

    def transform(self, function: func.FuncOp) -> bool:
        return hoist_loads(function)
