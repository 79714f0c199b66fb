"""The items of a list in memory. Each is a row of words, one for each slot of its form."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...dialects.support.linear import GREATEST, LEAST
from ...runtime.cpython.words import packer
from .arguments import Copied
from .builder import Builder, Unstageable
from .forms import Choice, Fixed, Form, Node, expanded, form_of, leaves_of, slots_of
from .objects import Character
from .program import Type, Value
from .slots import EXACT_IN_A_FLOAT
from .values import Array, Constant, Long, Number, Outside, Reference, Storage, Tuple, dtype_of_kind

Columns = Iterator[Any]
"""For each slot, its value in each row."""
MakeArrays = Callable[[Node, Columns, int], list[Any]]


def row_form(build: Builder, form: Form) -> Form:
    """With nothing that belongs to one staging of the program."""
    if type(form) is Fixed:
        if any(type(leaf) in (Outside, Reference) for leaf in leaves_of(form.value)):
            raise Unstageable("a list of lists or objects that changes, or is indexed, at run time")
        form = form_of(build, form.value, -1)
        return form if type(form) is Fixed else row_form(build, form)
    if type(form) is Node:
        if form.key[0] not in (tuple, Tuple, Number, Long, Character, Array, Storage):
            raise Unstageable(f"a list of {form.key[0].__name__.lower()}s whose length varies")
        return form._replace(children=tuple([row_form(build, x) for x in form.children]))
    if type(form) is Choice:
        return form._replace(others=tuple([row_form(build, x) for x in form.others]))
    return form


def word_type(form: Form) -> Type:
    """That of the slots if they all have one, so that a list of floats is an array of them."""
    types = {slot.type for slot in slots_of(form)}
    return types.pop() if len(types) == 1 and types <= {"i8", "i16", "i32", "f32", "f64"} else "i64"


def word_dtype(type_: Type) -> np.dtype[Any]:
    return np.dtype(np.int64 if " " in type_ else f"{type_[0]}{max(int(type_[1:]) // 8, 1)}")


def as_word(build: Builder, value: Value, word: Type) -> Value:
    if value.type == word:
        return value
    if " " in value.type:
        return build.emit("loop.keep", [value], [word])[0]
    if value.type[0] == "f":
        return as_word(build, build.apply("arith.bitcast", value, type_=f"i{value.type[1:]}"), word)
    return build.apply("arith.extui", value, type_=word)


def from_word(build: Builder, word: Value, type_: Type) -> Value:
    if word.type == type_:
        return word
    if " " in type_:
        return build.apply("loop.kept", word, type_=type_)
    if type_[0] == "f":
        return build.apply("arith.bitcast", from_word(build, word, f"i{type_[1:]}"), type_=type_)
    return build.apply("arith.trunci", word, type_=type_)


# Between Python's objects and rows


def _numbers(kind: type, columns: Sequence[Any]) -> list[Any]:
    if issubclass(kind, Long):
        return list(map(kind.join, zip(*(map(int, x) for x in columns[: kind.limbs]))))
    values = columns[0].astype(dtype_of_kind(kind))
    if values.dtype.kind == "c":
        values.imag = columns[1]
    return list(values) if issubclass(kind, np.generic) else values.tolist()


def unpacked(form: Form, table: Any, make_arrays: MakeArrays) -> list[Any]:
    def column(number: int, type_: Type) -> Any:
        words, dtype = table[:, number], word_dtype(type_)
        return words if words.dtype == dtype else words.astype(f"i{dtype.itemsize}").view(dtype)

    columns = (column(number, slot.type) for number, slot in enumerate(slots_of(form)))
    return objects_from(form, columns, len(table), make_arrays)


def objects_from(form: Form, columns: Columns, count: int, make_arrays: MakeArrays) -> list[Any]:
    form = expanded(form)
    if type(form) is Fixed:
        return [form.value.value if type(form.value) is Constant else form.value] * count
    if type(form) is Choice:
        return _chosen(form, columns, count, make_arrays)
    if type(form) is not Node:
        return next(columns).tolist()
    if form.key[0] is Number:
        return _numbers(form.key[1], [next(columns) for _ in slots_of(form)])
    if form.key[0] is Character:
        return list(map(chr, next(columns).tolist()))
    if form.key[0] is Array:
        return make_arrays(form, columns, count)
    children = [objects_from(child, columns, count, make_arrays) for child in form.children]
    rows: list[Any] = list(zip(*children)) if children else [()] * count
    return [tuple.__new__(form.key[1], row[0]) for row in rows] if form.key[0] is Tuple else rows


def _chosen(form: Choice, columns: Columns, count: int, make_arrays: MakeArrays) -> list[Any]:
    tags, shared = next(columns), [next(columns) for _ in form.shared]
    shared += [np.zeros(count)]
    options = [
        iter(_numbers(kind, [column[tags == tag] for column in shared]))
        for tag, kind in enumerate(form.kinds)
    ]
    for tag, other in enumerate(form.others, len(form.kinds)):
        rows = tags == tag
        selected = iter([next(columns)[rows] for _ in slots_of(other)])
        options.append(iter(objects_from(other, selected, int(rows.sum()), make_arrays)))
    return [next(options[tag]) for tag in tags.tolist()]


def _columns_of(form: Form, items: Sequence[Any]) -> list[Any]:
    """Raises ValueError unless they are numbers, or tuples of them, that fit the form."""
    form, kinds = expanded(form), set(map(type, items))
    if type(form) is Choice and not form.others and kinds <= {*form.kinds}:
        types = [slot.type for slot in form.shared]
        if types.count("i64") > 1:  # The limbs of long ints.
            raise ValueError
        dtype = np.dtype(complex if len(types) > 1 else word_dtype(types[0]))
        most = GREATEST if dtype.kind == "i" else EXACT_IN_A_FLOAT
        if any(abs(int(x)) > most for x in items if isinstance(x, int | np.integer)):
            raise ValueError
        shared: Any = np.array(items, dtype)
        tags = np.array([form.kinds.index(type(item)) for item in items], np.int8)
        return [tags, shared.real, shared.imag][: 1 + len(types)]
    if type(form) is not Node or form.key[0] not in (Number, Tuple) or not kinds <= {form.key[1]}:
        raise ValueError
    if form.key[0] is Number:
        if kinds == {int} and not LEAST <= min(items) <= max(items) <= GREATEST:
            raise ValueError
        values: Any = np.array(items, dtype_of_kind(form.key[1]))
        return [values.real, values.imag] if values.dtype.kind == "c" else [values]
    parts = expanded(form.children[0])
    assert type(parts) is Node
    if any(len(item) != len(parts.children) for item in items):
        raise ValueError
    found = (_columns_of(part, [x[n] for x in items]) for n, part in enumerate(parts.children))
    return [column for columns in found for column in columns]


def word_kind(form: Form) -> type | None:
    """That of the items, if each is a number that fills a word."""
    if type(form) is not Node or form.key[0] is not Number or len(slots_of(form)) != 1:
        return None
    return form.key[1] if form.key[1] in (int, float, np.int64, np.float64) else None


def _table_of(form: Form, items: Sequence[Any]) -> Any:
    columns = _columns_of(form, items)
    table = np.empty((len(items), max(len(columns), 1)), word_dtype(word_type(form)))
    for number, column in enumerate(columns):
        is_bits = column.dtype.kind != table.dtype.kind
        table[:, number] = column.copy().view(f"i{column.itemsize}") if is_bits else column
    return table


def copied(form: Form) -> Copied:
    """How the rows of a list from outside are made."""
    row_bytes = max(len(slots_of(form)), 1) * word_dtype(word_type(form)).itemsize
    kind = word_kind(form)
    return Copied(partial(_table_of, form) if kind is None else packer(kind), row_bytes)
