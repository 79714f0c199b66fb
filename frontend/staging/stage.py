"""What the model of an operator or a function may ask of the interpreter that calls it.

A model takes the stage and staged operands, and gives a staged result. It is never given a `Union`,
even within a tuple or a slice: the interpreter calls it once for each option. Whatever it does not
model exactly, it answers with `Unstageable`, and whatever Python or NumPy would raise for, with a
check. After a failed check Python does the whole operation again, so all of a model's checks come
before its first write or draw. An allocation counts as a check.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from ...dialects.support.dtypes import DType
from ...dialects.support.linear import Integer
from .builder import AlwaysLeaves, Builder
from .program import Type, Value
from .values import Array, Number, Outside, Staged, Storage, stored_type

Model = Callable[..., Staged]
"""`model(stage, *args, **kwargs)`. Arguments that do not fit its signature are `Unstageable`."""

TOO_LARGE = "an int of more than 64 bits"

UNKNOWN = 2**30
"""An estimate beyond this is only the range of a type, and says nothing of the run."""


class Stage(Builder, ABC):
    fastmath: bool = False

    def __init__(self) -> None:
        super().__init__()
        self.array_work: list[tuple[Integer, ...]] = []
        """The shape of each loop nest that stands for an operation on whole arrays."""
        self.allocated: set[Value] = set()

    def note_array_work(self, shape: Sequence[Integer]) -> None:
        self.array_work.append(tuple(shape))

    @abstractmethod
    def state(self) -> Value:
        """The `loop.state` from which Python would come here again."""

    @abstractmethod
    def reason(self, what: str, is_guess: bool = False) -> int:
        """The number by which an exit from here tells what happened, as "an index out of range"."""

    @abstractmethod
    def may_guess(self, what: str) -> bool:
        """False once a check with this reason and `is_guess` has failed at this instruction."""

    @abstractmethod
    def before_write(self) -> None:
        """Call it after the last check, before changing what existed before this operation."""

    @abstractmethod
    def static(self, value: Staged) -> Any:
        """The Python object, as for an axis or a dtype. An input is fixed for that, by a guard."""

    @abstractmethod
    def fixed(self, form: Integer) -> int:
        """Like `static`, for an integer or an extent."""

    @abstractmethod
    def estimate(self, form: Integer) -> int:
        """About the greatest value that it will have on this run. It may steer only speed."""

    @abstractmethod
    def items(self, value: Staged) -> list[Staged]:
        """Those of a tuple, a list or anything else whose length is static."""

    @abstractmethod
    def sequence(self, value: Staged) -> tuple[Integer, Callable[[Integer], Staged]]:
        """The length of a list, a range or an array, and how to get the item at a position."""

    @abstractmethod
    def choose(
        self, condition: Value, taken: Callable[[], Staged], other: Callable[[], Staged]
    ) -> Staged:
        """A branch whose results may differ in type, and so give a `Union`."""

    @abstractmethod
    def read(self, holder: Outside, reader: Callable[[Any, Any], Any], key: Any = None) -> Staged:
        """`reader(holder, key)`, which is called before each run and must have no side effect."""

    @abstractmethod
    def outside(self, value: Any) -> Outside:
        """For an object that is always the same, although what it holds may not be."""

    @abstractmethod
    def hold(self, lock: Outside) -> None:
        """Have the lock held while the native code runs."""

    @abstractmethod
    def no_memory(self, type_: Type) -> Value:
        """A memref of no elements."""

    # Checks

    def check(self, condition: Value, what: str, is_guess: bool = False) -> None:
        """Leave for Python unless it holds. `what` is what has happened then.

        After a guess has failed the code is staged again, and `may_guess` says so.
        """
        if (truth := self.known_truth(condition)) is False:
            raise AlwaysLeaves(what)
        if truth is None:
            self.emit("loop.check", (self.state(), condition), reason=self.reason(what, is_guess))
            self.assume(condition)

    def require(self, low: Integer, high: Integer, what: str, is_guess: bool = False) -> None:
        """Check that `low <= high`."""
        if not self.facts.proves(high - low):
            self.check(self.compare("sle", self.value_of(low), self.value_of(high)), what, is_guess)

    def require_index(
        self, index: Integer, extent: Integer, what: str, is_guess: bool = False
    ) -> None:
        """Check that `0 <= index < extent`, where the extent is not negative."""
        if not (self.facts.proves(index) and self.facts.proves(extent - 1 - index)):
            is_within = self.compare("ult", self.value_of(index), self.value_of(extent))
            self.check(is_within, what, is_guess)
            self.facts.assume_within(index, 0, extent - 1)

    def exact(
        self, operation: str, left: Integer, right: Integer, is_guess: bool = False
    ) -> Integer:
        """`add`, `sub` or `mul` as Python's ints do it."""
        if operation != "mul" or isinstance(left, int) or isinstance(right, int):
            if operation == "mul":
                form = self.product(left, right)
            else:
                form = left + right if operation == "add" else left - right
            if self.facts.fits(form):
                return form
        else:
            sizes = [max(self.facts.highest(x), -self.facts.lowest(x)) for x in (left, right)]
            if self.facts.fits(sizes[0] * sizes[1]):
                return self.product(left, right)
        operands = (self.state(), self.value_of(left), self.value_of(right))
        reason = self.reason(TOO_LARGE, is_guess)
        (value,) = self.emit("loop.exact", operands, ["i64"], operation=operation, reason=reason)
        result = self.integer(value)
        if operation != "mul":
            form = left + right if operation == "add" else left - right
            self.facts.assume_within(result, form, form)
        elif self.facts.proves(left) and self.facts.proves(right):
            self.facts.assume(result)
        return result

    # Memory

    def allocate(self, count: Integer, element: Type) -> Value:
        operands = (self.state(), self.value_of(count))
        (memory,) = self.emit("loop.alloc", operands, [f"memref {element}"], is_removable=True)
        self.allocated.add(memory)
        return memory

    def view(self, storage: Storage, dtype: DType) -> Value:
        """That of complex numbers has one more dimension, for their parts."""
        numbers = [storage.offset, *storage.strides]
        if dtype.kind == "c":
            numbers = [*(number * 2 for number in numbers), 1]
        type_ = f"view {len(numbers) - 1} {stored_type(dtype)}"
        return self.apply("loop.view", storage.memory, *map(self.value_of, numbers), type_=type_)

    def _places(self, array: Array, index: Sequence[Integer]) -> list[list[Value]]:
        """A view and its subscripts, for each part of the element."""
        subscripts = list(array.starts)
        for position, (dim, step) in zip(index, array.axes, strict=True):
            if dim is not None:
                subscripts[dim] += self.product(position, step)
        place = [self.view(array.storage, array.dtype), *map(self.value_of, subscripts)]
        if array.dtype.kind == "c":
            return [[*place, self.value_of(part)] for part in (0, 1)]
        return [place]

    def load(self, array: Array, index: Sequence[Integer]) -> Number:
        """The index must be known to lie within the shape."""
        types = [stored_type(array.dtype)]
        places = self._places(array, index)
        parts = [self.emit("loop.load", place, types, is_removable=True)[0] for place in places]
        if array.dtype.kind == "b":
            parts = [self.compare("ne", parts[0], self.constant(0, "i8"))]
        return Number(array.dtype.type, tuple(parts))

    def store(self, array: Array, index: Sequence[Integer], number: Number) -> None:
        """The number must have the array's dtype."""
        for place, part in zip(self._places(array, index), number.parts, strict=True):
            if part.type == "i1":
                part = self.select(part, self.constant(1, "i8"), self.constant(0, "i8"))
            self.emit("loop.store", [*place, part])

    def flattened(self, array: Array) -> Storage:
        """Storage whose subscripts are just the array's own indices."""
        storage, offset = array.storage, array.storage.offset
        for start, stride in zip(array.starts, storage.strides):
            offset += self.product(start, stride)
        strides = [
            0 if dim is None else self.product(step, storage.strides[dim])
            for dim, step in array.axes
        ]
        return Storage(storage.memory, offset, tuple(strides))


def whole(
    dtype: DType, shape: Sequence[Integer], storage: Storage, is_writeable: bool = True
) -> Array:
    """The array whose indices are the storage's subscripts."""
    axes = tuple([(dim, 1) for dim in range(len(shape))])
    return Array(dtype, tuple(shape), storage, (0,) * len(shape), axes, is_writeable)
