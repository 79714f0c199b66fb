"""Reads and writes attributes as Python does, with guards, and with the user's code watched."""

import enum
import threading
from types import (
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from ...runtime.reads import dict_entry
from ...runtime.sharded import ShardedArray
from ..arrays.values import PLAIN_ARRAYS, adopted
from ..recording.traced import Traced, is_traced
from . import calls
from .kinds import ATOMS, MISSING, class_attribute, is_fixed, is_ours, is_python_class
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
    """Apply the descriptor protocol to a class's attribute. `holder` is None for the class."""
    if type(stored) is FunctionType:
        return stored if holder is None else MethodType(stored, holder)
    get = watcher.class_attribute(type(stored), "__get__")
    if get is MISSING:
        return stored
    if type(stored) is property and holder is not None and stored.fget is not None:
        return calls.call(watcher, stored.fget, holder)
    if type(get) is FunctionType and not is_ours(get):
        return calls.call(watcher, get, stored, holder, kind)
    if holder is not None and hasattr(type(stored), "__set__"):
        return watcher.opaque(f"a {type(stored).__name__}", get, (stored, holder, kind), {})
    return get(stored, holder, kind)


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


def _of_module(watcher: Watcher, module: ModuleType, name: str) -> Any:
    if name not in vars(module):
        value = getattr(module, name)
        # Unless it is a submodule that was imported on demand, it is computed.
        if name not in vars(module):
            watcher.lose_track(f"reads {module.__name__}.{name}")
            return value
    watcher.module_reads.add((module, name))
    return watcher.guards.read(watcher.guards.constant(vars(module)), dict_entry, name)


def _of_array(watcher: Watcher, array: Any, name: str) -> Any:
    if name in _METADATA:
        return getattr(array, name)
    seen = array if name == "shards" else watcher.see(array)
    if is_traced(seen) or not (type(array) is ShardedArray or array.dtype.hasobject):
        return getattr(seen, name)
    return watcher.opaque(f"{type(array).__name__}.{name}", getattr, (array, name), {})


def _of_super(watcher: Watcher, proxy: Any, name: str) -> Any:
    guards, owner, instance = watcher.guards, proxy.__self_class__, proxy.__self__
    stored = guards.read(guards.constant(owner), _after, (proxy.__thisclass__, name))
    if stored is MISSING:
        return MISSING
    return _bound(watcher, stored, None if instance is owner else instance, owner)


def _of_object(watcher: Watcher, holder: Any, name: str) -> Any:
    """MISSING if only the object's own code can tell."""
    kind = type(holder)
    lookup = watcher.class_attribute(kind, "__getattribute__")
    if type(lookup) is FunctionType or issubclass(kind, threading.local | ModuleType):
        return MISSING
    if issubclass(kind, enum.Enum):
        watcher.guards.include(holder)
        name = {"name": "_name_", "value": "_value_"}.get(name, name)
    stored = watcher.class_attribute(holder, name) if issubclass(kind, type) else MISSING
    if stored is not MISSING and not _is_field(class_attribute(kind, name)):
        return _bound(watcher, stored, None, holder)
    if (value := _of_instance(watcher, holder, name)) is not MISSING:
        return value
    if (last_resort := watcher.class_attribute(kind, "__getattr__")) is not MISSING:
        return calls.call(watcher, last_resort, holder, name)
    # It raises Python's own error.
    return getattr(holder, name) if lookup is object.__getattribute__ else MISSING


def get_attribute(watcher: Watcher, holder: Any, name: str) -> Any:
    kind = type(holder)
    if kind is ModuleType:
        return _of_module(watcher, holder, name)
    if kind in PLAIN_ARRAYS or kind is ShardedArray:
        return _of_array(watcher, holder, name)
    if (
        kind in ATOMS
        or issubclass(kind, Traced)
        or (is_fixed(kind) and not issubclass(kind, enum.Enum))
    ):
        return getattr(holder, name)
    if (value := (_of_super if kind is super else _of_object)(watcher, holder, name)) is MISSING:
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
    if is_traced(value) and value._original is not None and not isinstance(holder, type):
        if stored is MISSING and _of_instance(watcher, holder, name) is value._original:
            return None  # As after `holder.name += x`.
    watcher.escapes.classes.add(kind)
    if watcher.changes(holder, f"sets the attribute {name!r}"):
        if isinstance(holder, type) or type(stored) is MemberDescriptorType:
            watcher.escapes.add(holder)
        else:
            watcher.escapes.add_key(holder.__dict__, name)
    store(holder, name, value)
