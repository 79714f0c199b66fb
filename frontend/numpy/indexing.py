"""Records `a[index]` and `a[index] = value`. Basic indices give views."""

import operator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from ...dialects.support.dtypes import BOOL
from ...dialects.trace.meanings import out_of_bounds
from ...runtime.locks import RECORDING_LOCK
from ..execution.steps import Shape, Type, Unsupported
from ..execution.symbolic import Number, as_index, pinned
from ..locations import CallSite
from ..recording.index_maps import Pick, Strided, narrowed
from ..recording.recorder import Recorder
from ..recording.traced import Traced, is_traced, pick, view_of
from . import gathers, rows, selections
from .active import current
from .values import Value, as_scalar, assign, copied, is_same_view, lift, viewable, writable

MOST_DIMENSIONS = 64
"""NumPy's limit."""
_BOUNDS = (type(None), int)


def basic_key(items: tuple[Any, ...], may_materialize: bool = True) -> tuple[Any, ...] | None:
    """A basic index in a form that can be hashed, with triples for slices. None for any other."""
    key: list[Any] = []
    for item in items:
        kind = type(item)
        if kind is slice:
            start, stop, step = bounds = item.start, item.stop, item.step
            if type(start) in _BOUNDS and type(stop) in _BOUNDS and type(step) in _BOUNDS:
                key.append(bounds)
            elif may_materialize:
                key.append(tuple([x if x is None else as_index(x) for x in bounds]))
            else:
                return None
        elif kind is int or item is None or item is ...:
            key.append(item)
        elif issubclass(kind, np.integer):
            key.append(int(item))
        elif kind is Number and may_materialize and issubclass(item.__class__, int | np.integer):
            key.append(as_index(item))
        else:
            return None
    return tuple(key)


def _clamped(bound: Any, extent: int) -> int:
    return min(bound, extent) if bound >= 0 else max(bound + extent, 0)


def _run(bounds: tuple[Any, Any, Any], extent: int) -> tuple[int, int, int]:
    """The first index, the step and the length of a slice. Only a step of 1 keeps symbols."""
    start, stop, step = bounds
    if Number in map(type, (start, stop, extent)) and pinned(step) in (None, 1):
        first = 0 if start is None else _clamped(start, extent)
        count = (extent if stop is None else _clamped(stop, extent)) - first
        return (first, 1, count) if count > 1 else (first, 1, 1) if count > 0 else (0, 1, 0)
    run = range(*slice(*bounds).indices(extent))
    return run.start if run else 0, run.step, len(run)


@lru_cache(maxsize=1024)
def basic_picks(shape: Shape, key: tuple[Any, ...]) -> tuple[Shape, tuple[Pick, ...]]:
    items = gathers.with_every_dimension(list(key), len(shape), (None, None, None))
    offsets: list[int] = []
    picks: list[Pick] = []
    for item in items:
        dim = len(offsets)
        if item is None:
            picks.append((None, 1, 1))
        elif type(item) is tuple:
            first, step, count = _run(item, shape[dim])
            offsets.append(first)
            picks.append((dim, step, count))
        elif -shape[dim] <= item < shape[dim]:
            offsets.append(item if item >= 0 else item + shape[dim])
        else:
            raise out_of_bounds(pinned(item), dim, pinned(shape[dim]))
    if len(picks) > MOST_DIMENSIONS:
        raise IndexError(f"number of dimensions must be within [0, {MOST_DIMENSIONS}]")
    return tuple(offsets), tuple(picks)


def _is_computed_integer(item: Any) -> bool:
    return is_traced(item) and item._is_scalar and item.dtype.kind in "iu"


def _masked(x: Value, items: tuple[Any, ...]) -> tuple[Value, selections.Mask] | None:
    """For an index that is basic but for one traced mask: the basic part's view, and the mask."""
    masks = [item for item in items if is_traced(item) and item.dtype == BOOL and item.ndim]
    if len(masks) != 1 or basic_key(tuple([i for i in items if i is not masks[0]])) is None:
        return None
    mask = lift(masks[0])
    whole = gathers.with_every_dimension(list(items), x.ndim - mask.ndim + 1, slice(None))
    at = next(at for at, item in enumerate(whole) if item is masks[0])
    first = sum(map(gathers.is_range, whole[:at]))
    advanced = [at for at, item in enumerate(items) if not gathers.is_range(item)]
    if first and advanced[-1] - advanced[0] >= len(advanced):
        raise Unsupported  # NumPy moves the mask's dimension to the front.
    view = x[(*whole[:at], *[slice(None)] * mask.ndim, *whole[at + 1 :])]
    if view.shape[first : first + mask.ndim] != mask.shape:
        raise IndexError(f"a boolean index of shape {mask.shape} does not match shape {x.shape}")
    return view, selections.Mask.of(mask, first)


def _rows_first(x: Value, items: tuple[Any, ...]) -> tuple[Value, tuple[Any, ...]]:
    """In a rolled loop, a basic index that is computed gives a view too."""
    if current().trip is None or not any(map(rows.is_computed, items)):
        return x, items
    if basic_key(tuple([item for item in items if not rows.is_computed(item)])) is None:
        return x, items
    x, rest = rows.looked_up(x, gathers.with_every_dimension(list(items), x.ndim, slice(None)))
    return x, (*rest, ...) if any(item is ... for item in items) else rest


def getitem(a: Any, index: Any) -> Any:
    x, items = _rows_first(viewable(a), gathers.items_of(index))
    if (key := basic_key(items)) is None:
        items = tuple(map(pinned, items))
    if key is None and any(map(_is_computed_integer, items)):
        is_basic = basic_key(tuple([i for i in items if not _is_computed_integer(i)])) is not None
        if is_basic and (len(items) != x.ndim or any(map(gathers.is_range, items))):
            # It gives a view, which a lookup would not be.
            key = basic_key(tuple([operator.index(i) if is_traced(i) else i for i in items]))
    if key is None:
        masked = _masked(x, items)
        return gathers.gather(x, items) if masked is None else selections.selected(*masked)
    view = pick(x, *basic_picks(x.shape, key))
    if view._type.shape or ... in key:
        return view
    current().segment.element_accesses += 1
    return as_scalar(copied(view))


def setitem(a: Any, index: Any, value: Any) -> None:
    x, items = _rows_first(writable(a), gathers.items_of(index))
    if (key := basic_key(items)) is not None:
        view = pick(x, *basic_picks(x.shape, key))
        if not view._type.shape:
            if x._is_scalar or (... not in key and np.ndim(value)):
                raise Unsupported
            current().segment.element_accesses += 1
        assign(view, value)
        return
    items = tuple(map(pinned, items))
    if (masked := _masked(x, items)) is not None:
        with suppress(Unsupported):
            return selections.assign_where(*masked, value)
    gathers.scatter(x, items, value, "set")


@lru_cache(maxsize=1024)
def _map_of_root(type_: Type, key: tuple[Any, ...]) -> tuple[Strided, Shape]:
    return narrowed(type_, (), *basic_picks(type_.shape, key))


def quick_view(recorder: Recorder, array: Traced, index: Any) -> Traced | None:
    """A view records nothing until it is read, so one by plain integers needs no `dispatch`."""
    key = basic_key(index if type(index) is tuple else (index,), may_materialize=False)
    if key is None or array._is_scalar or array._root()._recorder is not recorder:
        return None
    try:
        if array._base is not None:
            view = pick(array, *basic_picks(array._type.shape, key))
        else:
            view = view_of(array, *_map_of_root(array._type, key))
    except (ValueError, IndexError):
        return None
    return view if view._type.shape else None


def quick_write(recorder: Recorder, target: Traced, value: Traced, site: CallSite) -> bool:
    """Write a value of just the target's type, unless that needs more care."""
    with RECORDING_LOCK:
        if value._type is not target._type or target._is_read_only or recorder.site is not None:
            return False
        if is_same_view(target, value):
            return True
        if not recorder.begin_op(site) or target._root()._recorder is not recorder:
            return False
        recorder.site = site
        try:
            recorder.write(target, value)
        except (Unsupported, ValueError):
            return False
        finally:
            recorder.site = None
        return True
