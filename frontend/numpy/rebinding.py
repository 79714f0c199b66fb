"""The operations that change an array's own shape, dtype or strides."""

import gc
import warnings
from typing import Any
from weakref import ref

import numpy as np

from ..recording.index_maps import IndexMap
from ..recording.memory import Loan
from ..recording.recorder import recorder_of
from ..recording.traced import Traced, become_view, is_traced
from .storage import base_of


def _move_aside(array: Traced) -> Traced:
    """Another object that takes over the array's state and its views."""
    recorder = recorder_of(array)
    former = object.__new__(recorder.array_type)
    vars(former).update(vars(array), _original=None)
    # Arrays do not list their views, so that making one stays cheap.
    for holder in gc.get_referrers(array):
        fields = vars(holder) if is_traced(holder) else holder
        if type(fields) is dict and fields.get("_base") is array:
            fields["_base"] = former
    vars(array).clear()
    if former._base is None and former._is_visible:
        former._memory = np.asarray(former._memory).view()
        recorder.memory.publish(former)
    return former


def set_attribute(array: Traced, name: str, value: Any) -> None:
    """Assign to `shape`, `dtype` or `strides`."""
    recorder, reason = recorder_of(array), f"setting `{name}`"
    if name != "shape":
        recorder.refuse_loss(reason, [array])
    is_owner = base_of(array) is None
    probe = recorder.hand_over(array, reason).view()
    setattr(probe, name, value)
    original, source = array._original, _move_aside(array)
    if name != "shape" and recorder.is_lazy:
        source = recorder.holding(probe)
        # Two roots now share memory, so each is read when it is used, and written at once.
        loan = Loan(source._root()._memory)  # pyright: ignore[reportArgumentType]
        source._root()._is_visible, source._root()._exposure = True, ref(loan)
        vars(source._root())["_loan"] = loan
    elif name != "shape":
        source = recorder.memory.adopt(probe)
    become_view(array, source, IndexMap(source._type, probe.shape), ())
    if is_owner:
        array._root()._owner = ref(array)
    if original is not None:
        with warnings.catch_warnings(action="ignore"):  # The probe has given them.
            setattr(original, name, value)
        recorder.memory.name(array, original)


def resize(array: Traced, *shape: Any, refcheck: bool = True) -> None:
    root = array._root()
    recorder = recorder_of(root)
    recorder.refuse_loss("ndarray.resize", [array])
    memory = recorder.hand_over(array, "ndarray.resize")
    resized: Any = memory.copy("A") if memory.flags.forc else memory.view()
    resized.resize(*shape, refcheck=False)
    refcheck = bool(int(refcheck))
    if resized.shape == memory.shape:
        return None
    if resized.size == memory.size and memory.flags.c_contiguous:
        return set_attribute(array, "shape", resized.shape)
    if base_of(array) is not None:
        raise ValueError("cannot resize this array: it does not own its data")
    is_older = array._original is not None and (root._name is not None or root._is_static)
    if is_older:  # Others hold the plain array, so it must change itself.
        if refcheck:
            raise ValueError(
                "cannot resize an array that may be referenced by another object; "
                "use np.resize or refcheck=False"
            )
        resized = array._original
    former = _move_aside(array)._root()
    former._memory, former._original = np.array(former._memory), None
    if is_older:
        resized.resize(*shape, refcheck=False)
    source = recorder.holding(resized.view())
    become_view(array, source, IndexMap(source._type, resized.shape), ())
    source._root()._owner = ref(array)
    if not recorder.is_lazy:
        recorder.memory.publish(source._root())
        recorder.memory.name(array, resized)
