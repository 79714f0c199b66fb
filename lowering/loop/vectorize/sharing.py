"""How the lanes can share a value that the loop carries from trip to trip.

Unlike in `lowering/loop/carried.py`, a state is never a use: vector code has no states, as the
scalar loop repeats any trips that would leave. So an exact sum is a reduction here.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue, Use

from ..aliases import is_available
from ..carried import COMMUTATIVE, SUBTRACTIONS, may_reorder, receivers
from ..forms import Forms, operation_of
from ..structure import (
    EXACT,
    Carried,
    body_of,
    carried_of,
    is_inside,
    is_loop,
    maker_of,
    parent_of,
    sources_of,
)
from .divergence import GREATEST_STEP
from .extrema import Order, order_of


@dataclass(frozen=True)
class Counted:
    """Each trip adds a constant, so it follows from the counter."""

    step: int


@dataclass(frozen=True)
class Delayed:
    """A trip computes the next value before it reads this one, if it does: `previous = x`."""


@dataclass(frozen=True)
class Overwritten:
    """An inner loop replaces it, unless that has no trips: the `k` after `for k in range(n)`.

    Each lane starts with a sentinel, and the group fails if that reaches an op.
    """

    reads: tuple[tuple[Operation, SSAValue], ...]
    """The ops that may see it, each with its operand."""


@dataclass(frozen=True)
class Folded:
    """Each lane reduces its own trips, and the op `kind` combines their results."""

    kind: str
    exact: tuple[Operation, ...] = ()
    """The additions that must not wrap."""


@dataclass(frozen=True)
class Flag:
    """Trips may set it to one integer from outside, and none reads it. A type's tag is often so."""

    value: SSAValue


@dataclass(frozen=True)
class Chosen:
    """Some trips assign it, and one of them counts: the last, or the best in an order.

    Each lane keeps a *stamp*: the number of its trip that assigned it last, or -1.
    """

    leader: int
    """The position of the carried value that decides, as a maximum does for its index."""
    chain: tuple[SSAValue, ...]
    """The values that the leader becomes within a trip."""
    order: Order | None = None


Sharing = Counted | Delayed | Overwritten | Folded | Flag | Chosen


def _folding(op: Operation, position: int) -> str | None:
    """The kind of reduction of which it is a step, if the operand there is the partial result."""
    if op.name == EXACT:
        is_term = operation_of(op) == "add" or (operation_of(op) == "sub" and position == 1)
        return "arith.addi" if is_term else None
    if op.name in SUBTRACTIONS:
        return SUBTRACTIONS[op.name] if position == 0 else None
    return op.name if op.name in COMMUTATIVE else None


def _merges(use: Use) -> Sequence[SSAValue]:
    """The values that an operand may become as it is, by a select, a branch or a loop."""
    op = use.operation
    if op.name == "arith.select":
        return op.results if use.index else ()
    if op.name == "scf.condition" and use.index and (loop := parent_of(op)) is not None:
        return receivers(use) or [loop.results[use.index - 1]]
    return receivers(use) if op.regions or op.next_op is None else ()


class Chain:
    """The values that a carried one becomes within a trip, by branches and steps of reductions."""

    def __init__(self, loop: Operation, position: int, live: Collection[Operation]) -> None:
        self.carried = carried_of(loop)[position]
        self.values = [self.carried.argument]
        self.steps: list[tuple[Operation, str]] = []
        self.readers: list[Operation] = []
        """The other ops that use one of the values."""
        end = body_of(loop).last_op
        for value in self.values:
            for use in value.uses:
                op = use.operation
                if op not in live or (op is end and use.index == position):
                    continue
                results = () if op is end else _merges(use)
                if kind := _folding(op, use.index):
                    self.steps.append((op, kind))
                    results = op.results
                if not results:
                    self.readers.append(op)
                self.values += [result for result in results if result not in self.values]
        sources = (source for value in self.values[1:] for source in sources_of(value))
        self.assigned = list(dict.fromkeys(x for x in sources if x not in self.values))
        """What a branch may put in its place."""

    @property
    def is_closed(self) -> bool:
        return self.carried.following in self.values

    @property
    def is_only_assigned(self) -> bool:
        """By selects and branches."""
        makers = map(maker_of, self.values[1:])
        is_flat = all(maker is not None and not is_loop(maker) for maker in makers)
        return self.is_closed and is_flat and not self.steps

    def folded(self) -> Folded | None:
        ops, kinds = [op for op, _ in self.steps], {kind for _, kind in self.steps}
        if self.readers or self.assigned or not self.is_closed or len(set(ops)) < len(ops):
            return None
        if len(kinds) != 1 or not all(map(may_reorder, ops)):
            return None
        exact = tuple(op for op in ops if op.name == EXACT)
        return Folded(kinds.pop(), exact) if len(exact) in (0, len(ops)) else None


def _is_delayed(loop: Operation, carried: Carried, live: Collection[Operation]) -> bool:
    if carried.following in body_of(loop).args[1:]:
        return False
    users = (use.operation for use in carried.argument.uses if use.operation in live)
    return all(is_available(carried.following, user) for user in users)


def _overwritten(
    loop: Operation, carried: Carried, live: Collection[Operation]
) -> Overwritten | None:
    values, reads = [carried.argument], list[tuple[Operation, SSAValue]]()
    for value in values:
        for use in (use for use in value.uses if use.operation in live):
            if use.operation is body_of(loop).last_op or not (results := _merges(use)):
                reads.append((use.operation, value))
            else:
                values += [result for result in results if result not in values]
    inner = [x for op in live if is_loop(op) for x in carried_of(op) if x.argument in values]
    is_replaced = bool(inner) and not any(x.following in values for x in inner)
    is_unread = not any(x is carried.argument or x in [y.argument for y in inner] for _, x in reads)
    fits = is_replaced and is_unread and carried.argument.type != builtin.i1
    return Overwritten(tuple(reads)) if fits else None


def _alone(
    loop: Operation, chain: Chain, live: Collection[Operation], forms: Forms
) -> Sharing | None:
    carried = chain.carried
    if carried.argument.type == builtin.i64:
        step = forms.of(carried.following) - forms.of(carried.argument)
        if isinstance(step, int) and abs(step) <= GREATEST_STEP:
            return Counted(step)
    if _is_delayed(loop, carried, live):
        return Delayed()
    return chain.folded() or _overwritten(loop, carried, live)


def sharings_of(loop: Operation, live: Collection[Operation], forms: Forms) -> list[Sharing] | None:
    """For each carried value. None if one of them makes a trip wait for the one before."""
    chains = [Chain(loop, position, live) for position in range(len(loop.results))]
    found = [_alone(loop, chain, live, forms) for chain in chains]
    rest = {n: chain for n, chain in enumerate(chains) if found[n] is None}
    if not all(chain.is_only_assigned and chain.assigned for chain in rest.values()):
        return None
    unread = {n: chain.values for n, chain in rest.items() if not chain.readers}
    for leader, chain in rest.items():
        if chain.readers:
            if (
                choice := order_of(loop, leader, chain.values, chain.readers, unread, live)
            ) is None:
                return None
            order, followers = choice
            if any(found[n] for n in followers):
                return None
            for position in (leader, *followers):
                found[position] = Chosen(leader, tuple(chain.values), order)
            if order.kind and not followers:
                found[leader] = Folded(order.kind)
    for position in unread:
        value, *others = chains[position].assigned
        is_flag = not others and not is_inside(value, loop)
        is_flag = is_flag and isinstance(value.type, builtin.IntegerType)
        if found[position] is None:
            found[position] = Flag(value) if is_flag else Chosen(position, tuple(unread[position]))
    return [sharing for sharing in found if sharing is not None]
