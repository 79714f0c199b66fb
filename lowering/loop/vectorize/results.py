"""Spreads the carried values over the lanes before the vector loop, and joins them after it."""

from __future__ import annotations

from xdsl.ir import SSAValue

from ....dialects.simd.ops import is_float, lanes_of
from ...cpu.loops import Values
from .code import LaneBuilder
from .extrema import Order
from .plan import Plan
from .sharing import Chosen, Counted, Delayed, Flag, Folded, Overwritten

_IDENTITIES = {
    "arith.addf": -0.0,
    "arith.mulf": 1,
    "arith.addi": 0,
    "arith.muli": 1,
    "arith.xori": 0,
}
"""For the other kinds of reduction it does no harm to start every lane with the initial value."""


def _across(code: LaneBuilder, kind: str, vector: SSAValue) -> SSAValue:
    lanes = lanes_of(vector.type) or 1
    while lanes := lanes // 2:
        halves = (code.shuffle(vector, vector, range(at, at + lanes)) for at in (0, lanes))
        vector = code.apply(kind, *halves)
    return code.lane(vector, code.word(0))


class Results:
    """The vector loop carries a vector for each value that is not `Counted`, and the stamps."""

    def __init__(self, plan: Plan, lanes: int, low: SSAValue, initial: Values) -> None:
        self.sharings, self.lanes, self.low, self.initial = plan.sharings, lanes, low, initial
        self.spread = [n for n, x in enumerate(plan.sharings) if not isinstance(x, Counted)]
        self.leaders = sorted({x.leader for x in plan.sharings if isinstance(x, Chosen)})

    def start(self, code: LaneBuilder) -> Values:
        vectors: list[SSAValue] = []
        for position in self.spread:
            sharing, value = self.sharings[position], self.initial[position]
            if isinstance(sharing, Folded) and sharing.kind in _IDENTITIES:
                value = code.constant_like(_IDENTITIES[sharing.kind], value)
            vectors.append(code.splat(value, self.lanes))
        return [*vectors, *(code.splat(code.word(-1), self.lanes) for _ in self.leaders)]

    def counted(self, code: LaneBuilder, position: int, counter: SSAValue) -> SSAValue:
        """The value of one that is `Counted`, on the trip with this counter."""
        sharing = self.sharings[position]
        assert isinstance(sharing, Counted)
        growth = code.arith("muli", code.arith("subi", counter, self.low), sharing.step)
        return code.arith("addi", self.initial[position], growth)

    def finish(self, code: LaneBuilder, reached: SSAValue, carried: Values) -> Values:
        """What the scalar loop would carry into the trip `reached`."""
        vectors = dict(zip(self.spread, carried))
        winners: dict[int, SSAValue] = {}
        for leader, stamps in zip(self.leaders, carried[len(self.spread) :]):
            chosen = self.sharings[leader]
            assert isinstance(chosen, Chosen)
            winners[leader] = self._winner(code, chosen.order, vectors[leader], stamps)
        results: list[SSAValue] = []
        for position, (sharing, initial) in enumerate(zip(self.sharings, self.initial)):
            match sharing:
                case Counted():
                    result = self.counted(code, position, reached)
                case Delayed() | Overwritten():
                    last = code.arith("subi", code.arith("subi", reached, self.low), 1)
                    result = code.lane(vectors[position], code.arith("andi", last, self.lanes - 1))
                case Folded(kind):
                    result = _across(code, kind, vectors[position])
                    result = code.apply(kind, initial, result) if kind in _IDENTITIES else result
                case Flag(value):
                    is_set = code.compare("eq", vectors[position], code.splat(value, self.lanes))
                    result = code.select(code.any(is_set), value, initial)
                case Chosen(leader):
                    result = code.lane(vectors[position], winners[leader])
            results.append(result)
        return results

    def _winner(
        self, code: LaneBuilder, order: Order | None, values: SSAValue, stamps: SSAValue
    ) -> SSAValue:
        """The lane whose values count. If none has assigned them, then any will do."""
        if order is not None:
            is_assigned = code.test("sge", stamps, 0)
            keys = code.select(is_assigned, values, code.identity(order.reduction, values.type))
            best = code.splat(code.across_lanes(order.reduction, keys), self.lanes)
            is_best = code.compare("oeq" if is_float(values.type) else "eq", keys, best)
            stamps = code.select(is_best, stamps, code.constant_like(-1, stamps))
        # Read as unsigned, -1 comes after every stamp.
        stamp = code.across_lanes("umin" if order and order.keeps_first else "max", stamps)
        return code.arith("andi", stamp, self.lanes - 1)
