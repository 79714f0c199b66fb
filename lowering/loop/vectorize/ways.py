"""The way that a trip of an `scf.while` takes through its branches if the loop goes on."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.ir import Operation, SSAValue

from ..forms import predicate_of
from ..structure import IF, body_of, constant_of, maker_of, sources_of, terminator_of

MERGES = ("arith.select", IF)


class Way:
    def __init__(self, loop: Operation) -> None:
        self.truths: dict[SSAValue, bool] = {}
        self.tested: list[SSAValue] = []
        """The conditions from which the others follow."""
        self.require(terminator_of(body_of(loop)).operands[0], True)

    def resolved(self, value: SSAValue) -> SSAValue:
        while (merge := maker_of(value, *MERGES)) and merge.operands[0] in self.truths:
            value = sources_of(value)[not self.truths[merge.operands[0]]]
        return value

    def require(self, condition: SSAValue, truth: bool) -> None:
        if condition in self.truths:
            return
        self.truths[condition] = truth
        maker = maker_of(condition)
        if maker is not None and maker.name == ("arith.andi" if truth else "arith.ori"):
            for part in maker.operands:
                self.require(part, truth)
        elif maker is not None and maker.name == "arith.xori" and constant_of(maker.operands[1]):
            self.require(maker.operands[0], not truth)
        elif (rest := self._steer(condition, lambda number: number == truth)) is not condition:
            self.require(rest, truth)
        elif constant_of(condition) != truth and not self._selects(condition, truth):
            self.tested.append(condition)

    def _selects(self, condition: SSAValue, truth: bool) -> bool:
        """Whether it tests the number of a path, and holds on the one that is left."""
        test = maker_of(condition, "arith.cmpi")
        if test is None or predicate_of(test) not in ("eq", "ne"):
            return False
        wanted, is_equal = constant_of(test.operands[1]), (predicate_of(test) == "eq") == truth
        if wanted is None:
            return False
        number = constant_of(self._steer(test.operands[0], lambda x: (x == wanted) == is_equal))
        return number is not None and (number == wanted) == is_equal

    def _steer(self, value: SSAValue, accepts: Callable[[int], bool]) -> SSAValue:
        """Rule out the branches that give only constants which are not accepted."""

        def is_refused(option: SSAValue) -> bool:
            if maker_of(option, *MERGES):
                return all(map(is_refused, sources_of(option)))
            return (number := constant_of(option)) is not None and not accepts(number)

        while merge := maker_of(value := self.resolved(value), *MERGES):
            first, second = map(is_refused, sources_of(value))
            if first == second:
                break
            self.require(merge.operands[0], second)
        return value
