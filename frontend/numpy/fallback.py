"""Runs in NumPy what has no lowering, and lets tracing go on with the results."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...dialects.support.dtypes import compiles
from ...runtime.aliases import read_only
from ...runtime.locks import RECORDING_LOCK
from ...runtime.sharded import gathered
from ..recording.errstate import reports_errors
from ..recording.journal import Entry, Place, ReplayMiss
from ..recording.memory import owner_of
from ..recording.recorder import Recorder, no_gradient, recorder_of
from ..recording.traced import is_traced
from ..trees import leaves_of, map_leaves
from .active import Unrecorded

_PLAIN_VALUES = (type(None), type(...), bool, int, float, complex, str, range, slice, type)


def _is_fresh(leaf: Any, taken: set[int]) -> bool:
    """Whether it is an array whose memory nothing in `taken`, nor any buffer, owns. It is added."""
    if type(leaf) is not np.ndarray or leaf.dtype.hasobject:
        return False
    owner = owner_of(leaf)
    is_fresh = owner.base is None and id(owner) not in taken and leaf.flags.writeable
    taken.add(id(owner))
    return is_fresh


def _signature(results: Sequence[Any]) -> list[Any]:
    return [(type(result), result.shape, result.strides, result.dtype) for result in results]


def _is_constant(leaf: Any) -> bool:
    return type(leaf) in _PLAIN_VALUES or isinstance(leaf, np.generic | np.dtype)


def _journaled(recorder: Recorder, reason: str, function: Callable[..., Any], call: Any) -> Any:
    """Run a call that only reads its operands and makes new arrays, in a way that can be replayed.

    NumPy is given read-only operands, so any other call fails or gives itself away. Then the
    result is `NotImplemented`.
    """
    journal = recorder.journal

    def traced(leaf: Any) -> Any:
        if type(leaf) is not np.ndarray:
            return recorder.by_reference(leaf) if is_traced(leaf) else leaf
        found = recorder.memory.find(leaf)
        return recorder.holding(leaf.copy("K")) if found is None else found

    call = map_leaves(traced, call)
    recorder.flush(reason)
    roots = [leaf._root() for leaf in leaves_of(call) if is_traced(leaf)]
    if journal.refusal is not None or any(root._memory is None for root in roots):
        return NotImplemented
    template = map_leaves(lambda leaf: Place.of(leaf) if is_traced(leaf) else leaf, call)
    slots, modes = [root._slot for root in roots], np.geterr()

    def run(arrays: Sequence[Any]) -> tuple[Any, list[Any]]:
        memory = {slot: gathered(array) for slot, array in zip(slots, arrays)}
        args, kwargs = map_leaves(
            lambda x: read_only(x.within(memory)) if type(x) is Place else x, template
        )
        with np.errstate(**modes), Unrecorded():
            result = function(*args, **kwargs)
        taken, leaves = {id(owner_of(array)) for array in memory.values()}, leaves_of(result)
        if not all(_is_fresh(x, taken) or isinstance(x, np.number | np.bool_) for x in leaves):
            raise ReplayMiss
        return result, leaves

    try:
        result, leaves = run([root._memory for root in roots])
    except Exception:
        return NotImplemented
    expected = _signature(leaves)

    def replay(arrays: Sequence[Any]) -> list[Any]:
        if _signature(found := run(arrays)[1]) != expected:
            raise ReplayMiss
        return list(map(np.asarray, found))

    outputs = [journal.new_slot() for _ in leaves]
    journal.add(Entry(replay, slots, outputs, frozenset(), may_fail=True))
    unused = iter(outputs)

    def wrap(leaf: Any) -> Any:
        value = recorder.holding(np.asarray(leaf), next(unused))
        value._is_scalar = type(leaf) is not np.ndarray
        return value

    return map_leaves(wrap, result)


def run_in_numpy(
    recorder: Recorder | None,
    reason: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    is_pure: bool = True,
) -> Any:
    """`is_pure` says that the function keeps no state, although it may write to its operands."""
    call = (tuple(args), kwargs)
    leaves = leaves_of(call)
    # A library's callback, or another thread, has no recorder but may use the values of one.
    owners = [recorder] if recorder else [recorder_of(x) for x in leaves if is_traced(x)]
    differentiating = next((owner for owner in owners if owner.varies(leaves)), None)
    result = _run(recorder, reason, function, call, is_pure)
    if differentiating is not None and not all(map(_is_discrete, leaves_of(result))):
        raise differentiating.refusing(no_gradient(reason))
    return result


def rehearse(reason: str, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
    """Run an op on copies, for the sake of the error or the warning that NumPy may give."""

    def copied(leaf: Any) -> Any:
        if is_traced(leaf):
            leaf = leaf._materialize(reason)
        return leaf.copy("K") if type(leaf) is np.ndarray else leaf

    args, kwargs = map_leaves(copied, (tuple(args), kwargs))
    with Unrecorded():
        function(*args, **kwargs)


def _is_discrete(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "biuUS"
    return isinstance(leaf, int | str)


def _run(
    recorder: Recorder | None, reason: str, function: Callable[..., Any], call: Any, is_pure: bool
) -> Any:
    args, kwargs = call
    leaves = leaves_of(call)
    if not any(map(is_traced, leaves)):
        # One may lie in a container that is not known, and NumPy would dispatch on it again.
        return getattr(function, "_implementation", function)(*args, **kwargs)
    with RECORDING_LOCK:
        if recorder is not None:
            recorder.refuse_break_for_values(reason)
            recorder.count_fallback(reason)
            can_replay = is_pure and recorder.journal.refusal is None and not reports_errors()
            if can_replay and all(
                is_traced(x) or type(x) is np.ndarray or _is_constant(x) for x in leaves
            ):
                if (result := _journaled(recorder, reason, function, call)) is not NotImplemented:
                    return result
        given: dict[int, Any] = {}

        def unwrap(leaf: Any) -> Any:
            array = recorder_of(leaf).hand_over(leaf, reason) if is_traced(leaf) else leaf
            if isinstance(array, np.ndarray):
                given[id(array)] = (leaf, array)
            return leaf._as_numpy_gives(array) if is_traced(leaf) else array

        args, kwargs = map_leaves(unwrap, call)
    with Unrecorded():
        result = function(*args, **kwargs)
    taken = {id(owner_of(array)) for _, array in given.values()}
    # A callback could have made, and kept, any array that the function gives.
    may_wrap = is_pure and not any(callable(x) and not isinstance(x, type) for x in leaves)

    def wrap(leaf: Any) -> Any:
        if id(leaf) in given:
            return given[id(leaf)][0]
        is_new = may_wrap and _is_fresh(leaf, taken) and compiles(leaf.dtype)
        return recorder.holding(leaf) if is_new and recorder is not None else leaf

    return map_leaves(wrap, result)
