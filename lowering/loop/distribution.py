"""Splits a loop around one of its inner loops, so that the two are nested perfectly.

    for i:                     for i: before(i)
        before(i)              for i: for j: ...
        for j: ...             for i: after(i)
        after(i)

The nest must have no checks left, as Python passes through none of its states afterwards.
"""

from xdsl.ir import Operation

from .carried import real_uses
from .dependences import Dependences, conflicts
from .editing import Emitter, Mapping, copy_state, erase, freeze
from .structure import (
    ALLOC,
    LOAD,
    body_of,
    carried_of,
    counter_of,
    is_counted,
    is_plain,
    is_pure,
    maker_of,
    ops_of,
    ops_within,
    terminator_of,
)


def carries_nothing(loop: Operation) -> bool:
    return not any(x.result.first_use or real_uses(x.argument) for x in carried_of(loop))


def is_distributable(loop: Operation) -> bool:
    if not is_counted(loop) or not carries_nothing(loop):
        return False
    return all(is_plain(op) and op.name != ALLOC for op in ops_within(loop))


def may_sink_loads(
    outer: Operation, inner: Operation, before: list[Operation], analysis: Dependences
) -> bool:
    """Whether the ops before the inner loop give the same on any of its trips, in any order."""
    loads = [access for op in before for access in analysis.accesses(op)]
    for load, store in conflicts(loads, analysis.accesses(inner)):
        orders = [(load, store, ()), (load, store, [(outer, 1)]), (store, load, [(outer, 1)])]
        if any(analysis.may_meet(*order) for order in orders):
            return False
    return True


class Parts:
    """The outer loop's body: what has effects before the inner loop, that loop, and the rest."""

    def __init__(self, outer: Operation, inner: Operation) -> None:
        self._outer, self._inner, self._ops = outer, inner, ops_of(body_of(outer))[:-1]
        effects = [op for op in self._ops if op.name != LOAD and not is_pure(op)]
        index = effects.index(inner)
        self._effects = [effects[:index], [inner], effects[index + 1 :]]

    def _needed(self, effects: list[Operation]) -> list[Operation]:
        """They and all that they use, in the body's order."""
        found, body = list(effects), set(self._ops)
        for op in found:
            for value in (x for user in (op, *ops_within(op)) for x in user.operands):
                if (maker := maker_of(value)) in body and maker not in found and maker:
                    found.append(maker)
        return [op for op in self._ops if op in found]

    @property
    def prelude(self) -> list[Operation]:
        """What stays between the two loops."""
        return self._needed([self._inner])[:-1]

    def may_separate(self, analysis: Dependences) -> bool:
        """Each part repeats the loads that it needs, so no other part may have changed them."""
        parts = list(map(self._needed, self._effects))
        accesses = [[x for op in ops for x in analysis.accesses(op)] for ops in parts]
        position = {x: n for n, op in enumerate(self._ops) for x in (op, *ops_within(op))}
        for index, (effects, needed) in enumerate(zip(self._effects, parts)):
            if any(op.regions and op not in effects for op in needed):
                return False
            for later in accesses[index + 1 :]:
                for source, sink in conflicts(later, accesses[index]):
                    if analysis.may_meet(source, sink, [(self._outer, 1)]):
                        return False
                    if position[source.op] < position[sink.op] and analysis.may_meet(source, sink):
                        return False
        return True

    def separate(self) -> tuple[Operation, Operation]:
        """Gives the perfect nest's two loops, which are new."""
        outer, nest = self._outer, (self._outer, self._inner)
        freeze(outer)
        for effects in filter(None, self._effects):
            part = Emitter(outer).loop(outer.operands[0], outer.operands[1])
            part.attributes.update(outer.attributes)
            build = Emitter(terminator_of(body_of(part)))
            mapping: Mapping = {counter_of(outer): counter_of(part)}
            copies = [build.copy(op, mapping) for op in self._needed(effects)]
            copy_state(outer, part)
            nest = (part, copies[-1]) if effects == [self._inner] else nest
        erase(outer)
        return nest
