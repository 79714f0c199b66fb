"""Makes Python's objects of the state in which a staged program has left."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Iterable, Sequence
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ...dialects.loop.exits import NO_SITE
from ...dialects.support.linear import Integer, constant_term, terms_of
from ...runtime.cpython.reads import dict_entry
from ...targets.loop_exit import Exit
from ..flow import iterators as plain
from ..flow.fragments import NULL, cell_names
from ..flow.graph import Flow
from ..recording.footprints import span_of_bytes
from ..recording.memory import owner_of
from . import rows
from .arguments import Requirements, array_words, cell_contents
from .forms import Form, Node, parts, slots_of
from .objects import (
    Bound,
    Character,
    Enumerated,
    Flat,
    Function,
    Items,
    Iterator,
    Location,
    Product,
    Records,
    Reversed,
    Table,
    Zipped,
)
from .program import Value
from .states import Checkpoint, Frame
from .stores import store_items, store_value
from .values import (
    Array,
    Constant,
    Long,
    Method,
    Number,
    Outside,
    Range,
    Reference,
    Slice,
    Staged,
    Tuple,
    Union,
    dtype_of_kind,
)

Shape = tuple[int, ...]


class Legend(NamedTuple):
    """What is needed, of all that staging knew, to read a program's exits."""

    sites: list[Checkpoint]
    arguments: dict[int, int]
    """By the number of its value, the position of each."""
    originals: dict[int, Outside]
    list_rows: dict[Any, Any]
    changed_lists: dict[Any, Staged]
    """Those from outside, with their first contents."""
    old_values: dict[Location, int]
    """For each that is stored to, the position where the guards find what it held at first."""
    required: Requirements


class PlainFrame(NamedTuple):
    flow: Flow
    position: int
    stack: list[Any]
    variables: dict[str, Any]
    namespace: dict[str, Any]
    cells: tuple[CellType, ...]


class ExitReader:
    """All objects are made by `apply`, `tupled` and the methods after them, so that a subclass can
    write down how to make them instead.
    """

    def __init__(self, legend: Legend, exit_: Exit, found: list[Any], arguments: list[Any]) -> None:
        self._legend, self._exit, self._found, self._arguments = legend, exit_, found, arguments
        self.checkpoint = checkpoint = legend.sites[0 if exit_.site == NO_SITE else exit_.site]
        self._words = {x.number: word for x, word in zip(checkpoint.operands, exit_.values)}
        self._made: dict[Any, Any] = {}

    def store_changes(self) -> None:
        """To the objects from outside."""
        heap = self._legend.changed_lists | self.checkpoint.heap
        changes = [self._change(key, x) for key, x in heap.items() if type(key) is Location]
        for change in changes:
            if change[-1] is not NULL:
                self.apply(*change)

    def _change(self, location: Location, value: Staged) -> tuple[Any, ...]:
        """A function and its arguments, of which the new value is the last."""
        holder, key = self.object(location.holder), location.key
        if type(value) is Records and value.unread != 0:
            return list.extend, holder, self._items(value)
        old = self.outside(self._legend.old_values[location])
        if type(value) is Items or type(value) is Records:
            return store_items, holder, old, self._items(value)
        store = operator.setitem if location.reader is dict_entry else object.__setattr__
        if location.reader is cell_contents:
            store, key = setattr, "cell_contents"
        return store_value, store, holder, key, old, self.object(value)

    def frame(self, frame: Frame, names: Any = None) -> PlainFrame:
        """With only the variables of these names, if any are given."""
        activation, flow = frame.activation, frame.activation.flow
        wanted = (x for x in frame.variables.items() if names is None or x[0] in names)
        found = [(name, self.object(value)) for name, value in wanted]
        bound = [self.tupled(pair) for pair in found if pair[1] is not NULL]
        return self.named(
            PlainFrame,
            flow,
            frame.position,
            self.apply(list, self._objects(frame.stack)),
            self.apply(dict, self.tupled(bound)),
            self.object(activation.namespace),
            self._objects([activation.cells[name] for name in cell_names(flow.code)]),
        )

    def object(self, value: Staged) -> Any:
        value = self._legend.originals.get(id(value), value)
        return _MAKERS[type(value)](self, value)

    def _objects(self, values: Iterable[Staged]) -> Any:
        return self.tupled(list(map(self.object, values)))

    def named(self, kind: type, *items: Any) -> Any:
        """A named tuple."""
        return self.apply(tuple.__new__, kind, self.tupled(items))

    def _union(self, union: Union) -> Any:
        option = union.options[self.tag(union.tag)]
        if type(option) is Number:
            return self.number(option.kind, union.shared)
        return self.object(option)

    def _word(self, number: int) -> Any:
        found = self._words.get(number)
        return self._arguments[self._legend.arguments[number]] if found is None else found

    def _value(self, value: Value) -> Any:
        return self._word(value.number) if value.constant is None else value.constant

    def _integer(self, form: Integer) -> int:
        return constant_term(form) + sum(k * self._word(number) for number, k in terms_of(form))

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        return function(*operands)

    def tupled(self, items: Sequence[Any]) -> Any:
        return tuple(items)

    def outside(self, position: int) -> Any:
        return self._found[position]

    def tag(self, value: Value) -> int:
        return self._value(value)

    def integer(self, form: Integer) -> Any:
        return self._integer(form)

    def number(self, kind: type, values: Sequence[Value]) -> Any:
        return number_from(kind, *map(self._value, values))

    # Arrays

    def array(self, array: Array) -> Any:
        storage, integers = array.storage, lambda forms: tuple(map(self._integer, forms))
        described = (self._value(storage.memory), self._integer(storage.offset))
        placed = _placed(
            parts(array)[0],
            integers(array.shape),
            (*described, integers(storage.strides)),
            integers(array.starts),
            integers(step for _, step in array.axes),
        )
        return self._array_at(*placed)

    def _array_at(
        self,
        address: int,
        dtype: Any,
        shape: Shape,
        offset: int,
        strides: Shape,
        is_writeable: bool,
    ) -> Any:
        """Arrays that lie alike are one object."""
        key = (address + offset, dtype, shape, strides, is_writeable)
        if key not in self._made:
            array = self._given(address, dtype, shape, offset, strides, is_writeable)
            if array is None:
                array = self._exit.array(address, dtype, shape, offset, strides)
            if array.flags.writeable and not is_writeable:
                array = array.view()
                array.flags.writeable = False
            self._made[key] = array
        return self._made[key]

    def _inputs_at(self, address: int) -> list[Any]:
        """The arrays from outside that lie in the memref at this address."""
        if None not in self._made:
            roots = self._made[None] = {}
            arrays = self._legend.required.arrays
            starts = {x.address: array_words(self._found[x.position])[0] for x in arrays}
            for array in arrays:
                roots.setdefault(starts[array.root], []).append(self._found[array.position])
        return self._made[None].get(address, [])

    def _given(
        self,
        address: int,
        dtype: Any,
        shape: Shape,
        offset: int,
        strides: Shape,
        is_writeable: bool,
    ) -> Any:
        if not (arrays := self._inputs_at(address)):
            return None
        for array in arrays:
            is_alike = (array.dtype, array.shape, array.flags.writeable) == (
                dtype,
                shape,
                is_writeable,
            )
            moving = zip(shape, strides, array.strides)
            if is_alike and array_words(array)[0] == address + offset:
                if all(extent == 1 or first == second for extent, first, second in moving):
                    return array
        interface = {"data": (address + offset, not is_writeable), "version": 3}
        interface |= {"shape": shape, "strides": strides, "typestr": dtype.str}
        view = np.asarray(holder := SimpleNamespace(__array_interface__=interface))
        # Code that was made for overlapping arrays also runs on those of different owners.
        holder.base = next((x for x in arrays if _lies_within(view, x)), arrays[0])
        owner = owner_of(holder.base)
        if view.size and owner.flags.c_contiguous and owner.flags.writeable >= is_writeable:
            start = address + offset - array_words(owner)[0]
            return np.ndarray(shape, dtype, owner, start, strides)
        return view

    def _arrays(self, form: Node, columns: rows.Columns, count: int) -> list[Any]:
        """Those of a list. They mostly differ only in their memory."""
        table = [next(columns) for _ in slots_of(form)]

        def placed(rows_: Any, count: int) -> list[Any]:
            selected = iter([column[rows_] for column in table])
            children = [rows.objects_from(x, selected, count, self._arrays) for x in form.children]
            return [_placed(form.key, *row) for row in zip(*children)]

        at = len(slots_of(form.children[0]))
        if count and all((x == x[0]).all() for n, x in enumerate(table) if n != at):
            ((_, dtype, shape, offset, strides, is_writeable),) = placed(slice(1), 1)
            addresses = table[at].tolist()
            self._inputs_at(0)
            if is_writeable and self._made[None].keys().isdisjoint(addresses):
                return self._exit.arrays(addresses, dtype, shape, offset, strides)
        return [self._array_at(*row) for row in placed(slice(None), count)]

    # The heap

    def _items(self, contents: Items | Records) -> Any:
        """As a list or a tuple."""
        if type(contents) is Items:
            return self._objects(contents.items)
        assert type(contents) is Records
        return self.records(contents, self._legend.list_rows[contents.origin])

    def records(self, contents: Records, form: Form) -> Any:
        count, width = self._integer(contents.length), max(len(slots_of(form)), 1)
        dtype = rows.word_dtype(rows.word_type(form))
        raw = ctypes.string_at(self._value(contents.memory), count * width * dtype.itemsize)
        return rows.unpacked(form, np.frombuffer(raw, dtype).reshape(count, width), self._arrays)

    def _referenced(self, reference: Reference) -> Any:
        if reference not in self._made:
            contents: Any = self.checkpoint.heap[reference.key]
            made = self._made[reference] = self.apply(reference.kind)
            if type(contents) is Table:
                for key, item in zip(contents.keys, contents.items):
                    self.apply(operator.setitem, made, key, self.object(item))
            elif reference.kind is list:
                self.apply(list.extend, made, self._items(contents))
            elif (value := self.object(contents)) is not NULL:
                self.apply(setattr, made, "cell_contents", value)
        return self._made[reference]

    def _function(self, function: Function) -> Any:
        parts = (function.namespace, function.defaults, function.keyword_defaults)
        cells = self._objects(function.cells)
        return self.apply(_new_function, function.code, *map(self.object, parts), cells)

    def _remaining(self, steps: Iterator, advance: Integer = 0) -> Any:
        position = steps.position + advance
        match sequence := steps.sequence:
            case Enumerated(source, start):
                inner = self._remaining(source, position)
                return self.named(plain.Enumerated, inner, self.integer(start + position))
            case Zipped(sources):
                inner = self.tupled([self._remaining(x, position) for x in sources])
                return self.named(plain.Zipped, inner)
            case Reversed(inner, last):
                return self.apply(_backwards, self.object(inner), self.integer(last - position))
            case Product(ranges):
                return self.named(plain.Combined, self._objects(ranges), self.integer(position))
            case Flat(array):
                return self.named(plain.Elements, self.object(array), self.integer(position))
            case Range(_, stop, 1):
                return self.apply(range, self.integer(position), self.integer(stop))
            case Range():
                rest = self.apply(slice, self.integer(position), None)
                return self.apply(operator.getitem, self.object(sequence), rest)
            case _:
                return self.named(plain.Items, self.object(sequence), self.integer(position), False)

    def _iterator(self, steps: Iterator) -> Any:
        begin = iter if type(steps.sequence) is Range else plain.iterator_of
        return self.apply(begin, self._remaining(steps))

    def _tuple(self, value: Tuple) -> Any:
        items = self._objects(value.items)
        return items if value.kind is tuple else self.apply(tuple.__new__, value.kind, items)


def number_from(kind: type, *words: Any) -> Any:
    if issubclass(kind, Long):
        return kind.join(words[: kind.limbs])
    dtype = dtype_of_kind(kind)
    if dtype.kind == "c":
        return kind(complex(*words))
    if dtype.kind not in "iu":
        return kind(words[0])
    size = 1 << 8 * dtype.itemsize
    least = -size // 2 if dtype.kind == "i" else 0
    return kind((int(words[0]) - least) % size + least)


def _new_function(code: Any, namespace: Any, defaults: Any, keywords: Any, cells: Any) -> Any:
    made = FunctionType(code, namespace, None, defaults or None, cells)
    made.__kwdefaults__ = keywords
    return made


def _backwards(sequence: Any, last: int) -> Any:
    if type(sequence) is range:
        return sequence[: last + 1][::-1]
    return plain.Items(sequence, last, True)


def _lies_within(view: Any, array: Any) -> bool:
    (low, high), (start, end) = span_of_bytes(view), span_of_bytes(array)
    return start <= low and high <= end


def _placed(key: Any, shape: Shape, storage: Any, starts: Shape, steps: Shape) -> Any:
    """The arguments of `_array_at`, from the parts of an `Array`."""
    (_, dtype, is_writeable, _, dims, _), (address, offset, strides) = key, storage
    offset += sum(start * stride for start, stride in zip(starts, strides))
    moves = [0 if dim is None else step * strides[dim] for dim, step in zip(dims, steps)]
    size = dtype.itemsize
    return address, dtype, shape, offset * size, tuple([x * size for x in moves]), is_writeable


_MAKERS: dict[type, Callable[[ExitReader, Any], Any]] = {
    Constant: lambda _, x: x.value,
    Outside: lambda read, x: read.outside(x.position),
    Number: lambda read, x: read.number(x.kind, x.parts),
    Character: lambda read, x: read.apply(chr, read.number(int, [x.ordinal])),
    Union: ExitReader._union,
    Array: lambda read, x: read.array(x),
    Tuple: ExitReader._tuple,
    Slice: lambda read, x: read.apply(slice, *map(read.object, (x.start, x.stop, x.step))),
    Range: lambda read, x: read.apply(range, *map(read.integer, (x.start, x.stop, x.step))),
    Method: lambda read, x: read.apply(getattr, read.object(x.receiver), x.name),
    Bound: lambda read, x: read.apply(MethodType, *map(read.object, (x.function, x.receiver))),
    Reference: ExitReader._referenced,
    Function: ExitReader._function,
    Iterator: ExitReader._iterator,
}
