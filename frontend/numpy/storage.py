"""What a traced array says about its memory: `base`, `flags`, its address and its file."""

import threading
from typing import Any

import numpy as np

from ...runtime.aliases import read_only
from ...runtime.cpython.headers import OWNS_DATA
from ..execution.steps import Shape, pinned_type
from ..recording.journal import Place
from ..recording.recorder import recorder_of
from ..recording.traced import Traced, layout_of

_OF_THE_MEMORY = ("owndata", "writebackifcopy")
_OF_STRIDES = ("c_contiguous", "f_contiguous", "contiguous", "fortran", "fnc", "forc")


def base_of(array: Traced) -> Any:
    root = array._root()
    recorder = recorder_of(root)
    if root._owner is None and root._is_visible and not recorder.is_lazy:
        # Its memory may be older than the traced array. The root is named, as it may be the base.
        recorder.hand_over(root, "ndarray.base")
        return recorder.hand_over(array, "ndarray.base").base
    owner = None if root._owner is None else root._owner()
    owner = root if owner is None else owner
    return None if owner is array else owner


def strides_of(array: Traced) -> Shape:
    pinned_type(array._root()._type)
    Place.of(array)  # It pins the view's extents.
    return layout_of(array).strides


def set_flags(array: Traced, change: Any) -> None:
    """`change` sets them on a plain array."""
    root = array._root()
    plain = recorder_of(root).hand_over(array, "setting an array's flags")
    memory, was_writable = root._memory, plain.flags.writeable
    if plain is memory and was_writable:
        root._memory = plain.view()  # Views that were made earlier stay writable.
    change(plain)
    is_writable = plain.flags.writeable
    if is_writable and not was_writable:
        base = base_of(array) if recorder_of(root).is_lazy else None
        if base is not None and base._is_read_only:
            raise ValueError("cannot set WRITEABLE flag to True of this array")
        if root._is_locked():
            np.asarray(memory).setflags(write=True)
    array._is_read_only = not is_writable


class Flags:
    """`x.flags`. Reading one computes nothing."""

    _array: Traced

    def __init__(self, array: Traced) -> None:
        # These follow from the strides, so watched code may read them in a call that is replayed.
        flags = layout_of(array).flags
        vars(self).update({name: getattr(flags, name) for name in _OF_STRIDES}, _array=array)

    def _of_layout(self) -> Any:
        layout = layout_of(self._array)
        return (read_only(layout) if self._array._is_read_only else layout.view()).flags

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _OF_THE_MEMORY and self._array._root()._owner is None:
            if isinstance(original := self._array._original, np.ndarray):
                return getattr(original.flags, name)
        if name == "owndata":
            return base_of(self._array) is None
        value = getattr(self._of_layout(), name)
        return value | OWNS_DATA * self.owndata if name == "num" else value

    def __getitem__(self, key: str) -> bool:
        return self.owndata if key in ("O", "OWNDATA") else self._of_layout()[key]

    def __setattr__(self, name: str, value: Any) -> None:
        set_flags(self._array, lambda plain: setattr(plain.flags, name, value))

    def __delattr__(self, name: str) -> None:
        delattr(self._of_layout(), name)

    def __setitem__(self, key: str, value: Any) -> None:
        set_flags(self._array, lambda plain: plain.flags.__setitem__(key, value))

    def __eq__(self, other: Any) -> bool:
        return self.num == getattr(other, "num", None)

    def __repr__(self) -> str:
        return repr(self._of_layout()).replace("OWNDATA : False", f"OWNDATA : {self.owndata}")


class _Conversion(threading.local):
    """NumPy asks for `__array_struct__`, then for `__array_interface__`, and then for `__array__`.

    It must get to the last, which alone can tell how long the memory is in use.
    """

    array_id = 0


_conversion = _Conversion()


def array_struct(array: Traced) -> Any:
    _conversion.array_id = id(array)
    raise AttributeError("a traced array has no __array_struct__")


def array_interface(array: Traced) -> dict[str, Any]:
    is_converted, _conversion.array_id = _conversion.array_id == id(array), 0
    if is_converted:
        raise AttributeError("__array_interface__")
    # The address holds for as long as the array lives.
    plain = vars(array)["_addressed"] = array._as_numpy_gives(np.asarray(array))
    return plain.__array_interface__


def mapped_file(array: Traced, name: str) -> np.memmap[Any, Any]:
    """The `np.memmap` in which the array lies, for its attribute of this name."""
    holder: Any = array._root()._memory
    while isinstance(holder, np.ndarray) and not isinstance(holder, np.memmap):
        holder = holder.base
    if not isinstance(holder, np.memmap):
        raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
    recorder_of(array).journal.refuse(f"it reads memmap.{name}")
    return holder


def flush_file(array: Traced) -> None:
    recorder_of(array).hand_over(array, "memmap.flush")
    mapped_file(array, "flush").flush()
