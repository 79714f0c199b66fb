"""Builds a staged program, and knows what is true of its integers at the place where it builds.

Equal computations are made once. A cheap one goes to the outermost region that has its operands, so
subscripts and views leave the loops in which they do not change.
"""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...dialects.support.linear import (
    GREATEST,
    LEAST,
    Facts,
    Integer,
    Linear,
    constant_term,
    terms_of,
    variable,
)
from ..locations import CallSite
from .program import Instruction, Region, Type, Value

Values = Sequence[Value]

MOST_VALUES = 40_000
"""Staging is given up beyond this many, which take a good part of a second to make."""

_CHEAP = frozenset(
    f"arith.{name}"
    for name in """constant addi subi muli andi ori xori cmpi select minsi maxsi extsi extui trunci
    sitofp uitofp extf truncf bitcast""".split()
) | {"loop.view", "loop.state"}
TRAPPING = frozenset({"arith.divsi", "arith.divui", "arith.remsi", "arith.remui"})
"""They must stay behind the check of their divisor."""

_FOLDED: dict[str, Callable[..., Any]] = {
    **{"arith.addi": operator.add, "arith.subi": operator.sub, "arith.muli": operator.mul},
    **{"arith.andi": operator.and_, "arith.ori": operator.or_, "arith.xori": operator.xor},
    **{"arith.extsi": int, "arith.trunci": int, "arith.extf": float, "arith.truncf": float},
    **{"arith.minsi": min, "arith.maxsi": max, "arith.negf": operator.neg},
}
_NEGATED = {"eq": "ne", "slt": "sge", "sle": "sgt", "ult": "uge", "ule": "ugt"}
_NEGATED |= {second: first for first, second in _NEGATED.items()}


class Unstageable(Exception):
    """Its message names what is not modelled, as in "a call of np.sort"."""

    site: CallSite = None
    is_final: bool = False
    """Otherwise a branch around it may become a check, and leave it to Python."""


class AlwaysLeaves(Unstageable):
    """Python raises here whenever it comes here."""


def final(failure: Unstageable) -> Unstageable:
    failure.is_final = True
    return failure


def bits_of(type_: Type) -> int:
    return int(type_[1:])


def _normalised(number: Any, type_: Type) -> Any:
    if type_ == "i1":
        return bool(number & 1)
    if type_[0] == "i":
        half = 1 << (bits_of(type_) - 1)
        return (int(number) + half) % (2 * half) - half
    if type_ == "f64":
        return float(number)
    try:
        return struct.unpack("f", struct.pack("f", number))[0]
    except OverflowError:
        return float("inf") if number > 0 else float("-inf")


class Scope:
    """A region that is being built, with what is known only there."""

    def __init__(self, is_transparent: bool = False) -> None:
        self.region, self.is_transparent = Region(), is_transparent
        """All that only computes leaves a transparent one."""
        self.known: list[Any] = []
        self.shelved: dict[Any, Any] = {}
        self.facts: Sequence[Linear] = ()


class Builder:
    """Integers that count or index are `Integer`s: exact linear forms that fit in 64 bits."""

    def __init__(self) -> None:
        self.facts = Facts()
        self.site: CallSite = None
        self.is_careful = False
        """Whether the passes must not speculate on any loop."""
        self._scopes = [Scope()]
        self._values: list[Value] = []
        self._known: dict[Any, Any] = {}
        """Computations, the truth of conditions and the forms of integers, while they hold."""

    @property
    def program(self) -> Region:
        return self._scopes[0].region

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    # Instructions

    def new_value(self, type_: Type, depth: int | None = None) -> Value:
        if len(self._values) > MOST_VALUES:
            raise Unstageable("more code than is worth compiling")
        self._values.append(Value(type_, len(self._values), self.depth if depth is None else depth))
        return self._values[-1]

    def emit(
        self,
        name: str,
        operands: Values,
        types: Sequence[Type] = (),
        regions: Sequence[Region] = (),
        is_removable: bool = False,
        **attributes: Any,
    ) -> list[Value]:
        """An instruction that stays where it is, as it has an effect or reads memory."""
        results = [self.new_value(type_) for type_ in types]
        parts = (tuple(operands), tuple(results), tuple(attributes.items()), tuple(regions))
        instruction = Instruction(name, *parts, self.site, is_removable)
        self._scopes[-1].region.instructions.append(instruction)
        return results

    def apply(self, name: str, *operands: Value, type_: Type = "", **attributes: Any) -> Value:
        """An op that only computes. Its type is that of its last operand, unless one is given."""
        type_ = type_ or operands[-1].type
        if name in _FOLDED and all(operand.constant is not None for operand in operands):
            return self.constant(_FOLDED[name](*(operand.constant for operand in operands)), type_)
        key = (name, operands, type_, *attributes.items())
        return self._known.get(key) or self._new_computation(key, attributes)

    def apply_apart(self, label: Hashable, name: str, operand: Value, type_: Type) -> Value:
        """A conversion that is one value only with those of the same label."""
        if operand.constant is not None and name in _FOLDED:
            return self.apply(name, operand, type_=type_)
        key = (name, (operand,), type_, label)
        return self._known.get(key) or self._new_computation(key, {})

    def _new_computation(self, key: Any, attributes: dict[str, Any]) -> Value:
        name, operands, type_ = key[:3]
        depth, least = self.depth, max((operand.depth for operand in operands), default=0)
        if name in _CHEAP:
            depth = least
        elif name not in TRAPPING:
            while depth > least and self._scopes[depth].is_transparent:
                depth -= 1
        value = self._known[key] = self.new_value(type_, depth)
        settings = tuple(attributes.items())
        value.maker = Instruction(name, operands, (value,), settings, (), self.site, True)
        self._scopes[depth].region.instructions.append(value.maker)
        self._scopes[depth].known.append(key)
        return value

    def new_argument(self, type_: Type) -> Value:
        self.program.arguments.append(self.new_value(type_, depth=0))
        return self.program.arguments[-1]

    def emit_first(self, name: str, operands: Values, type_: Type = "", **attributes: Any) -> Any:
        """Outside all regions, before the one that is being built."""
        scopes, self._scopes = self._scopes, self._scopes[:1]
        try:
            return self.emit(name, operands, [type_] * bool(type_), (), bool(type_), **attributes)
        finally:
            self._scopes = scopes

    def begin_body(self, operands: Values, site: Any) -> None:
        """Put the state of a trip first in the present region, where the passes look for it."""
        (state,) = self.emit("loop.state", operands, ["state"], site=site)
        instructions = self._scopes[-1].region.instructions
        instructions.insert(0, instructions.pop())
        self._known[key := ("loop.state", tuple(operands), "state", ("site", site))] = state
        self._scopes[-1].known.append(key)

    def equate(self, name: str, operand: Value, result: Value) -> None:
        """Have this conversion of the operand give a value that is there already."""
        self._known[key := (name, (operand,), result.type)] = result
        self._scopes[max(operand.depth, result.depth)].known.append(key)

    def constant(self, number: Any, type_: Type) -> Value:
        number = _normalised(number, type_)
        bits = struct.pack("d", number) if type_[0] == "f" else number
        if (value := self._known.get(key := ("arith.constant", (), type_, bits))) is None:
            value = self._new_computation(key, {"value": bits})
            value.constant = number
        return value

    def select(self, condition: Value, chosen: Value, other: Value) -> Value:
        if condition.constant is not None or chosen is other:
            return other if condition.constant is False else chosen
        if chosen.constant is True and other.constant is False:
            return condition
        if chosen.constant is False and other.constant is True:
            return self.negation(condition)
        return self.apply("arith.select", condition, chosen, other)

    # Conditions

    def compare(self, predicate: str, left: Value, right: Value) -> Value:
        """By a predicate of `arith.cmpf` or `arith.cmpi`. It is constant if it can be proved."""
        if left.type[0] == "f":
            return self.apply("arith.cmpf", left, right, type_="i1", predicate=predicate)
        is_constant = left.constant is not None and right.constant is not None
        if left.type == "i64" or (is_constant and left.type != "i1"):
            forms = self.integer(left), self.integer(right)
            for tried, answer in ((predicate, True), (_NEGATED[predicate], False)):
                if self._proves(tried, *forms):
                    return self.constant(answer, "i1")
        return self.apply("arith.cmpi", left, right, type_="i1", predicate=predicate)

    def _proves(self, predicate: str, left: Integer, right: Integer) -> bool:
        if predicate == "ne":
            return self.facts.proves(left - right - 1) or self.facts.proves(right - left - 1)
        if predicate[0] == "u" and isinstance(left, int) and isinstance(right, int):
            return self._proves(f"s{predicate[1:]}", left % 2**64, right % 2**64)
        if (predicate, right) == ("uge", 0):  # So no index lies within what is empty.
            return True
        is_signed = predicate[0] != "u" or (self.facts.proves(left) and self.facts.proves(right))
        return is_signed and all(map(self.facts.proves, _meaning(predicate, left, right)))

    def negation(self, condition: Value) -> Value:
        maker = condition.maker
        if maker is not None and maker.name == "arith.cmpi":
            predicate = _NEGATED[dict(maker.attributes)["predicate"]]
            return self.apply("arith.cmpi", *maker.operands, type_="i1", predicate=predicate)
        if maker is not None and maker.name == "arith.xori" and maker.operands[1].constant:
            return maker.operands[0]
        return self.apply("arith.xori", condition, self.constant(True, "i1"))

    def both(self, first: Value, second: Value) -> Value:
        if first.constant is None and second.constant is None and first is not second:
            return self.apply("arith.andi", first, second)
        return second if first.constant is True or second.constant is False else first

    def either(self, first: Value, second: Value) -> Value:
        if first.constant is None and second.constant is None and first is not second:
            return self.apply("arith.ori", first, second)
        return second if first.constant is False or second.constant is True else first

    def assume(self, condition: Value, holds: bool = True) -> None:
        """For the rest of the present region."""
        if self.known_truth(condition) is not None:
            return
        self._known[key := ("holds", condition)] = self.constant(holds, "i1")
        self._scopes[-1].known.append(key)
        if (maker := condition.maker) is None:
            return
        if maker.name == "arith.xori" and maker.operands[1].constant:
            self.assume(maker.operands[0], not holds)
        elif maker.name == ("arith.andi" if holds else "arith.ori"):
            for operand in maker.operands:
                self.assume(operand, holds)
        elif maker.name == "arith.cmpi" and maker.operands[0].type == "i64":
            predicate = dict(maker.attributes)["predicate"]
            predicate = predicate if holds else _NEGATED[predicate]
            left, right = map(self.integer, maker.operands)
            if predicate == "ne":  # It narrows a range that ends there.
                differences = (left - right, right - left)
                facts = [x - 1 for x in differences if self.facts.proves(x)]
            elif predicate[0] != "u":
                facts = _meaning(predicate, left, right)
            elif predicate[1] == "l" and self.facts.proves(right):
                facts = [left, *_meaning(predicate, left, right)]
            else:
                facts = []
            for fact in facts:
                self.facts.assume(fact)

    def known_truth(self, condition: Value) -> bool | None:
        truth, maker = self._known.get(("holds", condition), condition).constant, condition.maker
        if truth is not None or maker is None or maker.name != "arith.cmpi":
            return truth
        predicate = _NEGATED[dict(maker.attributes)["predicate"]]
        opposite = self._known.get((maker.name, maker.operands, "i1", ("predicate", predicate)))
        found = self._known.get(("holds", opposite))
        return None if found is None else not found.constant

    # Integers

    def integer(self, value: Value) -> Integer:
        """The signed value of an `i64`."""
        if value.constant is not None:
            return value.constant
        return self._known.get(("form", value)) or variable(value.number)

    def variable_value(self, number: int) -> Value:
        return self._values[number]

    def bounded(self, value: Value, low: Integer, high: Integer) -> Integer:
        """`integer`, for a value that is known to lie between these."""
        self.facts.assume_within(form := self.integer(value), low, high)
        return form

    def value_of(self, form: Integer) -> Value:
        """Terms that change least often are added first, so that their sum leaves the loop."""
        terms = sorted(terms_of(form), key=lambda term: self._values[term[0]].depth)
        total = self.constant(constant_term(form), "i64")
        for number, coefficient in terms:
            term = self._values[number]
            if abs(coefficient) != 1:
                term = self.apply("arith.muli", term, self.constant(abs(coefficient), "i64"))
            if total.constant != 0 or coefficient < 0:
                term = self.apply("arith.addi" if coefficient > 0 else "arith.subi", total, term)
            total = term
        if not isinstance(form, int) and (key := ("form", total)) not in self._known:
            self._known[key] = form
            self._scopes[-1].known.append(key)
        return total

    def product(self, left: Integer, right: Integer) -> Integer:
        """For sizes and offsets, which are known to fit."""
        if isinstance(left, int):
            return right * left
        if isinstance(right, int):
            return left * right
        factors = sorted(map(self.value_of, (left, right)), key=lambda value: value.number)
        ranges = [(self.facts.lowest(x), self.facts.highest(x)) for x in (left, right)]
        corners = [a * b for a in ranges[0] for b in ranges[1]]
        low, high = max(min(corners), LEAST), min(max(corners), GREATEST)
        return self.bounded(self.apply("arith.muli", *factors), low, high)

    def maximum(self, left: Integer, right: Integer) -> Integer:
        if self.facts.proves(left - right) or self.facts.proves(right - left):
            return left if self.facts.proves(left - right) else right
        value = self.apply("arith.maxsi", self.value_of(left), self.value_of(right))
        result = self.bounded(value, left, max(map(self.facts.highest, (left, right))))
        self.facts.assume(result - right)
        for first, second in ((left, right), (right, left)):
            self.facts.assume(first + max(self.facts.highest(second - first), 0) - result)
        return result

    def minimum(self, left: Integer, right: Integer) -> Integer:
        if self.facts.proves(left - right) or self.facts.proves(right - left):
            return right if self.facts.proves(left - right) else left
        value = self.apply("arith.minsi", self.value_of(left), self.value_of(right))
        result = self.bounded(value, min(map(self.facts.lowest, (left, right))), left)
        self.facts.assume(right - result)
        for first, second in ((left, right), (right, left)):
            self.facts.assume(result - first + max(self.facts.highest(first - second), 0))
        return result

    def quotient(self, dividend: Integer, divisor: Integer) -> Integer:
        """Of a dividend that is not negative, by a positive divisor."""
        if divisor == 1:
            return dividend
        if isinstance(dividend, int) and isinstance(divisor, int):
            return dividend // divisor
        value = self.apply("arith.divui", self.value_of(dividend), self.value_of(divisor))
        result = self.bounded(value, 0, dividend)
        if isinstance(divisor, int):
            self.facts.assume_within(dividend - result * divisor, 0, divisor - 1)
        return result

    def range_length(self, start: Integer, stop: Integer, step: Integer) -> Integer:
        """The sign of the step must be provable, and `stop - start` must fit."""
        if not self.facts.proves(step):
            start, stop, step = -start, -stop, -step
        return self.quotient(self.maximum(stop - start + step - 1, 0), step)

    # Regions

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[Region]:
        """It can be entered again later, to add to its end."""
        mark = self.facts.mark()
        self._scopes.append(scope)
        self._known |= scope.shelved
        self.facts.restore(scope.facts)
        try:
            yield scope.region
        finally:
            self._scopes.pop()
            scope.facts = self.facts.since(mark)
            self.facts.forget(mark)
            scope.shelved = {key: self._known.pop(key) for key in scope.known if key in self._known}

    @contextmanager
    def region(self, *types: Type, is_transparent: bool = False) -> Iterator[Region]:
        """With arguments of these types."""
        with self.inside(Scope(is_transparent)) as region:
            region.arguments = [self.new_value(type_) for type_ in types]
            yield region

    def loop(
        self,
        start: Integer,
        stop: Integer,
        carried: Values,
        body: Callable[[Integer, Values], Values],
        is_independent: bool = False,
    ) -> list[Value]:
        """A loop within one array operation. `body` takes the counter and the carried values."""
        bounds = [*map(self.value_of, (start, stop, 1))]
        types = [value.type for value in carried]
        with self.region("i64", *types) as region:
            counter = self.bounded(region.arguments[0], start, stop - 1)
            region.results = list(body(counter, region.arguments[1:]))
        marks = {"independent": is_independent, "careful": self.is_careful}
        return self.emit("scf.for", [*bounds, *carried], types, [region], **marks)

    def branch(
        self, condition: Value, taken: Callable[[], Values], other: Callable[[], Values]
    ) -> list[Value]:
        if (truth := self.known_truth(condition)) is not None:
            return list(taken() if truth else other())
        arms: list[Region] = []
        for holds, arm in ((True, taken), (False, other)):
            with self.region() as region:
                self.assume(condition, holds)
                region.results = list(arm())
            arms.append(region)
        return self.emit("scf.if", [condition], [value.type for value in arms[0].results], arms)


def _meaning(predicate: str, left: Integer, right: Integer) -> list[Integer]:
    """Forms that are not negative just if the comparison holds."""
    if predicate == "eq":
        return [left - right, right - left]
    difference = right - left if predicate[1] == "l" else left - right
    return [difference - (predicate[2] == "t")]
