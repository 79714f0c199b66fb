"""Extents and offsets: integers, or polynomials over symbols that are bound at run time.

Symbols are never negative. Two families of names are reserved: `axis0`, `axis1`, ... are the
running rank's mesh coordinates, and `i0`, `i1`, ... are the loops of the enclosing kernel. Inside
`kernel.tiles`, so are `tile0`, `tile1`, ...
"""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial, reduce
from operator import add, eq, lt, mul, sub
from typing import Generic, Literal, TypeAlias, TypeVar

from .errors import UnfitError
from .limits import MOST_TERMS

T = TypeVar("T")
Operator: TypeAlias = Literal["add", "sub", "mul", "div", "min", "max", "lt", "eq"]
"""On signed integers. `div` rounds towards zero, and its divisor is a positive constant."""


class _Printed:
    """A term whose text is canonical, so that the text decides equality."""

    __slots__ = ("text",)
    text: str

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and str(other) == self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text


class Call(_Printed):
    """One of `FUNCTIONS` applied to extents that are not all constant."""

    __slots__ = ("arguments", "function", "symbols")

    def __init__(self, function: str, *arguments: Extent) -> None:
        self.function = function
        self.arguments = arguments
        self.symbols = symbols_of(*arguments)
        self.text = f"{function}({', '.join(map(str, arguments))})"


Atom: TypeAlias = str | Call
Monomial: TypeAlias = tuple[Atom, ...]


class Expr(_Printed):
    """A polynomial that is not constant. Arithmetic on it gives an `int` whenever it can."""

    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (not term[0], repr(term[0]))))
        text = ""
        for monomial, coefficient in self.terms.items():
            words = [str(atom) for atom in monomial]
            if abs(coefficient) != 1 or not words:
                words.insert(0, str(abs(coefficient)))
            sign = "-" if coefficient < 0 else "+"
            text += (f" {sign} " if text else sign.strip("+")) + "*".join(words)
        self.text = text

    def __add__(self, other: Extent) -> Extent:
        return _polynomial([*self.terms.items(), *terms_of(other).items()])

    def __mul__(self, other: Extent) -> Extent:
        if isinstance(other, Expr) and len(self.terms) * len(other.terms) > MOST_TERMS:
            raise UnfitError(f"an extent or a size has more than the limit of {MOST_TERMS} terms")
        return _polynomial(
            (tuple(sorted(left + right, key=str)), a * b)
            for left, a in self.terms.items()
            for right, b in terms_of(other).items()
        )

    def __neg__(self) -> Extent:
        return self * -1

    def __sub__(self, other: Extent) -> Extent:
        return self + -other

    def __rsub__(self, other: Extent) -> Extent:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__


Extent: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Extent, ...]


def terms_of(extent: Extent) -> Mapping[Monomial, int]:
    return extent.terms if isinstance(extent, Expr) else {(): extent}


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Extent:
    collected: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        collected[monomial] = collected.get(monomial, 0) + coefficient
    collected = {monomial: c for monomial, c in collected.items() if c}
    return Expr(collected) if any(collected) else collected.get((), 0)


def symbol(atom: Atom) -> Expr:
    return Expr({(atom,): 1})


def axis_name(axis: int) -> str:
    return f"axis{axis}"


def loop_name(loop: int) -> str:
    return f"i{loop}"


def loop_indices(count: int) -> Shape:
    return tuple(symbol(loop_name(loop)) for loop in range(count))


def axis_number(name: str) -> int | None:
    return int(name[4:]) if re.fullmatch(r"axis(0|[1-9]\d*)", name) else None


def loop_number(name: str) -> int | None:
    return int(name[1:]) if re.fullmatch(r"i(0|[1-9]\d*)", name) else None


def product(extents: Iterable[Extent]) -> Extent:
    return math.prod(extents)


def total(extents: Iterable[Extent]) -> Extent:
    constant, terms = 0, list[tuple[Monomial, int]]()
    for extent in extents:
        if isinstance(extent, Expr):
            terms += extent.terms.items()
        else:
            constant += extent
    return _polynomial([*terms, ((), constant)]) if terms else constant


def content(extent: Extent) -> int:
    """The largest integer known to divide the extent."""
    return math.gcd(*terms_of(extent).values())


def ceildiv(size: Extent, count: Extent) -> Extent:
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"an extent can only be divided by a positive constant, not by {count}")
    if isinstance(size, int):
        return -(-size // count)
    if content(size) % count == 0:
        return _polynomial((monomial, c // count) for monomial, c in size.terms.items())
    return symbol(Call("ceildiv", size, count))


def start(size: Extent, count: Extent, index: Extent) -> Extent:
    """Where piece `index` begins when `size` is cut into `count` pieces of ceil(size/count)."""
    step = ceildiv(size, count)
    if index == 0 or step * count == size:
        return step * index
    if isinstance(size, int) and isinstance(index, int):
        return _CONSTANTS.start(size, count, index)
    return symbol(Call("start", size, count, index))


def part(size: Extent, count: Extent, index: Extent) -> Extent:
    """The length of the piece that begins at `start(size, count, index)`."""
    step = ceildiv(size, count)
    if index == 0 or step * count == size:
        return step
    if isinstance(size, int) and isinstance(index, int):
        return _CONSTANTS.part(size, count, index)
    return symbol(Call("part", size, count, index))


def minimum(left: Extent, right: Extent) -> Extent:
    if isinstance(left, int) and isinstance(right, int):
        return min(left, right)
    if is_nonnegative(right - left):
        return left
    return right if is_nonnegative(left - right) else _commutative("min", left, right)


def maximum(left: Extent, right: Extent) -> Extent:
    if isinstance(left, int) and isinstance(right, int):
        return max(left, right)
    if is_nonnegative(left - right):
        return left
    return right if is_nonnegative(right - left) else _commutative("max", left, right)


def largest(extents: Iterable[Extent]) -> Extent:
    """Of one or more. Taking them in pairs keeps the result shallow, however many there are."""
    rest = list(dict.fromkeys(extents))
    while len(rest) > 1:
        rest = [maximum(*pair) for pair in zip(rest[::2], rest[1::2])] + rest[len(rest) & -2 :]
    return rest[0]


def _commutative(function: str, left: Extent, right: Extent) -> Extent:
    return symbol(Call(function, *sorted((left, right), key=str)))


def pick(index: Extent, *choices: Extent) -> Extent:
    """Choice number `index`, or the last if there is no such."""
    if not choices:
        raise ValueError("pick takes an index and one or more choices")
    if isinstance(index, int):
        return choices[as_number(_CONSTANTS.pick(index, *range(len(choices))))]
    return choices[0] if len(set(choices)) == 1 else symbol(Call("pick", index, *choices))


FUNCTIONS: dict[str, tuple[int | None, Callable[..., Extent]]] = {
    "pick": (None, pick),
    "ceildiv": (2, ceildiv),
    "start": (3, start),
    "part": (3, part),
    "min": (2, minimum),
    "max": (2, maximum),
}


def is_nonnegative(extent: Extent) -> bool:
    """Whether the extent is provably at least zero. False means that it is not known."""
    return extent >= 0 if isinstance(extent, int) else _is_nonnegative(extent)


@lru_cache(maxsize=1 << 12)
def _is_nonnegative(extent: Expr) -> bool:
    for monomial, coefficient in extent.terms.items():
        match monomial:
            case (Call(function="part") as piece,) if coefficient < 0:
                rest = piece.arguments[0] - start(*piece.arguments)
                return is_nonnegative(extent + coefficient * (rest - symbol(piece)))
            case (Call(function="min") as least,) if coefficient < 0:
                bounds = (extent + coefficient * (x - symbol(least)) for x in least.arguments)
                return any(map(is_nonnegative, bounds))
            case _:
                pass
    return all(
        coefficient > 0 and all(map(_atom_is_nonnegative, monomial))
        for monomial, coefficient in extent.terms.items()
    )


def _atom_is_nonnegative(atom: Atom) -> bool:
    if isinstance(atom, str):
        return True
    return (any if atom.function == "max" else all)(map(is_nonnegative, atom.arguments))


def unless_empty(slack: Extent, extents: Iterable[Extent]) -> Extent:
    """A slack is an extent that must not be negative. This one holds also if any extent is zero."""
    if is_nonnegative(slack):
        return 0
    return slack * product(minimum(extent, 1) for extent in extents)


class Evaluator(ABC, Generic[T]):
    """Computes extents in some arithmetic, such as Python's integers or ops of generated code.

    A subclass gives the abstract methods, and `evaluator(n * m + 1)` then gives a `T`. The methods
    that are named after `FUNCTIONS` define what those mean. Nothing is computed twice.
    """

    def __init__(self) -> None:
        self.known: dict[str, T] = {}
        """The values of symbols and of larger extents, by their text."""

    @abstractmethod
    def constant(self, number: int) -> T: ...
    @abstractmethod
    def symbol(self, name: str) -> T: ...
    @abstractmethod
    def binary(self, operator: Operator, left: T, right: T) -> T: ...
    @abstractmethod
    def select(self, condition: T, chosen: T, other: T) -> T: ...

    def __call__(self, extent: Extent) -> T:
        if isinstance(extent, int):
            return self.constant(extent)
        known = self.known
        if extent.text not in known:
            terms: list[T] = []
            for monomial, coefficient in extent.terms.items():
                factors: list[T] = []
                for atom in monomial:
                    if (key := atom if isinstance(atom, str) else atom.text) not in known:
                        known[key] = self.symbol(key) if isinstance(atom, str) else self.call(atom)
                    factors.append(known[key])
                if coefficient != 1 or not factors:
                    factors.append(self.constant(coefficient))
                terms.append(self.product(factors))
            known[extent.text] = self.sum(terms)
        return known[extent.text]

    def sum(self, terms: list[T]) -> T:
        return reduce(partial(self.binary, "add"), terms)

    def product(self, factors: list[T]) -> T:
        return reduce(partial(self.binary, "mul"), factors)

    def call(self, call: Call) -> T:
        return getattr(self, call.function)(*call.arguments)

    def min(self, left: Extent, right: Extent) -> T:
        return self.binary("min", self(left), self(right))

    def max(self, left: Extent, right: Extent) -> T:
        return self.binary("max", self(left), self(right))

    def ceildiv(self, size: Extent, count: int) -> T:
        # Division rounds towards zero, which for a negative size is upwards already.
        is_negative = self.binary("lt", exact := self(size), self.constant(0))
        rounded = self.select(is_negative, exact, self(size + count - 1))
        return self.binary("div", rounded, self.constant(count))

    def start(self, size: Extent, count: Extent, index: Extent) -> T:
        return self.min(ceildiv(size, count) * index, size)

    def part(self, size: Extent, count: Extent, index: Extent) -> T:
        step = ceildiv(size, count)
        begin = self.min(step * index, size)
        return self.binary("min", self(step), self.binary("sub", self(size), begin))

    def pick(self, index: Extent, *choices: Extent) -> T:
        position, value = self(index), self(choices[-1])
        for number, choice in enumerate(choices):
            if choice != choices[-1]:
                value = self.select(self.binary("eq", position, self(number)), self(choice), value)
        return value


class _Polynomials(Evaluator[Extent]):
    """The arithmetic of extents themselves. A symbol that has no value stays a symbol."""

    def __init__(self, values: Mapping[str, Extent]) -> None:
        self.known = {**values}

    def constant(self, number: int) -> Extent:
        return number

    def symbol(self, name: str) -> Extent:
        return symbol(name)

    def binary(self, operator: Operator, left: Extent, right: Extent) -> Extent:
        return _OPERATORS[operator](left, right)

    def select(self, condition: Extent, chosen: Extent, other: Extent) -> Extent:
        return chosen if condition else other

    def sum(self, terms: list[Extent]) -> Extent:
        return total(terms)

    def product(self, factors: list[Extent]) -> Extent:
        return math.prod(factors)

    def call(self, call: Call) -> Extent:
        return FUNCTIONS[call.function][1](*map(self, call.arguments))


_OPERATORS: dict[Operator, Callable[..., Extent]] = {
    **{"add": add, "sub": sub, "mul": mul, "min": minimum, "max": maximum, "lt": lt, "eq": eq},
    "div": lambda left, right: left // right if left >= 0 else -(-left // right),
}
_CONSTANTS = _Polynomials({})
"""Folds a function of integers."""


def substitute(extent: Extent, values: Mapping[str, Extent]) -> Extent:
    """Replace the named symbols, all at once."""
    return extent if isinstance(extent, int) else _Polynomials(values)(extent)


def substitute_all(extents: Iterable[Extent], values: Mapping[str, Extent]) -> Shape:
    return tuple(map(_Polynomials(values), extents))


def evaluate(extent: Extent, values: Mapping[str, int]) -> int:
    return as_number(substitute(extent, values))


def evaluate_all(extents: Iterable[Extent], values: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(map(as_number, map(_Polynomials(values), extents)))


def as_number(extent: Extent) -> int:
    if isinstance(extent, Expr):
        raise ValueError(f"no value for {', '.join(sorted(symbols_of(extent)))}")
    return extent


def symbols_of(*extents: Extent) -> set[str]:
    names: set[str] = set()
    for extent in extents:
        for monomial in terms_of(extent):
            for atom in monomial:
                names |= {atom} if isinstance(atom, str) else atom.symbols
    return names


def at_loops(index: Iterable[Extent], loops: Sequence[Extent]) -> Shape:
    """The index with `loops[k]` in the place of loop `ik`."""
    return substitute_all(index, {loop_name(k): value for k, value in enumerate(loops)})


def linear_form(extent: Extent, loops: int) -> tuple[Extent, Shape]:
    """Split an index into its offset and its stride along each of the first `loops` loops."""
    parts: list[list[tuple[Monomial, int]]] = [[] for _ in range(loops + 1)]
    for monomial, coefficient in terms_of(extent).items():
        used = [
            (atom, loop)
            for atom in monomial
            for name in ([atom] if isinstance(atom, str) else atom.symbols)
            if (loop := loop_number(name)) is not None
        ]
        if not used:
            parts[loops].append((monomial, coefficient))
            continue
        atom, loop = used[0]
        if len(used) > 1 or not isinstance(atom, str):
            raise ValueError(f"index {extent} is not linear in the loops")
        if loop >= loops:
            raise ValueError(f"index {extent} names loop {atom}, but there are {loops} loops")
        parts[loop].append((tuple(other for other in monomial if other != atom), coefficient))
    return _polynomial(parts[loops]), tuple(map(_polynomial, parts[:loops]))


def row_major_strides(shape: Sequence[Extent]) -> Shape:
    return tuple(product(shape[dim + 1 :]) for dim in range(len(shape)))


def flat_index(index: Iterable[Extent], shape: Sequence[Extent]) -> Extent:
    return total(i * stride for i, stride in zip(index, row_major_strides(shape), strict=True))
