"""Gives a staged program its arguments, if the objects are like those that it was made for.

The guards read the objects. Each number or array among them gives some *words*, of which the
program takes some and assumes something about others.
"""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Sequence
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from ...dialects.loop.frames import VALUES, LoopSignature
from ...runtime.cpython.headers import address_of
from ...runtime.cpython.reads import MISSING, Read, itself, nothing, the_key
from ...runtime.cpython.words import Steps
from ..capture.guards import field
from ..execution.steps import complex_bits

Words = list[Any]


def stride_order(array: Any) -> tuple[int, ...]:
    """From the slowest dimension. Those that never move come first."""
    moving = [(-abs(s) if n > 1 else -np.inf, dim) for dim, (n, s) in _dimensions(array)]
    return tuple([dim for _, dim in sorted(moving)])


def _dimensions(array: Any) -> enumerate[tuple[int, int]]:
    return enumerate(zip(array.shape, array.strides))


class Layout(NamedTuple):
    """What a program assumes of an array, apart from its extents."""

    dtype: Any
    is_writeable: bool
    order: tuple[int, ...]
    dense_dimensions: int
    """How many of the fastest fill their memory. It is -1 if the array cannot be staged."""


def layout_of(array: Any) -> Layout:
    flags, dtype = array.flags, array.dtype
    if flags.c_contiguous and flags.aligned:
        return Layout(dtype, flags.writeable, tuple(range(array.ndim)), array.ndim)
    order, dense, span = stride_order(array), 0, dtype.itemsize
    is_dense, is_sound = True, flags.aligned
    for dim in reversed(order):
        extent, stride = array.shape[dim], array.strides[dim]
        is_dense = is_dense and (stride == span or extent == 1)
        is_apart = abs(stride) >= span or extent == 1 or not flags.writeable
        is_sound = is_sound and is_apart and not stride % dtype.itemsize
        dense, span = dense + is_dense, span + abs(stride) * (extent - 1)
    return Layout(dtype, flags.writeable, order, dense if is_sound else -1)


def array_words(array: Any) -> Words:
    """Its address, its extents, and its strides in elements."""
    size = array.itemsize
    return [address_of(array), *array.shape, *[stride // size for stride in array.strides]]


def number_words(number: Any) -> Words:
    plain = number.item() if isinstance(number, np.generic) else number
    return [plain.real, plain.imag] if type(plain) is complex else [plain]


range_words: Callable[[Any], Any] = operator.attrgetter("start", "stop", "step")


class Copied(NamedTuple):
    """Gives the words of a sequence: the address of a copy of its items, and their number."""

    bytes_of: Callable[[Any], Any]
    item_bytes: int

    def __call__(self, items: Any) -> Words:
        """For staging, which makes no use of the address."""
        return [0, memoryview(self.bytes_of(items)).nbytes // self.item_bytes]


def cell_contents(cell: CellType, _: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


class ArrayInput(NamedTuple):
    position: int
    address: int
    """The number of that word."""
    root: int
    """That of the address of the memref which it shares with the arrays that it may overlap."""


class Source(NamedTuple):
    position: int
    words_of: Callable[[Any], Words]
    """It raises ValueError for an object that does not fit."""
    first: int
    """The number of its first word."""


class Requirements(NamedTuple):
    """All that is needed to make the arguments. It keeps none of the objects that were seen."""

    reads: Sequence[Read]
    sources: Sequence[Source]
    """The objects that give words, in order. Each array that is not a root adds its offset."""
    words: int
    arrays: Sequence[ArrayInput]
    ranges: Sequence[tuple[int, Any, Any]]
    equalities: Sequence[tuple[int, int]]
    distinct: Sequence[int]
    """The positions of objects that must not be the same."""
    arguments: Sequence[int]
    """The word for each of the program's."""
    alive: Sequence[Any]
    """The objects that a guard knows by their ids."""


def _quickened(read: Read) -> Read:
    """One that holds for the same objects, and that native code makes with no Python frame."""
    if read.kind is not type(MISSING):  # Then it is a miss that the reader raises.
        if read.reader is cell_contents:
            read = read._replace(reader=getattr, key="cell_contents")
        elif read.reader is field:
            read = read._replace(reader=object.__getattribute__)
    if read.summarise is complex_bits and read.kind is float:
        number = struct.unpack_from("d", read.summary)[0]
        if abs(number) > 0:  # Only zeros and NaNs must be told apart by their bits.
            read = read._replace(summarise=itself, summary=number)
    return read


def _bits(word: Any) -> int:
    if type(word) is float:
        return struct.unpack("q", struct.pack("d", word))[0]
    return word - 2**64 if word >= 2**63 else int(word)


class Arguments:
    """The guards, and the steps that put the words into a frame, after the program's own part."""

    def __init__(self, required: Requirements, signature: LoopSignature) -> None:
        self.required, self.reads = required, list(map(_quickened, required.reads))
        self.steps = steps = Steps(signature.frame_words)
        self.first = first = steps.reserve(required.words)
        """The position in the frame of word 0."""
        self.copying: int | None = None
        """The word with the nanoseconds that the steps took, if they copy a sequence's items."""
        if any(type(x.words_of) is Copied and not self._is_constant(x) for x in required.sources):
            self.copying = steps.clock(steps.constant(0))
        groups = [array.root for array in required.arrays]
        groups += [-1 - position for position in required.distinct]
        spans = steps.reserve(2 * len(groups))
        arrays = {x.position: (x, spans + 2 * n) for n, x in enumerate(required.arrays)}
        for source in required.sources:
            if source.words_of is array_words:
                self._take_array(*arrays[source.position])
            elif isinstance(source.words_of, Copied):
                self._take_items(source, source.words_of)
            else:
                self._take_numbers(source)
        if self.copying is not None:
            steps.clock(self.copying)
        for word, low, high in required.ranges:
            steps.within(first + word, _bits(low), _bits(high))
        for left, right in required.equalities:
            steps.compare(first + left, first + right, is_equal=True)
        if len(groups) > 1:
            for n, position in enumerate(required.distinct, len(arrays)):
                steps.take_identity(spans + 2 * n, position)
            steps.apart(spans, groups)
        codes = ["q"] * required.words
        for position, (word, code) in enumerate(zip(required.arguments, signature.arguments)):
            steps.copy(VALUES + position, first + word)
            codes[word] = code.replace("?", "?7x")
        self._unpack = struct.Struct("".join(codes)).unpack_from

    def _take_array(self, array: ArrayInput, span: int) -> None:
        steps, read, at = self.steps, self.reads[array.position - 1], self.first + array.address
        steps.take_array(at, array.position, span, *read.summary)
        self.reads[array.position - 1] = read._replace(summarise=nothing, summary=None)
        if array.root != array.address:
            layout: Layout = read.summary
            distance = steps.sum(at, steps.product(self.first + array.root, steps.constant(-1)))
            steps.divide(at + 1 + 2 * len(layout.order), distance, layout.dtype.itemsize)

    def _is_constant(self, source: Source) -> bool:
        read = self.reads[source.position - 1]
        return read.reader is the_key and read.kind is not list

    def _take_items(self, source: Source, copied: Copied) -> None:
        steps, at = self.steps, self.first + source.first
        if not self._is_constant(source):
            steps.take_buffer(at, source.position, copied.bytes_of)
            steps.divide(at + 1, at + 1, copied.item_bytes)
            return
        steps.keep(copy := np.frombuffer(copied.bytes_of(self.reads[source.position - 1].key), "B"))
        steps.set(at, address_of(copy))
        steps.set(at + 1, len(copy) // copied.item_bytes)

    def _take_numbers(self, source: Source) -> None:
        steps, at, words_of = self.steps, self.first + source.first, source.words_of
        kind = self.reads[source.position - 1].kind
        if words_of is number_words and _is_one_word(kind):
            steps.take_number(at, source.position)
        elif kind is int or issubclass(kind, np.unsignedinteger):
            steps.take_numbers(at, source.position, lambda x: list(map(_bits, words_of(x))))
        else:
            steps.take_numbers(at, source.position, words_of)

    def in_frame(self, frame: memoryview) -> Words:
        """The arguments that a run was given."""
        words = self._unpack(frame, 8 * self.first)
        return [words[word] for word in self.required.arguments]


def _is_one_word(kind: type) -> bool:
    """Whether it is a float, or has an `__index__` that is taken as signed."""
    if issubclass(kind, np.unsignedinteger):
        return np.dtype(kind).itemsize < 8
    return issubclass(kind, int | float | np.signedinteger | np.floating)
