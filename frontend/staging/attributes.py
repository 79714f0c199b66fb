"""Attributes, globals, cells and entries of dicts. A store to one changes only the staged heap."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from types import (
    FunctionType,
    MemberDescriptorType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from ...runtime.cpython.headers import is_python_class
from ...runtime.cpython.reads import MISSING, class_attribute, dict_entry, nothing
from ..capture.guards import field
from . import lists
from .arguments import cell_contents
from .arrays import library as arrays
from .builder import Unstageable
from .joins import without_option
from .machine import Machine
from .objects import UNBOUND, Bound, Flat, Iterator, Location, Table
from .scalars import library as scalars
from .scalars.random import draws_from, is_python_generator
from .values import (
    Array,
    Constant,
    Expression,
    Method,
    Number,
    Outside,
    Range,
    Reference,
    Staged,
    Tuple,
    described,
    int_number,
    staged_constant,
)

_FIXED = (np.dtype, np.finfo, np.iinfo)


def bound_value(machine: Machine, value: Staged) -> Staged:
    return without_option(machine, value, UNBOUND, "a name or a key that has no value")


def cell_key(cell: Staged) -> Hashable:
    if type(cell) is Outside:
        return Location(cell, cell_contents, None)
    assert type(cell) is Reference
    return cell.key


def global_value(machine: Machine, name: str) -> Staged:
    namespace = machine.activation.namespace
    value = machine.content(Location(namespace, dict_entry, name))
    if value == UNBOUND:
        builtins = machine.read(namespace, dict_entry, "__builtins__")
        if type(builtins) is Constant and type(builtins.value) is ModuleType:
            builtins = machine.outside(vars(builtins.value))
        if type(builtins) is not Outside or type(builtins.sample) is not dict:
            raise Unstageable("unusual builtins")
        value = machine.content(Location(builtins, dict_entry, name))
    return bound_value(machine, value)


# Objects


def _of_class(machine: Machine, kind: type, name: str, test: Any = nothing) -> tuple[Any, int]:
    """As it is stored, and the position where the guards find it."""
    inputs = machine.inputs
    position = inputs.position_in_class(kind, name, test)
    return inputs.objects[position], position


def _is_ordinary(machine: Machine, kind: type, special: str) -> bool:
    """Whether the class leaves this special method to `object`, and has no finalizer."""
    if kind is SimpleNamespace or is_python_generator(kind):
        return True
    if not is_python_class(kind) or any(map(_is_built_in, kind.__mro__[:-1])):
        return False
    method, _ = _of_class(machine, kind, special, id)
    is_usual = getattr(method, "__objclass__", None) in (object, SimpleNamespace)
    return is_usual and _of_class(machine, kind, "__del__")[0] is MISSING


def _is_built_in(kind: type) -> bool:
    return not is_python_class(kind) and kind is not SimpleNamespace


def _location(machine: Machine, holder: Outside, name: str, stored: Any) -> Location | None:
    """Where the instance itself keeps the attribute."""
    if type(stored) is MemberDescriptorType:
        return Location(holder, field, name)
    attributes = machine.read(holder, field, "__dict__")
    is_plain = type(attributes) is Outside and type(attributes.sample) is dict
    return Location(attributes, dict_entry, name) if is_plain else None  # pyright: ignore


def from_class(machine: Machine, holder: Staged, kind: type, name: str) -> Staged:
    stored, position = _of_class(machine, kind, name)
    if type(stored) is property and stored.fget is not None:
        return machine.call(machine.inputs.read(position, getattr, "fget"), [holder], {})
    if type(stored) is staticmethod:
        return machine.inputs.read(position, getattr, "__func__")
    value = machine.inputs.read(machine.inputs.position_of(kind), class_attribute, name)
    if type(stored) is FunctionType:
        return Bound(Outside(position, stored) if is_python_generator(kind) else value, holder)
    if stored is MISSING or hasattr(type(stored), "__get__"):
        raise Unstageable(f"the attribute {name!r} of {described(holder)}")
    return value


def _of_object(machine: Machine, holder: Outside, name: str) -> Staged:
    kind = type(holder.sample)
    if name in draws_from(kind) or (kind is list and name in lists.METHODS):
        return Method(holder, name)
    if not _is_ordinary(machine, kind, "__getattribute__"):
        raise Unstageable(f"the attribute {name!r} of {described(holder)}")
    stored, _ = _of_class(machine, kind, name)
    is_data_descriptor = hasattr(type(stored), "__set__") or hasattr(type(stored), "__delete__")
    if type(stored) is MemberDescriptorType or not is_data_descriptor:
        location = _location(machine, holder, name, stored)
        if location is not None and (value := machine.content(location)) != UNBOUND:
            return bound_value(machine, value)
    return from_class(machine, holder, kind, name)


def _of_constant(machine: Machine, holder: Any, name: str) -> Staged:
    if type(holder) is ModuleType:
        if holder.__name__.partition(".")[0] == "numpy":
            hasattr(holder, name)  # It imports its parts on demand.
        value = machine.content(Location(machine.outside(vars(holder)), dict_entry, name))
        if value != UNBOUND:
            return bound_value(machine, value)
    elif type(holder) is np.ufunc:
        return Method(Constant(holder), name)
    elif isinstance(holder, _FIXED) and name != "metadata" and hasattr(holder, name):
        if not callable(value := getattr(holder, name)) or isinstance(value, type):
            return staged_constant(machine, value)
    elif type(holder) is type and is_python_class(holder):
        stored, position = _of_class(machine, holder, name)
        if type(stored) is staticmethod:
            return machine.inputs.read(position, getattr, "__func__")
        is_plain = type(stored) is FunctionType or not hasattr(type(stored), "__get__")
        if stored is not MISSING and is_plain and not hasattr(type, name):
            return machine.inputs.read(machine.inputs.position_of(holder), class_attribute, name)
    raise Unstageable(f"the attribute {name!r} of {getattr(holder, '__name__', holder)!r}")


def get_attribute(machine: Machine, name: str, holder: Staged) -> Staged:
    match holder:
        case Array() | Expression() if name == "flat":
            array = machine.settled(holder)
            assert type(array) is Array
            return Iterator(Flat(array), 0)
        case Array() | Expression() | Number():
            library = scalars if type(holder) is Number else arrays
            if name in library.ATTRIBUTES:
                return library.ATTRIBUTES[name](machine, holder)
            if name in library.METHODS:
                return Method(holder, name)
        case Outside():
            return _of_object(machine, holder, name)
        case Constant(value):
            return _of_constant(machine, value, name)
        case Reference(kind) if kind is list and name in lists.METHODS:
            return Method(holder, name)
        case Range() if name in ("start", "stop", "step"):
            return int_number(machine, getattr(holder, name))
        case Tuple(items, kind) if kind is not tuple:
            fields: tuple[str, ...] = kind._fields  # pyright: ignore[reportAttributeAccessIssue]
            if type(class_attribute(kind, name)).__name__ == "_tuplegetter" and name in fields:
                return items[fields.index(name)]
            return from_class(machine, holder, kind, name)
    raise Unstageable(f"the attribute {name!r} of {described(holder)}")


def set_attribute(machine: Machine, name: str, value: Staged, holder: Staged) -> Staged:
    if type(holder) is Outside and _is_ordinary(machine, type(holder.sample), "__setattr__"):
        stored, _ = _of_class(machine, type(holder.sample), name)
        is_plain = type(stored) is MemberDescriptorType or not hasattr(type(stored), "__set__")
        if is_plain and (location := _location(machine, holder, name, stored)) is not None:
            machine.assign(location, value)
            return value
    raise Unstageable(f"a store to the attribute {name!r} of {described(holder)}")


# Dicts


def is_dict(value: Staged) -> bool:
    if type(value) is Outside:
        return type(value.sample) is dict
    return type(value) is Reference and value.kind is dict


def _static_key(machine: Machine, key: Staged) -> Any:
    if type(found := machine.static(key)) not in (str, int):
        raise Unstageable("a key of a dict that is not a str or an int")
    return found


def new_dict(machine: Machine, keys: list[Staged], values: list[Staged]) -> Staged:
    entries = dict(zip([_static_key(machine, key) for key in keys], values))
    reference = machine.new_reference(dict)
    machine.current.heap[reference.key] = Table(tuple(entries), tuple(entries.values()))
    return reference


def entry(machine: Machine, holder: Any, key: Staged) -> Staged:
    """UNBOUND if there is none."""
    name = _static_key(machine, key)
    if type(holder) is Outside:
        return machine.content(Location(holder, dict_entry, name))
    table = machine.content(holder.key)
    return dict(zip(table.keys, table.items)).get(name, UNBOUND)


def set_entry(machine: Machine, holder: Any, key: Staged, value: Staged) -> None:
    """A new key could come in another order than in Python."""
    if entry(machine, holder, key) == UNBOUND:
        raise Unstageable("a new key of a dict")
    name = _static_key(machine, key)
    if type(holder) is Outside:
        machine.assign(Location(holder, dict_entry, name), value)
        return
    table = machine.content(holder.key)
    items = tuple([value if known == name else x for known, x in zip(table.keys, table.items)])
    machine.current.heap[holder.key] = replace(table, items=items)
