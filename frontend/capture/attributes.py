"""Reads and writes attributes as Python does, with guards, and with the user's code watched."""

import enum
from types import (
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from ...runtime.sharded import ShardedArray
from ..arrays.values import PLAIN_ARRAYS, adopted
from ..recording.traced import Traced, is_traced
from . import calls
from .kinds import ATOMS, MISSING, class_attribute, is_fixed, is_python_class
from .watcher import Watcher

_METADATA = frozenset(
    {"shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "mesh", "placement"}
)


def _own_attribute(holder: Any, name: str) -> Any:
    try:
        return object.__getattribute__(holder, "__dict__").get(name, MISSING)
    except AttributeError:
        return MISSING


def _field(holder: Any, name: str) -> Any:
    try:
        return object.__getattribute__(holder, name)
    except AttributeError:
        return MISSING


def _after(kind: type, key: tuple[type, str]) -> Any:
    return class_attribute(kind, key[1], after=key[0])


def _bound(watcher: Watcher, stored: Any, holder: Any, kind: type) -> Any:
    """Apply the descriptor protocol to a class's attribute. `holder` is MISSING for the class."""
    own = type(stored)
    if own is FunctionType:
        return stored if holder is MISSING else MethodType(stored, holder)
    if own is property and holder is not MISSING and stored.fget is not None:
        return calls.call(watcher, stored.fget, holder)
    if (get := watcher.class_attribute(own, "__get__")) is MISSING:
        return stored
    instance = None if holder is MISSING else holder
    if type(get) is FunctionType and not own.__module__.startswith("meshwright."):
        return calls.call(watcher, get, stored, instance, kind)
    return stored.__get__(holder, kind) if instance is not None else stored.__get__(None, kind)


def _is_field(stored: Any) -> bool:
    kind = type(stored)
    return kind in (MemberDescriptorType, GetSetDescriptorType) or kind.__name__ == "_tuplegetter"


def _of_instance(watcher: Watcher, holder: Any, name: str) -> Any:
    kind, guards = type(holder), watcher.guards
    stored, position = watcher.class_attribute(kind, name), guards.positions.get(id(holder))
    if _is_field(stored):
        return _field(holder, name) if position is None else guards.read(position, _field, name)
    if not hasattr(type(stored), "__set__"):
        value = (
            _own_attribute(holder, name)
            if position is None
            else guards.read(position, _own_attribute, name)
        )
        if value is not MISSING:
            return value
    return stored if stored is MISSING else _bound(watcher, stored, holder, kind)


def get_attribute(watcher: Watcher, holder: Any, name: str) -> Any:
    kind, guards = type(holder), watcher.guards
    if kind is ModuleType:
        if name not in holder.__dict__:
            # It is computed, or is a submodule that is imported on demand.
            value = getattr(holder, name)
            if name not in holder.__dict__ and not name.startswith("__"):
                watcher.lose_track(f"reads {holder.__name__}.{name}")
                return value
        value = guards.read(guards.constant(holder), _own_attribute, name)
        if value is MISSING:
            return _of_instance(watcher, holder, name)
        watcher.module_reads.add((holder, name))
        return value
    if issubclass(kind, enum.Enum):
        guards.include(holder)
        name = {"name": "_name_", "value": "_value_"}.get(name, name)
    elif kind in ATOMS or issubclass(kind, Traced) or is_fixed(kind):
        return getattr(holder, name)
    if kind in PLAIN_ARRAYS or kind is ShardedArray:
        if name in _METADATA:
            return getattr(holder, name)
        if kind is ShardedArray and name == "shards":
            return watcher.opaque("ShardedArray.shards", getattr, (holder, name), {})
        seen = watcher.see(holder)
        if is_traced(seen) or not (kind is ShardedArray or holder.dtype.hasobject):
            return getattr(seen, name)
        return watcher.opaque(f"{kind.__name__}.{name}", getattr, (holder, name), {})
    value = MISSING
    if kind is super:
        owner, instance = holder.__self_class__, holder.__self__
        stored = guards.read(guards.constant(owner), _after, (holder.__thisclass__, name))
        if stored is not MISSING:
            value = _bound(watcher, stored, MISSING if instance is owner else instance, owner)
    elif type(watcher.class_attribute(kind, "__getattribute__")) is not FunctionType:
        stored = watcher.class_attribute(holder, name) if issubclass(kind, type) else MISSING
        if stored is not MISSING and not _is_field(class_attribute(kind, name)):
            return _bound(watcher, stored, MISSING, holder)
        value = _of_instance(watcher, holder, name)
        if (
            value is MISSING
            and (missing := watcher.class_attribute(kind, "__getattr__")) is not MISSING
        ):
            return calls.call(watcher, missing, holder, name)
        if (
            value is MISSING
            and class_attribute(kind, "__getattribute__") is object.__getattribute__
        ):
            return getattr(holder, name)  # It raises Python's own error.
    if value is MISSING:
        return watcher.opaque(f"{kind.__name__}.__getattribute__", getattr, (holder, name), {})
    return value


def set_attribute(
    watcher: Watcher, holder: Any, name: str, value: Any, is_raw: bool = False
) -> None:
    """`is_raw` skips the class's own `__setattr__`."""
    kind = type(holder)
    if kind in PLAIN_ARRAYS or issubclass(kind, Traced):
        holder, value = watcher.see(holder), watcher.see(value)
        if is_traced(value) and not is_traced(holder):
            holder = adopted(watcher.recorder, holder)
        return setattr(holder, name, value)
    custom = watcher.class_attribute(kind, "__setattr__")
    if type(custom) is FunctionType and not is_raw:
        return calls.call(watcher, custom, holder, name, value)
    stored = watcher.class_attribute(kind, name)
    if type(stored) is property and stored.fset is not None:
        return calls.call(watcher, stored.fset, holder, value)
    store = object.__setattr__ if is_raw else setattr
    has_setter = hasattr(type(stored), "__set__") and type(stored) is not MemberDescriptorType
    if has_setter or not (is_python_class(kind) or hasattr(holder, "__dict__")):
        return watcher.opaque(
            f"the setter of {kind.__name__}.{name}", store, (holder, name, value), {}
        )
    watcher.escapes.classes.add(kind)
    if watcher.changes(holder, f"sets the attribute {name!r}"):
        if isinstance(holder, type) or type(stored) is MemberDescriptorType:
            watcher.escapes.add(holder)
        else:
            watcher.escapes.add_key(holder.__dict__, name)
    store(holder, name, value)
