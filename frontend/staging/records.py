"""The rows of a list in memory, as staged code makes, reads and moves them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import reduce
from typing import Any

from ...dialects.support.linear import Integer
from .forms import Fixed, Form, joined, slots_of
from .lessons import Restage
from .machine import Machine
from .objects import Records
from .program import Value
from .rows import as_word, row_form, word_type
from .slots import extracted
from .stage import UNKNOWN
from .values import (
    Array,
    Staged,
)

LEAST_CAPACITY = 16
MOST_DROPPED_ELEMENTS, USUAL_ELEMENTS = 2**24, 2**10
"""About 100 MB of arrays that a list no longer has, and the guess for one of unknown size."""


def learn_rows(machine: Machine, origin: Hashable, forms: Iterable[Form]) -> None:
    """Staging starts again, unless its rows have room for these already."""
    rows = machine.lessons.list_rows
    known = [rows[origin]] if origin in rows else []
    wider = reduce(joined, [*known, *(row_form(machine, form) for form in forms)])
    if rows.get(origin) is not wider:
        rows[origin] = wider
        raise Restage


def _width(form: Form) -> int:
    return max(len(slots_of(form)), 1)


def new_rows(machine: Machine, form: Form, count: Integer) -> Value:
    return machine.allocate(machine.exact("mul", count, _width(form)), word_type(form))


def _place(machine: Machine, contents: Records, position: Integer, word: int) -> list[Value]:
    form = machine.lessons.list_rows[contents.origin]
    layout = map(machine.value_of, (0, _width(form), 1))
    view = machine.apply("loop.view", contents.memory, *layout, type_=f"view 2 {word_type(form)}")
    return [view, machine.value_of(position), machine.value_of(word)]


def load_row(machine: Machine, contents: Records, position: Integer) -> list[Value]:
    form = machine.lessons.list_rows[contents.origin]
    places = (_place(machine, contents, position, word) for word in range(len(slots_of(form))))
    return [machine.emit("loop.load", place, [word_type(form)], (), True)[0] for place in places]


def store_row(machine: Machine, contents: Records, position: Integer, words: list[Value]) -> None:
    for number, word in enumerate(words):
        machine.emit("loop.store", [*_place(machine, contents, position, number), word])


def words_of(machine: Machine, contents: Records, item: Staged) -> list[Value]:
    learn_rows(machine, contents.origin, [Fixed(item)])
    form = machine.lessons.list_rows[contents.origin]
    values = extracted(machine, form, item, machine.constant(True, "i1"))
    return [as_word(machine, value, word_type(form)) for value in values]


def copy_rows(
    machine: Machine, source: Records, target: Records, first: Integer = 0, step: Integer = 1
) -> None:
    def copy(position: Integer, _: Any) -> list[Value]:
        words = load_row(machine, source, first + machine.product(position, step))
        store_row(machine, target, position, words)
        return []

    machine.loop(0, target.length, (), copy, is_independent=True)


def with_room(machine: Machine, contents: Records, more: int) -> Records:
    def grown() -> list[Value]:
        capacity = machine.exact("mul", contents.capacity + max(more, LEAST_CAPACITY // 2), 2)
        form = machine.lessons.list_rows[contents.origin]
        larger = replace(contents, memory=new_rows(machine, form, capacity))
        copy_rows(machine, contents, larger)
        return [larger.memory, machine.value_of(capacity)]

    last, room = map(machine.value_of, (contents.length + more - 1, contents.capacity))
    is_full = machine.compare("sge", last, room)
    memory, room = machine.branch(is_full, grown, lambda: [contents.memory, room])
    return replace(contents, memory=memory, capacity=machine.integer(room))


def close_gap(machine: Machine, contents: Records, gap: Integer) -> None:
    def move(position: Integer, _: Any) -> list[Value]:
        store_row(machine, contents, position, load_row(machine, contents, position + 1))
        return []

    machine.loop(gap, contents.length - 1, (), move)


def dropping(machine: Machine, contents: Records, example: Staged, count: Integer = 1) -> Records:
    """An array that has been in a row lasts until the program leaves, so it must leave in time."""
    form = machine.lessons.list_rows[contents.origin]
    if not any(slot.type.startswith("memref") for slot in slots_of(form)):
        return contents
    shape = example.shape if type(example) is Array else ()
    size = math.prod(map(machine.estimate, shape))
    size = size if 0 < size < UNKNOWN and shape else USUAL_ELEMENTS
    most = contents.capacity + MOST_DROPPED_ELEMENTS // 2 ** (size + LEAST_CAPACITY).bit_length()
    machine.require(contents.dropped, most, "a list that keeps replacing its arrays")
    return replace(contents, dropped=contents.dropped + count)
