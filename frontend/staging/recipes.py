"""Writes down how the objects of an exit were made, so that native code can make those of the next.

A *recipe* has steps that test the frame's words, such as the tag of a union, and then reads that
make the objects. It holds for the exits that are like the one that has been seen.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...dialects.loop import frames
from ...dialects.support.linear import GREATEST, LEAST, Integer, constant_term, terms_of
from ...runtime.cpython.reads import Read, applied, the_key, the_source, tupled, unchecked
from ...runtime.cpython.words import Box, Steps, array_box, list_box, number_box
from ...runtime.loops import LEAST_ADOPTED_BYTES
from . import rows
from .arguments import stride_order
from .exits import ExitReader, number_from
from .forms import Form
from .objects import Records
from .program import Value
from .values import Array, Long

FOUND, FRAME = 0, 1
"""The positions from which the reads start: what the guards have found, and the frame's address."""


class NoRecipe(Exception):
    """Only Python can make these objects."""


class _Made(NamedTuple):
    """What a read will make. Any other object stands for itself."""

    position: int


class _Placement(NamedTuple):
    """The words of an array: the address of its first element, its extents, and its strides."""

    start: int
    shape: Sequence[int]
    strides: Sequence[int]


class RecipeWriter(ExitReader):
    def __init__(self, seen: ExitReader, first_input: int, first_free: int) -> None:
        """The words of the guarded objects, and those for its steps, start at these positions."""
        super().__init__(seen._legend, seen._exit, seen._found, seen._arguments)
        self.steps, self._reads, self._seen = Steps(first_free), list[Read](), seen
        required, operands = self._legend.required, self.checkpoint.operands
        self._places = {
            number: first_input + required.arguments[position]
            for number, position in self._legend.arguments.items()
        } | {value.number: at for at, value in enumerate(operands, frames.VALUES)}
        self._inputs = [(x.position, first_input + x.address) for x in required.arrays]
        self._new_arrays: dict[int, tuple[_Made, _Placement]] = {}
        """By the id of the one that has been seen."""

    def reads_for(self, result: Any) -> list[Read]:
        if (position := self._position(result)) != FRAME + len(self._reads):
            self._read(position, the_source, None)
        return self._reads

    # Reads

    def _read(self, source: int, reader: Any, key: Any) -> _Made:
        self._reads.append(unchecked(source, reader, key))
        return _Made(FRAME + len(self._reads))

    def _position(self, made: Any) -> int:
        return (made if type(made) is _Made else self._read(FOUND, the_key, made)).position

    def boxed(self, box: Box) -> _Made:
        return self.apply(box, _Made(FRAME))

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        return self._read(FOUND, applied, (function, list(map(self._position, operands))))

    def tupled(self, items: Sequence[Any]) -> Any:
        if not any(type(item) is _Made for item in items):
            return tuple(items)
        return self._read(FOUND, tupled, list(map(self._position, items)))

    def outside(self, position: int) -> Any:
        return self._read(FOUND, operator.getitem, position)

    # Words

    def _place(self, value: Value) -> int:
        if value.constant is not None:
            return self._constant(value.constant)
        return self._places[value.number]

    def _constant(self, number: int) -> int:
        if not LEAST <= number <= GREATEST:
            raise NoRecipe
        return self.steps.constant(number)

    def _scaled(self, word: int, factor: int) -> int:
        return word if factor == 1 else self.steps.product(word, self._constant(factor))

    def _computed(self, form: Integer) -> int:
        terms = [self._scaled(self._places[number], k) for number, k in terms_of(form)]
        if constant_term(form) or not terms:
            terms.append(self._constant(constant_term(form)))
        total, *others = terms
        for term in others:
            total = self.steps.sum(total, term)
        return total

    def _in_a_row(self, words: Sequence[int]) -> int:
        first = self.steps.reserve(len(words))
        for at, word in enumerate(words, first):
            self.steps.copy(at, word)
        return first

    def _require_equal(self, left: int, right: int) -> None:
        if left != right:
            self.steps.compare(left, right, is_equal=True)

    # Numbers

    def tag(self, value: Value) -> int:
        tag = self._value(value)
        self.steps.within(self._place(value), tag, tag)
        return tag

    def integer(self, form: Integer) -> Any:
        if type(form) is int:
            return form
        return self.boxed(number_box(self._computed(form), int))

    def number(self, kind: type, values: Sequence[Value]) -> Any:
        if all(value.constant is not None for value in values):
            return super().number(kind, values)
        held = [float if value.type[0] == "f" else int for value in values]
        if len(values) == 1 and _begins_the_word(kind, held[0]):
            return self.boxed(number_box(self._place(values[0]), kind))
        parts = [
            self.boxed(number_box(self._place(x), plain)) if x.constant is None else x.constant
            for x, plain in zip(values, held)
        ]
        if kind in (complex, np.complex128, np.complex64):
            return self.apply(kind, self.apply(complex, *parts))
        if issubclass(kind, Long | np.integer):
            return self.apply(partial(number_from, kind), *parts)
        return self.apply(kind, parts[0])

    def records(self, contents: Records, form: Form) -> Any:
        if (kind := rows.word_kind(form)) is None:
            raise NoRecipe
        words = self._in_a_row([self._place(contents.memory), self._computed(contents.length)])
        return self.boxed(list_box(words, kind))

    # Arrays

    def array(self, array: Array) -> Any:
        """It must be one from outside, or all of a new block."""
        seen, steps, storage = self._seen.array(array), self.steps, array.storage
        memory, offset = self._place(storage.memory), self._computed(storage.offset)
        strides = list(map(self._computed, storage.strides))
        for start, stride in zip(array.starts, strides):
            if start != 0:
                offset = steps.sum(offset, steps.product(self._computed(start), stride))
        moves = [
            self._constant(0) if dim is None else steps.product(self._computed(step), strides[dim])
            for dim, step in array.axes
        ]
        start = steps.sum(memory, self._scaled(offset, seen.itemsize))
        placed = _Placement(start, list(map(self._computed, array.shape)), moves)
        for position, word in self._inputs:
            if self._found[position] is seen:
                words = range(word + 1, word + 1 + 2 * seen.ndim)
                self._require_alike(
                    seen, placed, _Placement(word, words[: seen.ndim], words[seen.ndim :])
                )
                return self.outside(position)
        if id(seen) not in self._new_arrays:
            self._new_arrays[id(seen)] = self._new_array(seen, memory, placed)
        made, known = self._new_arrays[id(seen)]
        self._require_alike(seen, placed, known)
        return made

    def _require_alike(self, seen: Any, placed: _Placement, known: _Placement) -> None:
        self._require_equal(placed.start, known.start)
        for dim, extent in enumerate(seen.shape):
            self._require_equal(placed.shape[dim], known.shape[dim])
            if extent == 1:
                self.steps.within(placed.shape[dim], 1, 1)
            else:
                self._require_equal(placed.strides[dim], known.strides[dim])

    def _new_array(self, seen: Any, memory: int, placed: _Placement) -> tuple[_Made, _Placement]:
        steps = self.steps
        if seen.base is not None or not seen.size:
            raise NoRecipe
        others = [known.start for _, known in self._new_arrays.values()]
        for other in (*(word for _, word in self._inputs), *others):
            steps.compare(memory, other, is_equal=False)
        strides, count = [0] * seen.ndim, self._constant(1)
        for dim in reversed(range(seen.ndim) if seen.flags.c_contiguous else stride_order(seen)):
            strides[dim], count = count, steps.product(count, placed.shape[dim])
        steps.within(count, 1, GREATEST)
        self._require_equal(self._scaled(count, seen.itemsize), steps.load(memory, frames.SIZE))
        in_bytes = [self._scaled(stride, seen.itemsize) for stride in strides]
        words = self._in_a_row([memory, *placed.shape, *in_bytes])
        box = array_box(words, seen.dtype, seen.ndim, LEAST_ADOPTED_BYTES)
        return self.boxed(box), _Placement(memory, placed.shape, strides)


def _begins_the_word(kind: type, held: type) -> bool:
    """Whether a number of this kind is the first bytes of a word that holds an int or a float."""
    if held is float:
        return kind in (float, np.float64)
    return kind is int or issubclass(kind, np.integer | np.bool_)
