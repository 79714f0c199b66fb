"""Which memrefs may be the same memory.

The function's arguments differ from each other, and an allocation differs from all that existed
before it. Two values that a loop carries differ if they do at first and each trip keeps them so,
which covers `u, v = v, u`.
"""

from xdsl.ir import Block, Operation, SSAValue

from .structure import (
    ALLOC,
    block_of,
    body_of,
    constant_of,
    holder_of,
    is_inside,
    maker_of,
    sources_of,
)

Pair = tuple[SSAValue, SSAValue]

MOST_PAIRS = 200
"""That one question may lead to. Beyond them the answer is that the memrefs may be the same."""


def origins_of(value: SSAValue) -> list[SSAValue]:
    """It, and all that may be handed on to become it."""
    found = [value]
    for origin in found:
        found += [source for source in sources_of(origin) if source not in found]
    return found


def _is_empty(value: SSAValue) -> bool:
    """As the memory that stands in for a variable on a path where it has none."""
    maker = maker_of(value, ALLOC)
    return maker is not None and constant_of(maker.operands[1]) == 0


def roots_of(value: SSAValue) -> set[SSAValue] | None:
    """The arguments and allocations whose elements it may have. None if it may be anything."""
    roots = {x for x in origins_of(value) if not sources_of(x) and not _is_empty(x)}
    holders = map(holder_of, roots)
    return roots if all(x and x.name in (ALLOC, "func.func") for x in holders) else None


def is_private(value: SSAValue, loop: Operation) -> bool:
    """Whether it is memory that the present trip of the loop has allocated."""
    if not is_inside(value, loop) or (roots := roots_of(value)) is None:
        return False
    is_carried = any(origin.owner is body_of(loop) for origin in origins_of(value))
    return not is_carried and all(is_inside(root, loop) for root in roots)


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
            private = [is_private(value, across) for value in (first, second)]
            is_outside = not (is_inside(first, across) and is_inside(second, across))
            return not (all(private) or (any(private) and is_outside))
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
