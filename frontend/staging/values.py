"""What stands for a Python object while code is staged. None of these ever changes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...dialects.support.dtypes import DType
from ...dialects.support.linear import GREATEST, LEAST, Integer
from .builder import Builder
from .program import Type, Value

PYTHON_KINDS = (bool, int, float, complex)
NUMPY_KINDS = frozenset(
    np.dtype(code).type for code in (*"?fdFD", *np.typecodes["AllInteger"].replace("n", ""))
)
"""The types of NumPy's scalars that can be staged."""

MOST_LIMBS = 3
"""The product of two unsigned 64-bit numbers takes two, and a sum with it may take one more."""


class Long(int):
    """Its subclasses are the kinds of a Python int that may not fit in an `i64`.

    Such a number's parts are 64-bit limbs, from the least significant.
    """

    limbs: int
    is_signed: bool

    @classmethod
    def holds(cls, number: int) -> bool:
        size = 1 << 64 * cls.limbs - cls.is_signed
        return -size * cls.is_signed <= number < size

    @classmethod
    def split(cls, number: int) -> list[int]:
        if not cls.holds(number):
            raise ValueError(f"it does not fit in {cls.limbs} limbs")
        return [(number >> 64 * position) % 2**64 for position in range(cls.limbs)]

    @classmethod
    def join(cls, limbs: Sequence[int]) -> int:
        data = b"".join([(limb % 2**64).to_bytes(8, "little") for limb in limbs])
        return int.from_bytes(data, "little", signed=cls.is_signed)


LONG_KINDS: dict[tuple[int, bool], type[Long]] = {
    (limbs, is_signed): type("int", (Long,), {"limbs": limbs, "is_signed": is_signed})
    for limbs in range(1, MOST_LIMBS + 1)
    for is_signed in (False, True)
}

DYNAMIC: Any = type("Dynamic", (), {})()
"""In the place of an object that is known only at run time."""


class Staged:
    __slots__ = ()


@dataclass(frozen=True, slots=True, eq=False)
class Constant(Staged):
    """An object that is the same on every run: None, a string, a module, a dtype, a huge int."""

    value: Any

    def __eq__(self, other: object) -> bool:
        if type(other) is not Constant or type(self.value) is not type(other.value):
            return False
        is_compared = isinstance(self.value, str | bytes | int | np.dtype)
        return self.value is other.value or (is_compared and self.value == other.value)

    def __hash__(self) -> int:
        return hash(type(self.value))


NONE = Constant(None)


@dataclass(frozen=True, slots=True)
class Number(Staged):
    """A number of Python's or a scalar of NumPy's. `kind` is its exact type."""

    kind: type
    parts: tuple[Value, ...]
    """Of the types that `part_types` gives."""

    @property
    def value(self) -> Value:
        return self.parts[0]


@dataclass(frozen=True, slots=True)
class Storage:
    """Memory with subscripts: the operands of a `loop.view`. All counts are in whole elements."""

    memory: Value
    offset: Integer
    strides: tuple[Integer, ...]


@dataclass(frozen=True, slots=True)
class Array(Staged):
    """An `np.ndarray`. A slice keeps its storage, so that passes see subscripts such as `[i, k]`.

    The element at `index` has the subscripts `starts`, plus `step * index[n]` along the storage's
    dimension `dim`, for each `(dim, step)` that is `axes[n]`. Where `dim` is None, the axis stays
    on one element.
    """

    dtype: DType
    shape: tuple[Integer, ...]
    storage: Storage
    starts: tuple[Integer, ...]
    axes: tuple[tuple[int | None, Integer], ...]
    is_writeable: bool = True


@dataclass(slots=True, eq=False)
class Source:
    """An array that an expression reads. An assignment may have it read a copy instead."""

    array: Array


@dataclass(frozen=True, slots=True, eq=False)
class Expression(Staged):
    """A new array that has not been computed, so that the operation which uses it can fuse it.

    It lives only on the operand stack, and has one use. The interpreter has it computed before it
    is named, copied or kept, and before any branch or write. `element` must make no check.
    """

    dtype: DType
    shape: tuple[Integer, ...]
    element: Callable[[Sequence[Integer]], Number]
    order: tuple[int, ...]
    """The dimensions as NumPy would lay them out, from the slowest."""
    aligned: tuple[Source, ...] = ()
    """What it reads just at the element's own index, after broadcasting."""
    scattered: tuple[Source, ...] = ()
    """All else that it reads."""
    cost: int = 0
    """Of one element, in additions."""


@dataclass(frozen=True, slots=True)
class Tuple(Staged):
    items: tuple[Staged, ...]
    kind: type = tuple
    """That of a named tuple."""


@dataclass(frozen=True, slots=True)
class Slice(Staged):
    start: Staged
    stop: Staged
    step: Staged


@dataclass(frozen=True, slots=True)
class Range(Staged):
    """The sign of its step is known, and `stop - start` fits in 64 bits."""

    start: Integer
    stop: Integer
    step: Integer


@dataclass(frozen=True, slots=True)
class Method(Staged):
    """A method of a number, an array or another of Python's own objects, before it is called."""

    receiver: Staged
    name: str


@dataclass(frozen=True, slots=True, eq=False)
class Outside(Staged):
    """An object that was there before the staged code began. There is one for each such object."""

    position: int
    """Where the guards find it on each run."""
    sample: Any
    """What they found this time. Only its type is sure to be the same again."""


@dataclass(frozen=True, slots=True)
class Reference(Staged):
    """A list, a dict or a cell that the staged code has made. Its contents are in the heap."""

    kind: type
    key: Hashable


@dataclass(frozen=True, slots=True)
class Union(Staged):
    """`options[tag]`: the value of a variable whose type depends on the path that led here."""

    tag: Value
    options: tuple[Staged, ...]
    shared: tuple[Value, ...]
    """The options that are numbers are all converted from these."""


def python_kind(kind: type) -> type:
    """The type that a number of this kind has in Python."""
    return int if issubclass(kind, Long) else kind


def dtype_of_kind(kind: type) -> DType:
    return np.dtype(np.int64 if kind is int else kind)


def part_types(kind: type) -> tuple[Type, ...]:
    """An `int` is an `i64`, and a complex number is two floats."""
    if issubclass(kind, Long):
        return ("i64",) * kind.limbs
    dtype = dtype_of_kind(kind)
    if dtype.kind == "c":
        return (f"f{4 * dtype.itemsize}",) * 2
    return ("i1" if dtype.kind == "b" else f"{dtype.kind.replace('u', 'i')}{8 * dtype.itemsize}",)


def stored_type(dtype: DType) -> Type:
    """That of the memory of an array."""
    return "i8" if dtype.kind == "b" else part_types(dtype.type)[0]


def int_number(build: Builder, form: Integer) -> Number:
    return Number(int, (build.value_of(form),))


def staged_constant(build: Builder, value: Any) -> Staged:
    """For an object that cannot change."""
    kind = type(value)
    if kind is tuple:
        return Tuple(tuple([staged_constant(build, item) for item in value]))
    if kind is slice:
        return Slice(*(staged_constant(build, x) for x in (value.start, value.stop, value.step)))
    if kind is int and not LEAST <= value <= GREATEST:
        return Constant(value)
    if kind not in PYTHON_KINDS and kind not in NUMPY_KINDS:
        return Constant(value)
    plain = value if kind in PYTHON_KINDS else value.item()
    parts = (plain.real, plain.imag) if type(plain) is complex else (plain,)
    return Number(kind, tuple(map(build.constant, parts, part_types(kind))))


def constant_of(value: Staged) -> Any:
    """The Python object, if it is the same on every run. Otherwise `DYNAMIC`."""
    match value:
        case Constant():
            return value.value
        case Number(kind, parts) if all(part.constant is not None for part in parts):
            numbers = [part.constant for part in parts]
            if issubclass(kind, Long):
                return kind.join(numbers)
            if (dtype := dtype_of_kind(kind)).kind == "u":
                numbers[0] %= 1 << 8 * dtype.itemsize
            return kind(complex(*numbers) if len(numbers) == 2 else numbers[0])
        case Tuple(items, kind) if kind is tuple:
            found = tuple(map(constant_of, items))
            return DYNAMIC if any(item is DYNAMIC for item in found) else found
        case Slice(start, stop, step):
            found = constant_of(Tuple((start, stop, step)))
            return DYNAMIC if found is DYNAMIC else slice(*found)
        case _:
            return DYNAMIC


def is_list(value: Staged) -> bool:
    if type(value) is Outside:
        return type(value.sample) is list
    return type(value) is Reference and value.kind is list


def described(value: Staged) -> str:
    """For a message."""
    match value:
        case Outside(_, sample):
            kind = type(sample)
            if kind is not np.ndarray:
                return _with_article(kind.__name__)
            if sample.dtype.type in NUMPY_KINDS and sample.dtype.isnative:
                return "an array whose elements overlap or are not aligned"
            return f"an array of {sample.dtype}"
        case Array() | Expression():
            return "an array"
        case _:
            if (known := constant_of(value)) is None:
                return "None"
            kind = getattr(value, "kind", type(value) if known is DYNAMIC else type(known))
            return _with_article(kind.__name__.lower())


def _with_article(noun: str) -> str:
    return f"{'an' if noun[0].lower() in 'aeio' else 'a'} {noun}"
