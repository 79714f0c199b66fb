"""Reads the objects that staged code finds outside itself, and notes what it then assumes of them.

Numbers and arrays become arguments of the program. What is likely to stay the same, and helps if it
is known, is compiled in until it is seen to change: a flag, a small extent, a default, a constant
in capitals, and that two sizes are equal.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Hashable
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ...dialects.support.linear import GREATEST, LEAST, Integer, variable
from ...runtime.cpython.reads import (
    MISSING,
    SAME,
    Read,
    Reader,
    class_attribute,
    itself,
    nothing,
    the_key,
)
from ..capture.kinds import is_users
from ..execution.steps import complex_bits
from ..recording.footprints import span_of_bytes
from ..recording.memory import owner_of
from .arguments import (
    ArrayInput,
    Requirements,
    Source,
    Words,
    array_words,
    layout_of,
    number_words,
    range_words,
)
from .builder import Builder, Unstageable
from .lessons import Lessons, Restage
from .objects import UNBOUND
from .program import Type, Value
from .stage import whole
from .values import (
    LONG_KINDS,
    NUMPY_KINDS,
    PYTHON_KINDS,
    Array,
    Constant,
    Number,
    Outside,
    Range,
    Staged,
    Storage,
    Tuple,
    int_number,
    part_types,
    staged_constant,
    stored_type,
)

MOST_STATIC_EXTENT = 32
"""Such a dimension is more often a number of components than a size of the problem."""
MOST_ITEMS, MOST_SEPARATE_NUMBERS = 256, 16
"""Of a tuple or a list that is read item by item. Each is a guard."""
MOST_FIXED_VALUES = 5
"""Of a number such as an axis or a key. Each takes a compile."""

_INT_RANGES = ((0, 2**31), (-(2**31), 2**31), (0, GREATEST), (LEAST, GREATEST))
"""An int is assumed to lie in the first that has held all its values. The product of two fits."""
_EXTENT_RANGES = ((2, 2**31), (0, 2**31), (0, 2**62))
_MATRIX_RANGES = ((2, 2**20), *_EXTENT_RANGES)
"""Few matrices have longer sides, and a loop along one that is so short needs no poll."""
_DEFAULTS = ("__defaults__", "__kwdefaults__")
_BY_IDENTITY = (type, ModuleType, np.ufunc, enum.Enum, type(np.sum), np.finfo, np.iinfo)
_HARMLESS = frozenset(
    f"__{name}__"
    for name in """new init repr str format hash getnewargs replace annotate annotate_func
    class_getitem init_subclass""".split()
)
"""The special methods of a named tuple that staged code would never call."""


def _is_constant(value: Any, home: str) -> bool:
    """Whether it is known by its identity."""
    if (kind := type(value)) is FunctionType:
        return not is_users(value, home)
    if kind is BuiltinFunctionType:
        return value.__self__ is None or type(value.__self__) is ModuleType
    return issubclass(kind, _BY_IDENTITY) or value is None or value is ...


def _is_plain_tuple(kind: type) -> bool:
    """A named tuple may have methods, but no special ones of its own."""
    if kind is tuple or not (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return kind is tuple
    bases = (base for base in kind.__mro__ if base not in (tuple, object))
    names = {name for base in bases for name, x in vars(base).items() if callable(x)}
    return not kind.__dictoffset__ and not any(x.startswith("__") for x in names - _HARMLESS)


def _most_items(items: tuple[Any, ...]) -> int:
    """A longer tuple of numbers is read as a table."""
    return MOST_SEPARATE_NUMBERS if set(map(type, items)) in ({int}, {float}) else MOST_ITEMS


class Inputs:
    def __init__(
        self, build: Builder, root: Any, key: Hashable, lessons: Lessons, home: str
    ) -> None:
        self._build, self._lessons, self._home = build, lessons, home
        self.plain: Callable[[Any], Any] | None = None
        """For a trial whose program will not run: gives what stands in for a traced object."""
        self.objects: list[Any] = [root]
        self.paths: list[Hashable] = [key]
        """How each object is found, in terms that hold from one staging to the next."""
        self.samples: dict[Value, Any] = {}
        """The value of each argument on this run."""
        self.originals: dict[int, Outside] = {}
        """By the id of an array or a tuple as it was read, the object itself."""
        self._reads: list[Read] = []
        self._positions: dict[Any, int] = {}
        self._done: dict[int, Staged] = {}
        self._by_id: dict[int, tuple[int, Staged]] = {}
        self._words: Words = []
        self._sources: list[Source] = []
        self._arrays: list[tuple[ArrayInput, Value]] = []
        self._ranges: list[tuple[int, Any, Any]] = []
        self._equalities: list[tuple[int, int]] = []
        self._word_of: dict[Value, int] = {}
        self._sizes: dict[int, tuple[Hashable, int, Integer]] = {}
        """By its value, the first large extent or int that had it."""
        self._outside: list[int] = []
        """The positions of the objects that the program could store to."""
        self._all_outside: list[Outside] = []
        self._words_read: dict[int, Hashable] = {}
        """By its id, the path of each string that is compiled in."""
        self._data: dict[str, int] = {}
        self._classes: dict[Hashable, int] = {}
        """The positions of classes, and of their attributes."""

    def requirements(self, stores_to_objects: bool) -> Requirements:
        alive = [x for x, read in zip(self.objects[1:], self._reads) if read.summarise is id]
        return Requirements(
            self._reads,
            self._sources,
            len(self._words),
            [array for array, _ in self._arrays],
            self._ranges,
            self._equalities,
            self._outside if stores_to_objects else (),
            [self._word_of[argument] for argument in self._build.program.arguments],
            alive,
        )

    # Guards

    def guard(self, source: int, reader: Reader, key: Any, summarise: Any = nothing) -> int:
        """Gives the position of what is read."""
        value = reader(self.objects[source], key)
        self._reads.append(Read(source, reader, key, type(value), summarise, summarise(value)))
        self.objects.append(value if self.plain is None else self.plain(value))
        self.paths.append((self.paths[source], reader, id(key) if reader is the_key else key))
        return len(self._reads)

    def _require(self, summarise: Any, summary: Any = None) -> None:
        """Of what the last guard has read."""
        summary = summary if summarise is SAME else summarise(self.objects[-1])
        self._reads[-1] = self._reads[-1]._replace(summarise=summarise, summary=summary)

    def constant(self, value: Any) -> Staged:
        """For an object that is always the same one."""
        return self.read(0, the_key, value)

    def position_of(self, kind: type) -> int:
        if kind not in self._classes:
            self._classes[kind] = self.guard(0, the_key, kind, id)
        return self._classes[kind]

    def position_in_class(self, kind: type, name: str, summarise: Any) -> int:
        if (key := (kind, name, summarise)) not in self._classes:
            source = self.position_of(kind)
            self._classes[key] = self.guard(source, class_attribute, name, summarise)
        return self._classes[key]

    def position_of_data(self, constant: Constant) -> int:
        """For one whose items are read at run time, and so need not be the same next time."""
        if (path := self._words_read.get(id(constant))) is not None:
            self._lessons.keeps(path, None)
            raise Restage
        if (key := repr(constant.value)) not in self._data:
            self._data[key] = self.guard(0, the_key, constant.value)
        return self._data[key]

    def forget_samples(self) -> None:
        """The program must keep none of the objects of this run alive."""
        for outside in self._all_outside:
            object.__setattr__(outside, "sample", None)
        self.objects.clear()
        self._words.clear()

    def _as_outside(self, position: int) -> Outside:
        self._all_outside.append(Outside(position, self.objects[position]))
        return self._all_outside[-1]

    def position_of_read(self, source: int, reader: Reader, key: Any) -> int:
        read = (source, reader, id(key) if reader is the_key else (type(key), key))
        if read not in self._positions:
            self._positions[read] = self.guard(source, reader, key)
        return self._positions[read]

    def read(self, source: int, reader: Reader, key: Any) -> Staged:
        if (position := self.position_of_read(source, reader, key)) not in self._done:
            self._done[position] = self._staged(position)
        return self._done[position]

    def _staged(self, position: int) -> Staged:
        value = self.objects[position]
        kind = type(value)
        if value is MISSING:
            return UNBOUND
        if kind in PYTHON_KINDS or kind in NUMPY_KINDS:
            return self._number(position, value)
        if _is_constant(value, self._home):
            self._require(id)
            return Constant(value)
        is_word = kind in (str, bytes) or issubclass(kind, np.dtype)
        if is_word and self._lessons.keeps(self.paths[position], (kind, value)):
            self._require(itself)
            self._words_read[id(word := Constant(value))] = self.paths[position]
            return word
        if kind is range:
            return self._range(position)
        is_immutable = kind in (MethodType, str, bytes) or issubclass(kind, tuple)
        if not is_immutable and (known := self._by_id.get(id(value))) is not None:
            self._require(SAME, known[0])
            return known[1]
        staged = original = self._as_outside(position)
        self._by_id[id(value)] = (position, staged)
        if kind is np.ndarray and value.dtype.type in NUMPY_KINDS and value.dtype.isnative:
            staged = self._array(position, value) or original
        elif _is_plain_tuple(kind) and len(value) <= _most_items(value):
            self._require(len)
            items = [self.read(position, operator.getitem, at) for at in range(len(value))]
            staged = Tuple(tuple(items), kind)
        elif not is_immutable and kind is not BuiltinFunctionType:
            self._outside.append(position)
        self._by_id[id(value)], self.originals[id(staged)] = (position, staged), original
        return staged

    # Numbers

    def words(self, position: int, words_of: Callable[[Any], Words]) -> range:
        """The numbers of the words that this object gives."""
        self._sources.append(Source(position, words_of, first := len(self._words)))
        self._words += words_of(self.objects[position])
        return range(first, len(self._words))

    def argument(self, word: int, type_: Type) -> Value:
        value = self._build.new_argument(type_)
        self._word_of[value], self.samples[value] = word, self._words[word]
        return value

    def fix(self, argument: Value) -> Any:
        """Its value on this run, which the program may then assume."""
        if (sample := self.samples[argument]) != sample or (type(sample) is float and not sample):
            raise Unstageable("a zero or a NaN that would have to be a constant")
        word = self._word_of[argument]
        source = next(x for x in reversed(self._sources) if x.first <= word)
        seen = self._lessons.fixed_values[self.paths[source.position], word - source.first]
        if sample not in seen and len(seen) >= MOST_FIXED_VALUES:
            raise Unstageable("a number that keeps changing, where a constant is needed")
        seen.add(sample)
        self._ranges.append((word, sample, sample))
        return sample

    def integer(self, word: int, path: Hashable, ranges: Any = _INT_RANGES) -> Integer:
        build, sample = self._build, self._words[word]
        first = self._sizes.get(sample) if sample > MOST_STATIC_EXTENT else None
        if first and not ranges[-1][0] <= build.facts.lowest(first[2]):
            first = None  # The sign of an extent or a step must be known.
        if self._lessons.keeps((path, "equals"), first and first[0]) and first:
            self._equalities.append((first[1], word))
            return first[2]
        fits = [self._lessons.keeps((path, x), x[0] <= sample <= x[1]) for x in ranges]
        low, high = next(x for x, kept in zip(ranges, fits) if kept and x[0] <= sample <= x[1])
        value = self.argument(word, "i64")
        self._ranges.append((word, low, high))
        build.facts.declare(value.number, low, high)
        build.emit_first("loop.assume", [value], bounds=(low, high))
        if high <= _EXTENT_RANGES[-1][1]:
            self._sizes.setdefault(sample, (path, word, variable(value.number)))
        return variable(value.number)

    def _number(self, position: int, value: Any) -> Staged:
        kind, path, key = type(value), self.paths[position], self._reads[-1].key
        is_huge = kind is int and not LEAST <= value <= GREATEST
        holder = self._reads[self._reads[-1].source - 1]
        is_default = holder.reader is getattr and holder.key in _DEFAULTS
        is_named_so = type(key) is str and key.isupper()
        is_constant = kind is bool or (kind in PYTHON_KINDS and (is_default or is_named_so))
        summarise = complex_bits if kind in (float, complex) else itself
        is_kept = (is_constant or kind is int) and self._lessons.keeps(path, summarise(value))
        if is_kept and (is_constant or is_huge):
            self._require(summarise)
            return staged_constant(self._build, value)
        if is_huge:
            return self._long(position, value)
        words = self.words(position, number_words)
        if kind is int:
            return int_number(self._build, self.integer(words[0], path))
        return Number(kind, tuple(map(self.argument, words, part_types(kind))))

    def _long(self, position: int, value: int) -> Number:
        """Such as the state of a hash or a generator."""
        for kind in LONG_KINDS.values():
            if kind.holds(value):
                words = self.words(position, kind.split)
                return Number(kind, tuple([self.argument(word, "i64") for word in words]))
        raise Unstageable("a very long int that changes")

    def _range(self, position: int) -> Staged:
        numbers, path = self.objects[position], self.paths[position]
        if not all(abs(x) <= 2**61 for x in (numbers.start, numbers.stop, numbers.step)):
            return self._as_outside(position)
        signs = (1, 2**61) if numbers.step > 0 else (-(2**61), -1)
        words = self.words(position, range_words)
        within = (*_INT_RANGES[:2], (-(2**61), 2**61))
        start, stop = (self.integer(words[n], (path, n), within) for n in (0, 1))
        if self._lessons.keeps((path, "step"), numbers.step) or abs(numbers.step) == 1:
            self._ranges.append((words[2], numbers.step, numbers.step))
            return Range(start, stop, numbers.step)
        return Range(start, stop, self.integer(words[2], (path, signs), [signs]))

    # Arrays

    def _array(self, position: int, array: Any) -> Array | None:
        self._require(layout_of)
        layout, path = self._reads[-1].summary, self.paths[position]
        if layout.dense_dimensions < 0 or array.dtype.metadata:
            return None
        address, *words = self.words(position, array_words)
        memory, offset = self._memory(position, array, address)
        shape: list[Integer] = []
        for dim, extent in enumerate(array.shape):
            is_kept = self._lessons.keeps((path, dim), extent)
            if extent == 1 or (is_kept and extent <= MOST_STATIC_EXTENT):
                self._ranges.append((words[dim], extent, extent))
                shape.append(extent)
            else:
                ranges = _MATRIX_RANGES if array.ndim > 1 else _EXTENT_RANGES
                shape.append(self.integer(words[dim], (path, dim), ranges))
        strides: dict[int, Integer] = {}
        span: Integer = 1
        for count, dim in enumerate(reversed(layout.order)):
            if count < layout.dense_dimensions:
                strides[dim], span = span, self._build.product(span, shape[dim])
            else:
                word = words[array.ndim + dim]
                strides[dim] = self._build.integer(self.argument(word, "i64"))
        storage = Storage(memory, offset, tuple([strides[dim] for dim in range(array.ndim)]))
        return whole(np.dtype(array.dtype.type), shape, storage, layout.is_writeable)

    def _memory(self, position: int, array: Any, address: int) -> tuple[Value, Integer]:
        """Arrays that may overlap get one memref, so that the passes see that."""
        low, high = span_of_bytes(array)
        roots: dict[int, tuple[Value, Any]] = {}
        for other, memory in self._arrays if self.plain is None else ():
            known = self.objects[other.position]
            start, end = span_of_bytes(known)
            is_tangled = self._lessons.has_tangled_views and owner_of(known) is owner_of(array)
            if max(low, start) < min(high, end) or (is_tangled and known.dtype == array.dtype):
                roots[other.root] = (memory, known.dtype)
        if not roots:
            memory = self.argument(address, f"memref {stored_type(array.dtype)}")
            self._arrays.append((ArrayInput(position, address, address), memory))
            return memory, 0
        if len(roots) > 1 and not self._lessons.has_tangled_views:
            self._lessons.has_tangled_views = True
            raise Restage
        root, (memory, dtype) = roots.popitem()
        offset, rest = divmod(self._words[address] - self._words[root], array.itemsize)
        if roots or rest or dtype != array.dtype:
            raise Unstageable("arrays that overlap, with different dtypes or owners")
        self._arrays.append((ArrayInput(position, address, root), memory))
        self._words.append(offset)
        return memory, self._build.integer(self.argument(len(self._words) - 1, "i64"))
