"""Takes one call of NumPy: records it if it can be, and otherwise has NumPy run it.

`dispatch` does that. The functions after it find its arguments, for each kind of call.
"""

import operator
import sys
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ...dialects.support.errors import describe, located_cause
from ...runtime.locks import RECORDING_LOCK
from ...runtime.sharded import METADATA
from ..execution.steps import Unsupported
from ..execution.symbolic import Number, pinned
from ..locations import CallSite, locate, user_site
from ..recording.fast_path import take_fast_path
from ..recording.recorder import Recorder
from ..recording.traced import class_of, is_traced
from ..trees import map_leaves

# Importing a module registers its lowerings.
from . import composites, creation, einsum, elements, indexing, shapes, templates  # noqa: F401
from .active import state
from .catalog import FUNCTIONS, METHODS, Lowering
from .fallback import rehearse, run_in_numpy
from .purity import PURE_METHODS, is_pure_numpy
from .symbols import admitted
from .templates import ORDINARY_TYPES
from .ufunc_methods import lowering_of
from .ufuncs import fast_path_for, kind_of_number
from .values import Value, as_scalar, copied

_REWORDED = (ValueError, IndexError, np.exceptions.AxisError)
"""The errors that are raised again with the call's name and line."""
_UNKNOWN_SITE = (compile("", "<unknown>", "exec"), 0)


def dispatch(
    recorder: Recorder | None,
    name: str,
    lowering: Lowering | None,
    in_numpy: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    is_pure: bool = True,
) -> Any:
    if recorder is None:
        return run_in_numpy(None, name, in_numpy, args, kwargs)
    if has_symbols := recorder.journal.expressions.was_used:
        args, kwargs = admitted(lowering, args, kwargs)
    refusal: Exception | None = None
    with RECORDING_LOCK:
        if recorder.site is not None and state.recorder is recorder:  # Within another lowering.
            if lowering is None:
                raise Unsupported
            return lowering(*args, **kwargs)
        site, outer = user_site(sys._getframe(2)) or _UNKNOWN_SITE, state.recorder
        is_recorded = lowering is not None and recorder.begin_op(site)
        if lowering is not None and not is_recorded and recorder.must_record:
            rehearse(name, in_numpy, *admitted(None, args, kwargs))
            is_recorded = True
        if lowering is not None and is_recorded:
            try:
                recorder.site, state.recorder = site, recorder
                result = templates.lower(recorder, lowering, args, kwargs)
            except (Unsupported, TypeError, ValueError, IndexError, OverflowError) as error:
                if located_cause(error) is not None:
                    raise  # An earlier op of the segment failed.
                refusal = error.with_traceback(None)
            except BaseException:
                recorder.segment.repair()
                raise
            else:
                if recorder.checks_at_once:
                    recorder.site = None
                    recorder.check_now()
                return result
            finally:
                recorder.site, state.recorder = None, outer
    if has_symbols:
        args, kwargs = admitted(None, args, kwargs)
    # NumPy has the last word on what is an error, unless asking it is a forbidden graph break.
    if recorder.forbids_breaks is None or type(refusal) not in _REWORDED:
        try:
            return run_in_numpy(recorder, name, in_numpy, args, kwargs, is_pure)
        except Exception as error:
            if type(error) not in _REWORDED or located_cause(error) is not None or refusal is None:
                raise
            refusal = error.with_traceback(None)
    assert refusal is not None
    raise type(refusal)(describe(f"{name}: {refusal}", locate(site))) from None


def hollow(x: Any) -> Any:
    """For a traced array, a plain one of its type that takes no memory."""
    if not is_traced(x):
        return x
    zero = np.zeros((), x.dtype)
    return x._as_numpy_gives(zero) if x._is_scalar else np.broadcast_to(zero, x._type.fixed.shape)


@lru_cache(maxsize=1024)
def _name_and_purity(function: Any) -> tuple[str, bool]:
    module = getattr(function, "__module__", None) or "numpy"
    name = f"{module}.{function.__name__}".replace("numpy", "np", 1)
    return name, is_pure_numpy(function)


def call_function(recorder: Recorder | None, function: Any, args: Any, kwargs: Any) -> Any:
    if function in METADATA:
        if function in (np.shape, np.size) and len(args) == 1 and not kwargs and is_traced(args[0]):
            return getattr(args[0], function.__name__)
        if function in (np.shape, np.size):
            args, kwargs = admitted(None, args, kwargs)
        return function(*map_leaves(hollow, args), **map_leaves(hollow, kwargs))
    name, is_pure = _name_and_purity(function)
    return dispatch(recorder, name, FUNCTIONS.get(function), function, args, kwargs, is_pure)


@cache
def method_named(name: str) -> tuple[str, Lowering | None, Callable[..., Any], bool]:
    """What `dispatch` must be told of it."""

    def in_numpy(array: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    return f"ndarray.{name}", METHODS.get(name), in_numpy, name in PURE_METHODS


def call_method(recorder: Recorder | None, name: str, args: Any, kwargs: Any) -> Any:
    reason, lowering, in_numpy, is_pure = method_named(name)
    return dispatch(recorder, reason, lowering, in_numpy, args, kwargs, is_pure)


def call_ufunc(
    recorder: Recorder | None, ufunc: np.ufunc, method: str, in_numpy: Any, args: Any, kwargs: Any
) -> Any:
    name, lowering = lowering_of(ufunc, method)
    is_pure = method != "at"  # It writes even to an array that is read-only.
    return dispatch(recorder, name, lowering, in_numpy, args, kwargs, is_pure)


def quickly(array: Value, ufunc: np.ufunc, operands: tuple[Any, ...], site: CallSite) -> Any:
    """Record a ufunc of one or two operands by its fast path, or give None. One is `array`."""
    first, last = operands[0], operands[-1]
    kind = first._type if type(first) in ORDINARY_TYPES else type(first)
    if len(operands) == 2:
        last_kind = last._type if type(last) in ORDINARY_TYPES else type(last)
        if kind is Number or last_kind is Number:
            kind, last_kind = kind_of_number(first, kind), kind_of_number(last, last_kind)
        path = fast_path_for(ufunc, kind, last_kind)
    else:
        path = fast_path_for(ufunc, kind) if len(operands) == 1 else None
    if path is None or (recorder := state.recorder or array._recorder_now()) is None:
        return None
    if recorder.touches_elements and not path.type.shape:
        if (scalars := elements.known_scalars(recorder, operands)) is not None:
            return ufunc(*map(pinned, scalars))
    return take_fast_path(recorder, path, first, last, recorder.site or site)


def giving_arrays(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a ufunc or its method with `out=...`, which NumPy does not pass on to its operands."""

    def as_array(result: Any) -> Any:
        return result[...] if issubclass(result.__class__, np.generic) else result

    return map_leaves(as_array, function(*args, **kwargs))


def assign_item(recorder: Recorder | None, array: Any, index: Any, value: Any) -> None:
    args = (array, index, value)
    dispatch(recorder, "item assignment", indexing.setitem, operator.setitem, args, {})


def _converted_to(kind: type, x: Any) -> Any:
    if class_of(x) is complex and is_traced(x) and not issubclass(kind, np.complexfloating):
        raise Unsupported
    converted = shapes.array(x, kind, copy=None)  # An array of that dtype is given back.
    return converted if converted.ndim else as_scalar(copied(converted))


def to_scalar_type(recorder: Recorder, kind: type, *args: Any, **kwargs: Any) -> Any:
    """As in `np.float32(x)`."""
    name = f"np.{kind.__name__}"
    return dispatch(recorder, name, _converted_to, operator.call, (kind, *args), kwargs)
