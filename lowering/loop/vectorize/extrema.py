"""Recognises a running maximum or minimum, and the values that follow it, such as its index.

There are too many spellings to match: `max(m, x)`, `max(x, m)`, `if ok and not x <= m`, NumPy's
rule for a NaN. So the body's conditions are evaluated for each way in which the candidate `x` can
relate to the best so far, and for each truth of the other conditions. The table tells the order.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from ..carried import receivers
from ..forms import predicate_of
from ..structure import (
    IF,
    LOAD,
    body_of,
    carried_of,
    constant_of,
    is_pure,
    maker_of,
    ops_within,
    parent_of,
    sources_of,
)

COMPARISONS = ("arith.cmpf", "arith.cmpi")

MOST_CONDITIONS = 5
"""Besides the comparisons. Each doubles the table."""

_RELATIONS = {
    **{"eq": operator.eq, "ne": operator.ne, "gt": operator.gt, "ge": operator.ge},
    **{"lt": operator.lt, "le": operator.le},
}
_LOGIC = {"arith.andi": operator.and_, "arith.ori": operator.or_, "arith.xori": operator.xor}

Case = tuple[float, float]
"""A candidate and the best so far."""
LESS, EQUAL, GREATER = (0, 1), (1, 1), (2, 1)
WITH_NAN = ((math.nan, 1), (math.nan, math.nan), (1, math.nan))


@dataclass(frozen=True)
class Order:
    reduction: str
    """`max`, `min`, `umax` or `umin`."""
    keeps_first: bool
    """Of equal values, such as 0.0 and -0.0."""
    kind: str | None
    """The op that gives the same, for integers."""
    candidate: SSAValue
    nan_tests: tuple[Operation, ...]
    """If a NaN can win, no order holds. It must then be ruled out at these comparisons."""


class _Unknown(Exception):
    """The truth of this condition is needed."""


def _holds(comparison: Operation, left: float, right: float) -> bool:
    predicate = predicate_of(comparison)
    if comparison.name == "arith.cmpf" and (math.isnan(left) or math.isnan(right)):
        return predicate[0] in "ut"
    if predicate[-2:] in _RELATIONS:
        return _RELATIONS[predicate[-2:]](left, right)
    return predicate in ("ord", "true")


@dataclass
class _Row:
    """Of the table."""

    numbers: Mapping[SSAValue, float]
    truths: Mapping[SSAValue, bool]

    def source(self, merged: SSAValue) -> SSAValue:
        """Of the result of a select or a branch."""
        maker = maker_of(merged)
        assert maker is not None
        return sources_of(merged)[0 if self.truth(maker.operands[0]) else 1]

    def truth(self, condition: SSAValue) -> bool:
        if (constant := constant_of(condition)) is not None:
            return bool(constant)
        if (maker := maker_of(condition)) is not None:
            if maker.name in COMPARISONS and all(x in self.numbers for x in maker.operands):
                return _holds(maker, *(self.numbers[x] for x in maker.operands))
            if maker.name in _LOGIC:
                return _LOGIC[maker.name](*map(self.truth, maker.operands))
            if maker.name in ("arith.select", IF):
                return self.truth(self.source(condition))
        if condition not in self.truths:
            raise _Unknown(condition)
        return self.truths[condition]

    def assigned(self, following: SSAValue, chain: Sequence[SSAValue]) -> SSAValue | None:
        while following in chain[1:]:
            following = self.source(following)
        return None if following is chain[0] else following


def _swayed(
    loop: Operation, tests: Sequence[Operation], live: Collection[Operation]
) -> set[SSAValue] | None:
    """The values that depend on the comparisons. None if they decide anything but values."""
    found = [test.results[0] for test in tests]
    for value in found:
        for use in value.uses:
            if (op := use.operation) not in live or op is body_of(loop).last_op:
                continue
            holder = parent_of(op)
            if op.name == "scf.yield" and holder is not None and holder.name == IF:
                results = receivers(use)
            elif all(_only_computes(x) for x in (op, *ops_within(op)) if x in live):
                results = op.results
            else:
                return None
            found += [result for result in results if result not in found]
    return set(found)


def _only_computes(op: Operation) -> bool:
    return is_pure(op) or op.name in (IF, "scf.yield", LOAD)


def order_of(
    loop: Operation,
    leader: int,
    chain: Sequence[SSAValue],
    tests: Sequence[Operation],
    unread: Mapping[int, Sequence[SSAValue]],
    live: Collection[Operation],
) -> tuple[Order, list[int]] | None:
    """The order by which the carried value `leader` is chosen, and the positions of its followers.

    `tests` read it. `unread` has the chains of the carried values that are only assigned.
    """
    best, following = chain[0], [carried.following for carried in carried_of(loop)]
    candidates = {x for test in tests for x in test.operands} - {best}
    if len(candidates) != 1 or any(test.name not in COMPARISONS for test in tests):
        return None
    (candidate,), swayed = candidates, _swayed(loop, tests, live)
    if swayed is None or candidate in swayed or candidate in chain:
        return None
    followers = [n for n, value in enumerate(following) if value in swayed and n != leader]
    signs = {predicate_of(test)[0] for test in tests} & set("su")
    is_float = tests[0].name == "arith.cmpf"
    if not set(followers) <= set(unread) or not (is_float or len(signs) == 1):
        return None
    cases = (LESS, EQUAL, GREATER, *(WITH_NAN if is_float else ()))

    def wins(case: Case, truths: Mapping[SSAValue, bool]) -> bool | None:
        """None if the trip does anything but assign all of them or none."""
        row = _Row(dict(zip((candidate, best), case)), truths)
        first = row.assigned(following[leader], chain)
        others = [row.assigned(following[n], unread[n]) for n in followers]
        outcomes = {value is not None for value in others}
        if is_float or case != EQUAL or not others:  # An integer that stays is as good as assigned.
            outcomes.add(first is not None)
        is_plain = first in (None, candidate) and swayed.isdisjoint(others)
        return outcomes.pop() if is_plain and len(outcomes) == 1 else None

    def rules(truths: Mapping[SSAValue, bool]) -> Iterator[tuple[bool | None, ...]]:
        try:
            yield tuple(wins(case, truths) for case in cases)
        except _Unknown as unknown:
            (condition,) = unknown.args
            if condition in swayed or len(truths) == MOST_CONDITIONS:
                yield (None,)
                return
            for truth in (False, True):
                yield from rules({**truths, condition: truth})

    table = set(rules({})) - {(False,) * len(cases)}
    if len(table) != 1 or None in (rule := table.pop()) or rule[0] == rule[2]:
        return None
    name = "max" if rule[2] else "min"
    if is_float:
        users = (use.operation for use in candidate.uses)
        nan_tests = [
            op for op in users if op in live and op.name == "arith.cmpf" and any(rule[3:5])
        ]
        return Order(name, not rule[1], None, candidate, tuple(nan_tests)), followers
    sign = signs.pop()
    kind = f"arith.{name}{sign}i"
    return Order(sign.strip("s") + name, not rule[1], kind, candidate, ()), followers
