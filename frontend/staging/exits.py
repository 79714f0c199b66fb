"""Makes Python's objects of the state in which a staged program has left."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ...dialects.support.linear import Integer, constant_term, terms_of
from ...targets.loop_exit import Exit
from ..flow import iterators as plain
from ..flow.fragments import NULL, cell_names
from ..flow.graph import Flow
from ..recording.memory import owner_of
from . import attributes, rows
from .arguments import Requirements, array_words
from .forms import Node, parts, slots_of
from .objects import (
    Bound,
    Character,
    Enumerated,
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
    required: Requirements


class PlainFrame(NamedTuple):
    flow: Flow
    position: int
    stack: list[Any]
    variables: dict[str, Any]
    namespace: dict[str, Any]
    cells: tuple[CellType, ...]


class ExitReader:
    def __init__(self, legend: Legend, exit_: Exit, found: list[Any], arguments: list[Any]) -> None:
        self._legend, self._exit, self._found, self._arguments = legend, exit_, found, arguments
        self.checkpoint = checkpoint = legend.sites[exit_.site]
        self._words = {x.number: word for x, word in zip(checkpoint.operands, exit_.values)}
        self._made: dict[Any, Any] = {}

    def store_changes(self) -> None:
        """To the objects from outside."""
        heap = self._legend.changed_lists | self.checkpoint.heap
        changes = [(key, self._change(x)) for key, x in heap.items() if type(key) is Location]
        for location, change in changes:
            holder = self._found[location.holder.position]
            if location.key is list:
                holder[change[0] :] = change[1]
            elif change is not NULL:
                attributes.store(location, holder, change)

    def _change(self, value: Staged) -> Any:
        if type(value) is Items:
            return 0, self._items(value)
        if type(value) is Records:
            return self._integer(value.unread), self._items(value)
        return self.object(value)

    def frame(self, frame: Frame, names: Any = None) -> PlainFrame:
        """With only the variables of these names, if any are given."""
        activation, flow = frame.activation, frame.activation.flow
        wanted = (x for x in frame.variables.items() if names is None or x[0] in names)
        found = {name: self.object(value) for name, value in wanted}
        return PlainFrame(
            flow,
            frame.position,
            list(map(self.object, frame.stack)),
            {name: value for name, value in found.items() if value is not NULL},
            self.object(activation.namespace),
            tuple([self.object(activation.cells[name]) for name in cell_names(flow.code)]),
        )

    def _word(self, number: int) -> Any:
        found = self._words.get(number)
        return self._arguments[self._legend.arguments[number]] if found is None else found

    def _value(self, value: Value) -> Any:
        return self._word(value.number) if value.constant is None else value.constant

    def _integer(self, form: Integer) -> int:
        return constant_term(form) + sum(k * self._word(number) for number, k in terms_of(form))

    def object(self, value: Staged) -> Any:
        value = self._legend.originals.get(id(value), value)
        return _MAKERS[type(value)](self, value)

    def _number(self, kind: type, words: list[Any]) -> Any:
        if issubclass(kind, Long):
            return kind.join(words[: kind.limbs])
        dtype = dtype_of_kind(kind)
        if dtype.kind == "c":
            return kind(complex(*words))
        return kind(int(words[0]) % (1 << 8 * dtype.itemsize) if dtype.kind == "u" else words[0])

    def _union(self, union: Union) -> Any:
        option = union.options[self._value(union.tag)]
        if type(option) is Number:
            return self._number(option.kind, list(map(self._value, union.shared)))
        return self.object(option)

    # Arrays

    def _array(self, array: Array) -> Any:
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
        owner = owner_of(arrays[0])
        if 0 not in shape and owner.flags.c_contiguous and owner.flags.writeable >= is_writeable:
            start = address + offset - array_words(owner)[0]
            return np.ndarray(shape, dtype, owner, start, strides)
        interface = {"data": (address + offset, not is_writeable), "version": 3}
        interface |= {"shape": shape, "strides": strides, "typestr": dtype.str}
        return np.asarray(SimpleNamespace(__array_interface__=interface, base=arrays[0]))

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

    def _items(self, contents: Items | Records) -> list[Any]:
        if type(contents) is Items:
            return list(map(self.object, contents.items))
        assert type(contents) is Records
        form, count = self._legend.list_rows[contents.origin], self._integer(contents.length)
        dtype, width = rows.word_dtype(rows.word_type(form)), max(len(slots_of(form)), 1)
        raw = ctypes.string_at(self._value(contents.memory), count * width * dtype.itemsize)
        return rows.unpacked(form, np.frombuffer(raw, dtype).reshape(count, width), self._arrays)

    def _referenced(self, reference: Reference) -> Any:
        if reference not in self._made:
            contents: Any = self.checkpoint.heap[reference.key]
            made = self._made[reference] = reference.kind()
            if type(contents) is Table:
                made.update(zip(contents.keys, map(self.object, contents.items)))
            elif reference.kind is list:
                made += self._items(contents)
            elif (value := self.object(contents)) is not NULL:
                made.cell_contents = value
        return self._made[reference]

    def _function(self, function: Function) -> Any:
        cells = tuple(map(self.object, function.cells))
        namespace, defaults = self.object(function.namespace), self.object(function.defaults)
        made = FunctionType(function.code, namespace, None, defaults or None, cells)
        made.__kwdefaults__ = self.object(function.keyword_defaults)
        return made

    def _remaining(self, steps: Iterator, advance: int = 0) -> Any:
        position = self._integer(steps.position) + advance
        match sequence := steps.sequence:
            case Enumerated(source, start):
                inner = self._remaining(source, position)
                return plain.Enumerated(inner, self._integer(start) + position)
            case Zipped(sources):
                return plain.Zipped(tuple([self._remaining(x, position) for x in sources]))
            case Reversed(inner, last):
                found, left = self.object(inner), self._integer(last) - position
                return (
                    found[: left + 1][::-1]
                    if type(found) is range
                    else plain.Items(found, left, True)
                )
            case Product(ranges):
                return plain.Combined(tuple(map(self.object, ranges)), position)
            case Range(_, stop, step):
                numbers = self.object(sequence)
                return range(position, self._integer(stop)) if step == 1 else numbers[position:]
            case _:
                return plain.Items(self.object(sequence), position)


def _placed(key: Any, shape: Shape, storage: Any, starts: Shape, steps: Shape) -> Any:
    """The arguments of `_array_at`, from the parts of an `Array`."""
    (_, dtype, is_writeable, _, dims, _), (address, offset, strides) = key, storage
    offset += sum(start * stride for start, stride in zip(starts, strides))
    moves = [0 if dim is None else step * strides[dim] for dim, step in zip(dims, steps)]
    size = dtype.itemsize
    return address, dtype, shape, offset * size, tuple([x * size for x in moves]), is_writeable


_MAKERS: dict[type, Callable[[ExitReader, Any], Any]] = {
    Constant: lambda _, x: x.value,
    Outside: lambda read, x: read._found[x.position],
    Number: lambda read, x: read._number(x.kind, list(map(read._value, x.parts))),
    Character: lambda read, x: chr(read._value(x.code)),
    Union: ExitReader._union,
    Array: ExitReader._array,
    Tuple: lambda read, x: tuple.__new__(x.kind, map(read.object, x.items)),
    Slice: lambda read, x: slice(*map(read.object, (x.start, x.stop, x.step))),
    Range: lambda read, x: range(*map(read._integer, (x.start, x.stop, x.step))),
    Method: lambda read, x: getattr(read.object(x.receiver), x.name),
    Bound: lambda read, x: MethodType(read.object(x.function), read.object(x.receiver)),
    Reference: ExitReader._referenced,
    Function: ExitReader._function,
    Iterator: lambda read, x: plain.iterator_of(read._remaining(x)),
}
