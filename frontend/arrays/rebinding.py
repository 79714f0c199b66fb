"""The two operations that change an array's own shape."""

import gc
from typing import Any

import numpy as np

from ..recording.segment import type_of
from ..recording.traced import Traced, become_view, is_traced
from ..recording.windows import Window


def _move_aside(array: Traced) -> Traced:
    """Another object that takes over the array's state and its views."""
    recorder = array._root()._recorder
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


def set_shape(array: Traced, shape: Any) -> None:
    recorder = array._root()._recorder
    probe = recorder.hand_over(array, "setting `shape`").view()
    probe.shape = shape
    original, former = array._original, _move_aside(array)
    become_view(array, former, Window(former._type, type_of(probe.shape, probe.dtype)), ())
    if original is not None:
        original.shape = shape
        recorder.memory.name(array, original)


def resize(array: Traced, *shape: Any, refcheck: bool = True) -> None:
    if array._base is not None:
        raise ValueError("cannot resize this array: it does not own its data")
    recorder, is_callers = array._recorder, array._name is not None
    recorder.refuse_loss("ndarray.resize", [array])
    memory = recorder.hand_over(array, "ndarray.resize")
    resized = memory.copy()
    resized.resize(*shape, refcheck=False)
    if resized.size == memory.size:
        return set_shape(array, resized.shape)
    _move_aside(array)._memory = memory.copy()
    if is_callers:
        memory.resize(*shape, refcheck=refcheck)
        resized = memory
    vars(array).update(vars(recorder.holding(resized)))
