"""Reads and writes single elements at once, where recording them would only slow a loop down."""

from typing import Any

import numpy as np

from ...runtime.locks import RECORDING_LOCK
from ..recording.loops import ELEMENT_RUN, only_elements_lately
from ..recording.recorder import Recorder
from ..recording.traced import Traced, is_traced

_INTEGERS = frozenset({int, np.int64, np.int32, np.uint8})


def is_element(array: Traced, index: Any) -> bool:
    if type(index) is tuple:
        return len(index) == len(array._type.shape) and _INTEGERS.issuperset(map(type, index))
    return type(index) in _INTEGERS and len(array._type.shape) == 1


def memory_for(recorder: Recorder, array: Traced, to_write: bool) -> Any:
    """The array in memory, if one of its elements may be touched there now. Otherwise None."""
    with RECORDING_LOCK:
        root, segment = array._root(), recorder.segment
        if root._recorder is not recorder or recorder.site is not None:
            return None
        if recorder.varies([root]) or (recorder.tapes and to_write):
            return None
        if root._is_static and not to_write:
            if (memory := recorder.static_elements(array)) is not None:
                return memory
        if segment.element_accesses >= ELEMENT_RUN:
            segment.element_accesses = 0
            if recorder.may_use_numpy and only_elements_lately(segment):
                recorder.journal.refuse("it loops over single elements")
                recorder.touches_elements = True
                recorder.flush("a loop over single elements")
        if not recorder.touches_elements or type(root._memory) is not np.ndarray:
            return None
        if to_write:
            is_alone = not root._is_visible or (root._is_checked and not root._is_shared)
            is_read = root._segment is not None or (not is_alone and recorder.segment.inputs)
            if is_read or recorder.segment.fallible or array._is_read_only or array._is_scalar:
                return None
        elif not root._is_in_memory():
            return None
        return root._memory if array is root else array._within(root._memory)


def known_scalars(recorder: Recorder, operands: tuple[Any, ...]) -> list[Any] | None:
    """The operands as NumPy's scalars, if all that are traced are scalars in memory."""
    if recorder.site is not None or recorder.tapes:
        return None
    for x in filter(is_traced, operands):
        if not x._is_scalar or type(x._memory) is not np.ndarray:
            return None
    return [x._memory[()] if is_traced(x) else x for x in operands]
