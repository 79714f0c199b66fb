"""The state behind a traced array: pending in a segment, held in memory, or a view of another."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..dialects.dtypes import DType
from ..dialects.errors import Location
from ..dialects.mesh import Placement
from ..runtime.sharded import ShardedArray
from ..targets.shards import Array
from .segment import Properties, Segment

if TYPE_CHECKING:
    from .recorder import Recorder


class Unsupported(Exception):
    """This use of an op has no lowering, so NumPy must run it."""


class Alias:
    """Shared by the views of one array, and gone when they all are."""


class View(NamedTuple):
    """A view is recorded only when it is used, and replayed in NumPy when it is looked at."""

    parent: Traced
    name: str
    properties: Properties
    starts: tuple[int, ...]
    location: Location | None
    alias: Alias
    replay: Callable[[Array], Array]


class Traced:
    """The fields start with an underscore so that they hide nothing of `np.ndarray`'s."""

    _data: Array | ShardedArray | None = None
    _view: View | None = None
    _segment: Segment | None = None
    """The segment in which `_node` is this value."""
    _node = -1
    _placement: Placement | None = None
    _name: str | None = None
    _is_constant = False
    _is_scalar = False
    """NumPy would have given a scalar, which is immutable, and not a 0-d array."""
    _is_private = False
    """Only the recorder has seen its memory."""
    _alias: weakref.ref[Alias] | None = None

    def __init__(self, recorder: Recorder, shape: tuple[int, ...], dtype: DType) -> None:
        self._recorder, self._shape, self._dtype = recorder, shape, dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    def _live_alias(self) -> Alias | None:
        return None if self._alias is None else self._alias()

    def _unwind(self, segment: Segment | None = None) -> tuple[Traced, list[Traced]]:
        """The nearest value that is in memory, in the segment or no view, and the views since."""
        value, views = self, list[Traced]()
        while value._view is not None and value._data is None:
            if segment is not None and value._segment is segment:
                break
            views.append(value)
            value = value._view.parent
        return value, views[::-1]


def owner_of(array: Array) -> Any:
    """The array that all views of this memory lead back to."""
    while type(array.base) is np.ndarray:
        array = array.base
    return array


def call_lowering(lowering: Callable[..., Any], recorder: Recorder, args: Any, kwargs: Any) -> Any:
    """A lowering names only the parameters that it supports. Any other is left to NumPy."""
    try:
        return lowering(recorder, *args, **kwargs)
    except TypeError as error:
        if error.__traceback__ is not None and error.__traceback__.tb_next is None:
            raise Unsupported from None
        raise
