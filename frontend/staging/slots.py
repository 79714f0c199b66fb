"""Takes a staged value apart into the slots of a form, and makes one from them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...dialects.support.linear import GREATEST, LEAST
from .forms import Choice, Fixed, Form, Node, Slot, family, parts, rebuilt, slots_of
from .program import Type, Value
from .stage import Stage, whole
from .values import Array, Number, Staged, Union, dtype_of_kind, part_types

EXACT_IN_A_FLOAT = 2**53
MOST_EXTENT = 2**62
"""No array is as long, which leaves room to add to an extent."""


def filler(stage: Stage, type_: Type) -> Value:
    """For a slot that has no meaning on this path."""
    return stage.no_memory(type_) if type_.startswith("memref") else stage.constant(0, type_)


def is_equal(stage: Stage, tag: Value, number: int) -> Value:
    """For a tag, or the like, which is often a choice between two constants."""
    if tag.maker is not None and tag.maker.name == "arith.select":
        condition, *options = tag.maker.operands
        if all(option.constant is not None for option in options):
            answers = (stage.constant(option.constant == number, "i1") for option in options)
            return stage.select(condition, *answers)
    return stage.compare("eq", tag, stage.constant(number, tag.type))


def extracted(stage: Stage, form: Form, value: Any, is_meant: Value) -> list[Value]:
    """One value for each slot. `is_meant` is false on a run where they will not be used."""
    if value is None or type(form) is Fixed:
        slots = slots_of(form)
        if is_meant.constant is not False:  # The same result may serve a slot that has a meaning.
            for slot in slots:
                slot.low, slot.high = min(slot.low, 0), max(slot.high, 0)
        return [filler(stage, slot.type) for slot in slots]
    if type(form) is Slot:
        if form.type == "i64":
            integer = value if form.is_integer else stage.integer(value)
            form.low = min(form.low, stage.facts.lowest(integer))
            form.high = max(form.high, stage.facts.highest(integer))
        return [stage.value_of(value) if form.is_integer else value]
    if type(form) is Choice:
        return _of_choice(stage, form, value, is_meant)
    assert type(form) is Node
    key, children = parts(value)
    if key != form.key:
        flat = whole(value.dtype, value.shape, stage.flattened(value), value.is_writeable)
        children = parts(flat)[1]
    pairs = zip(form.children, children, strict=True)
    return [found for child, part in pairs for found in extracted(stage, child, part, is_meant)]


def _of_choice(stage: Stage, form: Choice, value: Staged, is_meant: Value) -> list[Value]:
    is_union = type(value) is Union
    options = value.options if is_union else (value,)
    old_tag = value.tag if is_union else stage.constant(0, "i8")
    families, types = list(map(family, form.others)), [slot.type for slot in form.shared]
    tags: list[int] = []
    others: list[Any] = [None] * len(families)
    shared: list[Value] | None = None
    if is_union and [part.type for part in value.shared] == types:
        shared = list(value.shared)
    is_ready = shared is not None
    for number, option in enumerate(options):
        if type(option) is not Number:
            at = families.index(family(Fixed(option)))
            tags.append(len(form.kinds) + at)
            others[at] = option
            continue
        tags.append(form.kinds.index(option.kind))
        if not is_ready:
            is_it = is_equal(stage, old_tag, number)
            widened = _widened(stage, option, types, stage.both(is_meant, is_it))
            shared = [stage.select(is_it, *pair) for pair in zip(widened, shared or widened)]
    tag = old_tag
    if tags != list(range(len(tags))):
        tag = stage.constant(tags[0], "i8")
        for number, new in enumerate(tags[1:], 1):
            tag = stage.select(is_equal(stage, old_tag, number), stage.constant(new, "i8"), tag)
    rest = (x for pair in zip(form.others, others) for x in extracted(stage, *pair, is_meant))
    return [tag, *(shared or [filler(stage, type_) for type_ in types]), *rest]


def _conversions(kind: type, type_: Type) -> tuple[str, str]:
    """The ops from a part of such a number to the shared type, and back."""
    code = dtype_of_kind(kind).kind
    if code in "fc":
        return "arith.extf", "arith.truncf"
    if type_ == "i64":
        return "arith.extsi" if code == "i" else "arith.extui", "arith.trunci"
    return ("arith.sitofp", "arith.fptosi") if code == "i" else ("arith.uitofp", "arith.fptoui")


def _widened(stage: Stage, number: Number, types: list[Type], is_meant: Value) -> list[Value]:
    widening = _conversions(number.kind, types[0])[0]
    if number.value.type == "i64" and types[0] == "f64":
        low = -EXACT_IN_A_FLOAT if widening == "arith.sitofp" else 0
        is_exact = stage.both(
            stage.compare("sge", number.value, stage.constant(low, "i64")),
            stage.compare("sle", number.value, stage.constant(EXACT_IN_A_FLOAT, "i64")),
        )
        what = "a large int in a variable that may also hold a float"
        stage.check(stage.either(stage.negation(is_meant), is_exact), what)

    def converted(part: Value, type_: Type) -> Value:
        if part.constant is not None and part.constant >= 0:
            return stage.constant(part.constant, type_)
        return part if part.type == type_ else stage.apply(widening, part, type_=type_)

    found = list(map(converted, number.parts, types))
    return found + [filler(stage, type_) for type_ in types[len(found) :]]


def _narrowed(stage: Stage, kind: type, shared: tuple[Value, ...]) -> Number:
    found: list[Value] = []
    for part, type_ in zip(shared, part_types(kind)):
        widening, narrowing = _conversions(kind, part.type)
        if type_ == "i1":
            predicate = "une" if part.type == "f64" else "ne"
            found.append(stage.compare(predicate, part, stage.constant(0, part.type)))
        elif type_ != part.type:
            # What is assumed of it must not pass to the same conversion of another option.
            found.append(stage.apply_apart(kind, narrowing, part, type_))
            stage.equate(widening, found[-1], part)
            if type_ == "i64" and narrowing == "arith.fptosi":
                stage.bounded(found[-1], -EXACT_IN_A_FLOAT, EXACT_IN_A_FLOAT)
        else:
            found.append(part)
    return Number(kind, tuple(found))


def filled(stage: Stage, form: Form, values: Iterator[Value]) -> Any:
    """It takes as many of the values as it has slots."""
    if type(form) is Fixed:
        return form.value
    if type(form) is Slot:
        return stage.integer(next(values)) if form.is_integer else next(values)
    if type(form) is Choice:
        tag, shared = next(values), tuple([next(values) for _ in form.shared])
        numbers = [_narrowed(stage, kind, shared) for kind in form.kinds]
        options = (*numbers, *(filled(stage, other, values) for other in form.others))
        return Union(tag, options, shared) if tag.constant is None else options[tag.constant]
    assert type(form) is Node
    value = rebuilt(form.key, [filled(stage, child, values) for child in form.children])
    for extent in value.shape if type(value) is Array else ():
        stage.facts.assume_within(extent, 0, MOST_EXTENT)
    return value


def assume_ranges(stage: Stage, slots: list[Slot], values: list[Value]) -> None:
    """Each value is one of those that were put in its slot."""
    for slot, value in zip(slots, values):
        if slot.low <= slot.high and value.maker is None:
            stage.bounded(value, max(slot.low, LEAST), min(slot.high, GREATEST))
