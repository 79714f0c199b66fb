"""Which memrefs may be the same memory.

The function's arguments differ from each other, and an allocation differs from all that existed
before it. Two values that a loop carries differ if they do at first and each trip keeps them so,
which covers `u, v = v, u`.
"""

from xdsl.ir import Block, Operation, SSAValue

from .structure import (
    ALLOC,
    block_of,
    holder_of,
    is_inside,
    maker_of,
    sources_of,
)

Pair = tuple[SSAValue, SSAValue]

MOST_PAIRS = 200
"""That one question may lead to. Beyond them the answer is that the memrefs may be the same."""


def roots_of(value: SSAValue) -> set[SSAValue] | None:
    """The arguments and allocations that it may be. None if it may be anything."""
    roots: set[SSAValue] = set()
    seen = [value]
    for found in seen:
        if sources := sources_of(found):
            seen += [source for source in sources if source not in seen]
        elif (holder := holder_of(found)) is not None and holder.name in (ALLOC, "func.func"):
            roots.add(found)
        else:
            return None
    return roots


def is_available(value: SSAValue, op: Operation) -> bool:
    """Whether the op could use it."""
    block, ancestor = block_of(value), op
    while ancestor is not None and ancestor.parent is not block:
        ancestor = ancestor.parent_op()
    if ancestor is None or type(value.owner) is Block:
        return ancestor is not None
    earlier = ancestor.prev_op
    while earlier is not None and earlier is not value.owner:
        earlier = earlier.prev_op
    return earlier is not None


class Aliases:
    def __init__(self) -> None:
        self._roots: dict[SSAValue, set[SSAValue] | None] = {}
        self._answers: dict[Pair, bool] = {}

    def _share_a_root(self, first: SSAValue, second: SSAValue) -> bool:
        for value in (first, second):
            if value not in self._roots:
                self._roots[value] = roots_of(value)
        roots, others = self._roots[first], self._roots[second]
        return roots is None or others is None or not roots.isdisjoint(others)

    def may_be_same(
        self, first: SSAValue, second: SSAValue, across: Operation | None = None
    ) -> bool:
        """On one trip of the loops around both, or on any two trips of the loop `across`."""
        if first is not second and not self._share_a_root(first, second):
            return False
        if across is not None and (is_inside(first, across) or is_inside(second, across)):
            # What a trip allocates, other trips reach only through a value from within the loop.
            if first is second:
                return maker_of(first, ALLOC) is None
            inner = [value for value in (first, second) if is_inside(value, across)]
            return len(inner) == 2 or maker_of(inner[0], ALLOC) is None
        if (answer := self._answers.get((first, second))) is None:
            answer = self._answers[first, second] = not self._differ(first, second, set())
        return answer

    def _differ(self, first: SSAValue, second: SSAValue, assumed: set[Pair]) -> bool:
        if first is second or len(assumed) > MOST_PAIRS:
            return False
        if (first, second) in assumed or not self._share_a_root(first, second):
            return True
        assumed.add((first, second))
        if first.owner is second.owner:
            sources = sources_of(first), sources_of(second)
            pairs = list(zip(*sources)) if all(sources) else []
            return bool(pairs) and all(self._differ(*pair, assumed) for pair in pairs)
        for older, newer in ((first, second), (second, first)):
            if (holder := holder_of(newer)) is not None and is_available(older, holder):
                if holder.name == ALLOC:
                    return True
                sources = sources_of(newer)
                return bool(sources) and all(self._differ(older, x, assumed) for x in sources)
        return False
