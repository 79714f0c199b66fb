"""Guards: all that a call read from outside itself, as a list of reads that can be made again.

Each read starts from the arguments, from a constant, or from an earlier read's object, and keeps a
summary of what it found, such as an array's shape. Whatever is not found here was made by the call.
"""

import enum
import marshal
import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    UnionType,
)
from typing import Any

import numpy as np

from ...runtime.cpython.headers import is_python_class
from ...runtime.cpython.reads import (
    SAME,
    Read,
    Reader,
    array_layout,
    itself,
    nothing,
    the_key,
    the_source,
)
from ...runtime.sharded import ShardedArray
from ..execution.steps import complex_bits, float_bits
from ..execution.symbolic import REAL_TYPES, is_symbolic, pinned, value_of
from ..numpy.values import PLAIN_ARRAYS
from ..recording.journal import Journal
from ..recording.traced import Traced
from .changes import Changes, path_of
from .kinds import (
    ATOMS,
    BUILTIN_CONTAINERS,
    CONTAINERS,
    GETTERS,
    MISSING,
    PYTHON_ATOMS,
    adds_special_methods,
    builtin_base,
    class_attribute,
    is_fixed,
)
from .reads import Place, Reads

MOST_ITEMS, MOST_ATOMS = 4096, 1 << 16
"""The longest containers to guard: item by item, and as one string of bytes. Each call pays."""
MOST_UNGUARDED = 256
"""Once there will be no replay, a container is searched only to find its arrays."""


def _sharded(array: ShardedArray) -> Any:
    return array.shape, array.dtype, array.mesh, array._placement, not array._live_alias()


def _bits(scalar: Any) -> Any:
    return scalar.dtype, scalar.tobytes()


def atoms_of(container: Any) -> bytes:
    # Version 2 is the last whose bytes do not depend on reference counts.
    return marshal.dumps(container, 2)


def parts_of(container: Any, _: Any = None) -> tuple[Any, ...]:
    """Without running any method that a subclass has overridden."""
    if isinstance(container, OrderedDict):
        keys = list(OrderedDict.keys(container))
        return (*keys, *(dict.__getitem__(container, key) for key in keys))
    if isinstance(container, dict):
        return (*dict.keys(container), *dict.values(container))
    return tuple(builtin_base(type(container)).__iter__(container))


def field(holder: Any, name: str) -> Any:
    """What a slot or a getter in C holds, or MISSING."""
    try:
        return object.__getattribute__(holder, name)
    except AttributeError:
        return MISSING


def _is_modelled_slot(method: Any) -> bool:
    """For `__hash__` and `__eq__`."""
    owner = getattr(method, "__objclass__", None)
    return owner in ATOMS or owner in (object, tuple, frozenset) or method is enum.Enum.__hash__


_FIELDS: dict[Any, tuple[str, ...]] = {
    slice: ("start", "stop", "step"),
    MethodType: ("__func__", "__self__"),
    BuiltinFunctionType: ("__self__",),
    MethodWrapperType: ("__self__",),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
    property: ("fget", "fset"),
    partial: ("func", "args", "keywords"),
    UnionType: ("__args__",),
    deque: ("maxlen",),
    defaultdict: ("default_factory",),
}


_SUMMARISERS: dict[type, Callable[[Any], Any]] = {
    **{kind: _bits if issubclass(kind, np.generic) else itself for kind in ATOMS},
    np.bool_: itself,
    float: float_bits,
    complex: complex_bits,
    range: repr,
    **dict.fromkeys(PLAIN_ARRAYS, array_layout),
    **dict.fromkeys((BuiltinFunctionType, MethodWrapperType), operator.attrgetter("__qualname__")),
    ShardedArray: _sharded,
    FunctionType: nothing,
}


def summariser(kind: type) -> Callable[[Any], Any]:
    """What must stay the same about an object, apart from the reads that start from it."""
    if kind in _SUMMARISERS:
        return _SUMMARISERS[kind]
    if issubclass(kind, np.dtype):
        return itself
    is_known_by_identity = (
        issubclass(kind, int | float | complex | str | bytes | type | ModuleType | enum.Enum)
        or is_fixed(kind)
        or kind in GETTERS
        or kind.__module__.startswith(("meshwright.", "numpy"))
        or kind.__name__.endswith("descriptor")
    )
    return id if is_known_by_identity else nothing


class Guards(Reads):
    def __init__(
        self, journal: Journal, arguments: tuple[Any, ...], changes: Changes | None = None
    ) -> None:
        """The numbers among the `changes` become symbolic."""
        super().__init__(journal, arguments, changes)
        self.slots: dict[int, int] = {}
        """The journal's slot for each array, by its position."""
        self._of_classes: dict[tuple[int, str], Any] = {}
        self.is_complete = True
        """Whether every object that the call has reached from outside is among them."""
        self._finalizable: list[int] = []
        """The positions of objects with a `__del__`."""
        self.arguments = [self.read_number(0, operator.getitem, n) for n in range(len(arguments))]

    def include(self, value: Any) -> None:
        """An object from outside that is always the same, although what it holds may not be."""
        if id(value) not in self.positions:
            self._observe(0, the_key, value, value)

    def read(self, source: int, reader: Reader, key: Any) -> Any:
        """A number that it gives is guarded by its value."""
        value = reader(self.objects[source], key)
        if (source, reader, key) not in self._done:
            self._done.add((source, reader, key))
            self._observe(source, reader, key, value)
        elif self.symbols:
            pinned(self.symbols.get((source, reader, key)))
        return value

    def read_number(self, source: int, reader: Reader, key: Any, will_change: bool = False) -> Any:
        """Like `read`, but a number that changes is symbolic."""
        place, changes = (source, reader, key), self._changes
        if self.symbols and is_symbolic(number := self.symbols.get(place)):
            # A rolled loop may have stored there in another way, as through `vars`.
            if reader(self.objects[source], key) is value_of(number):
                return number
        position = len(self.reads) + 1
        value = self.read(source, reader, key)
        if type(value) not in REAL_TYPES or changes is None or len(self.reads) < position:
            return value
        will_change = will_change or (source > 0 and key in self.updated)
        if will_change or (changes.numbers and path_of(self.reads, source, key) in changes.numbers):
            value = self.symbols[place] = self._journal.expressions.source(value, position)
        return value

    @property
    def has_finalizable(self) -> bool:
        return bool(self._finalizable)

    def class_attribute(self, kind: type, name: str) -> Any:
        """As it is stored, with no descriptor applied. MISSING if there is none."""
        # A call that changes a class, or that may have, has no replay.
        if self._journal.refusal is None and (id(kind), name) in self._of_classes:
            return self._of_classes[id(kind), name]
        if is_python_class(kind):
            value = self.read(self.constant(kind), class_attribute, name)
        else:
            value = class_attribute(kind, name)
        self._of_classes[id(kind), name] = value
        return value

    def adds_special_methods(self, kind: type) -> bool:
        return self.read(self.constant(kind), adds_special_methods, None)

    def is_plain_key(self, key: Any) -> bool:
        """Whether hashing and comparing it run only Python's own code."""
        waiting = [key]
        for key in waiting:
            if (kind := type(key)) in ATOMS or is_fixed(kind):
                continue
            methods = (self.class_attribute(kind, name) for name in ("__hash__", "__eq__"))
            if not all(map(_is_modelled_slot, methods)):
                return False
            if issubclass(kind, tuple | frozenset):
                waiting += parts_of(key)
        return True

    def release_finalizable(self) -> bool:
        """Once there is no replay, let objects die when they would. Gives whether there are any."""
        for position in self._finalizable:
            self.positions.pop(id(self.objects[position]), None)
            self.objects[position] = None
        return bool(self._finalizable)

    def _observe(self, source: int, reader: Reader, key: Any, value: Any) -> None:
        waiting, changing = [(source, reader, key, value)], dict[Place, tuple[int, Any]]()
        for source, reader, key, value in waiting:
            kind = type(value)
            if (known := self.positions.get(id(value))) is not None:
                self._add(source, reader, key, value, SAME, known)
                if reader is getattr:
                    self.pin_items(value)
                continue
            summarise, parts, symbolic = summariser(kind), None, ()
            if kind in ATOMS and value != value:  # A list finds a NaN only by its identity.
                summarise = id
            elif kind is BuiltinFunctionType and type(value.__self__) is ModuleType:
                summarise = id  # Unlike a method, it is not made anew for each read.
            elif issubclass(kind, CONTAINERS):
                self.check_unchanged(value)
                symbolic = self._changing_parts(source, reader, key, value)
                summarise, parts = self._contents(value, is_by_item=bool(symbolic))
            position = self._add(source, reader, key, value, summarise, summarise(value))
            if changing and kind in REAL_TYPES and (source, reader, key) in changing:
                container, item = changing[source, reader, key]
                if container in self.items:
                    self.items[container][item] = self._journal.expressions.source(value, position)
            if kind in ATOMS or value is MISSING or issubclass(kind, np.dtype):
                continue
            self.positions[id(value)] = position
            if summarise is array_layout or summarise is _sharded:
                self.slots[position] = self._journal.new_slot()
                self._journal.given.add(self.slots[position])
                if kind is np.ndarray and self._changes is not None and self._changes.extents:
                    self._open_extents(position)
            elif parts is not None:
                lister, listing = (the_source, value) if kind in (list, tuple) else (parts_of, ())
                listed = self._add(position, lister, None, listing, len, len(parts))
                first = len(value) if symbolic and kind is dict else 0
                for at in (at for at in symbolic if first <= at < len(parts)):
                    item = parts[at - first] if kind is dict else at
                    changing[listed, operator.getitem, at] = (id(value), item)
                    self.items[id(value)] = {}
                waiting += [(listed, operator.getitem, at, part) for at, part in enumerate(parts)]
            elif kind is FunctionType:
                # A function's globals cannot be replaced, but another function may take its place.
                for name in ("__code__",) if reader is the_key else ("__code__", "__globals__"):
                    part = getattr(value, name)
                    self._add(position, getattr, name, part, id, id(part))
            elif issubclass(kind, Traced):
                self._journal.refuse("it uses a lazy array, or a value of another call")
            elif is_python_class(kind) and class_attribute(kind, "__del__") is not MISSING:
                self._finalizable.append(position)
            names = () if summarise is id else _FIELDS.get(kind, ())
            waiting += [(position, getattr, name, getattr(value, name)) for name in names]
            if parts is not None and kind not in BUILTIN_CONTAINERS and kind.__dictoffset__:
                # A copy of the container takes its attributes along.
                waiting.append((position, field, "__dict__", field(value, "__dict__")))

    def _contents(
        self, container: Any, is_by_item: bool
    ) -> tuple[Callable[[Any], Any], tuple[Any, ...] | None]:
        """How to summarise a container, and the parts that need reads of their own."""
        kind, base = type(container), builtin_base(type(container))
        count = base.__len__(container)
        if count <= (MOST_ATOMS if self._journal.refusal is None else MOST_UNGUARDED):
            keys = dict.keys(container) if issubclass(base, dict) else ()
            keys = base.__iter__(container) if base in (set, frozenset) else keys
            if not all(type(key) in ATOMS or self.is_plain_key(key) for key in keys):
                self._journal.refuse(
                    f"it reads a {kind.__name__} whose keys compare in their own way"
                )
                self.is_complete = False
                return nothing, tuple(dict.values(container)) if issubclass(base, dict) else None
            parts = parts_of(container)
            if kind in (list, tuple, dict) and PYTHON_ATOMS.issuperset(map(type, parts)):
                if all(map(operator.eq, parts, parts)) and not (is_by_item and count <= MOST_ITEMS):
                    return atoms_of, None
            if count <= MOST_ITEMS:
                return nothing, parts
        self._journal.refuse(f"it reads a {kind.__name__} that is too long to check")
        self.is_complete = False
        return nothing, None


def _scale(value: Any) -> Any:
    return value.bit_length() if type(value) is int else value.size.bit_length()


def loosened(guards: Guards) -> list[Read]:
    """Reads that hold while the call's arrays and integers keep their rough sizes."""
    needed: set[int] = set()
    for position in reversed(range(1, len(guards.objects))):
        if position in needed or guards.reads[position - 1].kind in (int, *PLAIN_ARRAYS):
            needed.update((position, guards.reads[position - 1].source))
    renumbered = {old: new for new, old in enumerate(sorted(needed | {0}))}
    reads: list[Read] = []
    for position in sorted(needed - {0}):
        read = guards.reads[position - 1]
        summarise = _scale if read.kind in (int, *PLAIN_ARRAYS) else nothing
        source, summary = renumbered[read.source], summarise(guards.objects[position])
        reads.append(read._replace(source=source, summarise=summarise, summary=summary))
    return reads
