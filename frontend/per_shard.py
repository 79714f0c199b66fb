"""`mw.per_shard`: functions that see one rank's shards, and call collectives themselves."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..dialects.support.dtypes import INT64, REDUCTIONS
from ..dialects.support.errors import CompileError
from ..dialects.support.mesh import (
    SINGLE,
    Mesh,
    Placement,
    axis_numbers,
    group_size,
    position_in_group,
)
from .capture.kinds import Handle
from .capture.watcher import Watcher
from .execution.steps import Shape, of_ranks
from .locations import user_error, user_location
from .numpy.placements import checked_placement, place
from .numpy.values import as_scalar, is_array, lift
from .recording.recorder import PER_SHARD, Recorder, Stepping
from .recording.segment import Segment, live_roots
from .recording.traced import Traced, is_traced
from .signatures import signature_of
from .trees import TreeMap, leaves_of, map_leaves
from .wrapper import Wrapper

Axes = int | str | Iterable[int | str] | None


def _split(shape: Shape, dim: int, count: int, what: str) -> Shape:
    if shape[dim] % count:
        raise user_error(
            ValueError,
            f"{what}: {shape[dim]} elements along dimension {dim} cannot be shared evenly by "
            f"{count} ranks, and {PER_SHARD} sees one shape on all",
        )
    return (*shape[:dim], shape[dim] // count, *shape[dim + 1 :])


def _joined(shape: Shape, dim: int, count: int) -> Shape:
    return (*shape[:dim], shape[dim] * count, *shape[dim + 1 :])


class Rank(Handle):
    """The running rank. `axis` names mesh axes, by name or number; the default is all of them.

    A collective acts among the ranks that differ only along those.
    """

    def __init__(self, recorder: Recorder | None, mesh: Mesh) -> None:
        self._recorder, self._mesh = recorder, mesh

    def _axes(self, axis: Axes) -> tuple[int, ...]:
        try:
            axes = axis_numbers(self._mesh, axis) if self._recorder is not None else ()
        except ValueError as error:
            raise user_error(ValueError, str(error)) from None
        return tuple(number for number in axes if self._mesh.shape[number] > 1)

    def size(self, axis: Axes = None) -> int:
        """How many ranks the group has."""
        return group_size(self._mesh, self._axes(axis))

    def index(self, axis: Axes = None) -> Any:
        """This rank's position in the group."""
        if self._recorder is None:
            return np.int64(0)
        with Stepping(self._recorder, "index"):
            start = position_in_group(self._mesh, self._axes(axis))
            return as_scalar(self._recorder.record("position", [], (), INT64, start=start))

    def _collective(self, name: str, x: Any, axis: Axes, **settings: Any) -> Any:
        axes, shape = self._axes(axis), np.shape(x)
        count = group_size(self._mesh, axes)
        if (reduction := settings.get("reduction", "sum")) not in REDUCTIONS:
            raise user_error(
                ValueError, f"{name}: {reduction!r} is not one of {', '.join(REDUCTIONS)}"
            )
        for key in sorted({"split", "join"} & settings.keys(), reverse=True):
            dim = settings[key] = normalize_axis_index(settings[key], len(shape), name)
            shape = (
                _split(shape, dim, count, name) if key == "split" else _joined(shape, dim, count)
            )
        if "split" in settings and settings["split"] == settings.get("join"):
            raise user_error(ValueError, f"{name}: split and join must be different dimensions")
        if self._recorder is None or not axes:
            return np.copy(x)
        with Stepping(self._recorder, name):
            value = lift(x)
            return self._recorder.record(
                f"coll.{name}", [value], shape, value.dtype, axes=axes, mesh=self._mesh, **settings
            )

    def all_reduce(self, x: Any, reduction: str = "sum", axis: Axes = None) -> Any:
        """The "sum", "prod", "max" or "min" of the group's `x`."""
        return self._collective("all_reduce", x, axis, reduction=reduction)

    def all_gather(self, x: Any, dim: int = 0, axis: Axes = None) -> Any:
        """The group's `x`, joined along `dim`."""
        return self._collective("all_gather", x, axis, join=dim)

    def reduce_scatter(
        self, x: Any, dim: int = 0, reduction: str = "sum", axis: Axes = None
    ) -> Any:
        """This rank's part, along `dim`, of the reduction of the group's `x`."""
        return self._collective("reduce_scatter", x, axis, split=dim, reduction=reduction)

    def all_to_all(self, x: Any, split: int, join: int, axis: Axes = None) -> Any:
        """This rank's part, along `split`, of each rank's `x`, joined along `join`."""
        return self._collective("all_to_all", x, axis, split=split, join=join)

    def broadcast(self, x: Any, root: int = 0, axis: Axes = None) -> Any:
        """The `x` of the group's rank `root`."""
        if not 0 <= operator.index(root) < self.size(axis):
            raise user_error(
                ValueError, f"broadcast: root {root} is not one of {self.size(axis)} ranks"
            )
        return self._collective("broadcast", x, axis, root=operator.index(root))

    def shift(self, x: Any, by: int = 1, axis: Axes = None) -> Any:
        """The `x` of the rank that comes `by` places earlier, around the ring."""
        by = operator.index(by) % self.size(axis)
        return self._collective("shift", x, axis if by else (), by=by)


def _entered(recorder: Recorder, x: Any, text: str | None, path: str, mesh: Mesh) -> Traced:
    stated = str(Placement.replicated(mesh)) if text is None else text
    whole = place(recorder, "annotate", x, stated, path, mesh)
    shape = whole.shape
    for count, entry in zip(mesh.shape, Placement.parse(stated).entries):
        shape = _split(shape, entry, count, path) if isinstance(entry, int) else shape
    with Stepping(recorder, path):
        # With the shape among the properties, no later call turns it into symbols.
        shard = recorder.record("enter", [whole], shape, whole.dtype, whole=whole.shape)
    shard._is_read_only = True
    return shard


def _left(recorder: Recorder, result: Any, placements: Any, mesh: Mesh) -> Any:
    shards, types = list[Traced](), list[tuple[Shape, Any, Placement]]()

    def note(leaf: Any, text: str | None, path: str) -> Any:
        if not (is_array(leaf) or isinstance(leaf, np.generic)):
            return leaf
        if text is None:
            raise user_error(ValueError, f"{path} of {PER_SHARD} needs a placement")
        with Stepping(recorder, path):
            shards.append(shard := recorder.copy(lift(leaf)))
        shape, placement = shard.shape, checked_placement(text, mesh, shard.ndim, path)
        for count, entry in zip(mesh.shape, placement.entries):
            shape = _joined(shape, entry, count) if isinstance(entry, int) else shape
        types.append((shape, shard.dtype, placement))
        return shard

    result = TreeMap(note)(result, placements, "the result")
    if not shards:
        return result
    with Stepping(recorder, "the result"):
        call = recorder.record("leave", shards, (), INT64, types=tuple(types), mesh=mesh)
        wholes = {
            id(shard): recorder.record("whole", [call], shape, dtype, number=number, mesh=mesh)
            for number, (shard, (shape, dtype, _)) in enumerate(zip(shards, types))
        }
    return map_leaves(lambda leaf: wholes.get(id(leaf), leaf), result)


def _retire(segment: Segment, first: int) -> bool:
    """Make the ranks' own values unusable, and say whether one was written to an outer array."""
    local = of_ranks(segment.steps, first)
    if not local.isdisjoint(segment.fallible):
        # Its checks run only if it is called, and it is not if its body has raised.
        is_called, last = segment.steps[-1][0].name == "whole", len(segment.steps) - 1
        segment.fallible = segment.fallible | {last} if is_called else segment.fallible - local
    message = f"this is a value of {PER_SHARD}, and is used outside it; return it instead"
    error, has_written = CompileError(message, user_location()), False
    for root in live_roots(segment):
        if root._node in local:
            has_written |= root._memory is not None
            root._segment, root._error = None, error if root._memory is None else None
    return has_written


class PerShard(Wrapper):
    """Made by `mw.per_shard`. It takes and gives whole arrays."""

    def __init__(
        self,
        function: Callable[..., Any],
        in_placements: Any,
        out_placements: Any,
        mesh: Mesh | None,
    ) -> None:
        super().__init__(function, "per_shard", mesh)
        if not isinstance(in_placements, list | tuple | str):
            raise TypeError("in_placements is a list with one entry per argument after the rank")
        with suppress(TypeError, ValueError):  # Callers do not pass the rank.
            self.__signature__ = signature_of(functools.partial(function, None))
        self._in_placements, self._out_placements = in_placements, out_placements

    def _within(self, watcher: Watcher, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        recorder = watcher.recorder
        if recorder.forbids_breaks == PER_SHARD:
            raise user_error(ValueError, f"{PER_SHARD} cannot call another")
        if recorder.mesh is None and self._mesh is not None:
            raise user_error(
                ValueError, f"a function on {self._mesh} is called from one on no mesh"
            )
        if recorder.mesh is None:
            return watcher.call(self._function, Rank(None, SINGLE), *args, **kwargs)
        watcher.guards.pin_all_items()
        expressions = recorder.journal.expressions
        # Python could not look at such an array, as there can be no graph break.
        makes_arrays, expressions.makes_arrays = expressions.makes_arrays, False
        try:
            return self._recorded(watcher, map_leaves(watcher.see, args), kwargs)
        finally:
            expressions.makes_arrays = makes_arrays

    def _recorded(self, watcher: Watcher, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        recorder = watcher.recorder
        mesh = self._mesh or recorder.mesh_of(*filter(is_traced, leaves_of(args)))
        outer, recorder.forbids_breaks = recorder.forbids_breaks, PER_SHARD
        checks_at_once, recorder.checks_at_once = recorder.checks_at_once, False
        segment, first = recorder.segment, len(recorder.segment.steps)
        try:
            entering = TreeMap(
                lambda x, text, path: _entered(recorder, x, text, path, mesh) if is_array(x) else x
            )
            shards = entering(tuple(args), self._in_placements, "the argument list")
            result = watcher.call(self._function, Rank(recorder, mesh), *shards, **kwargs)
            result = _left(recorder, map_leaves(watcher.see, result), self._out_placements, mesh)
        finally:
            recorder.forbids_breaks, recorder.checks_at_once = outer, checks_at_once
            has_written = _retire(segment, first)
        if has_written:
            raise user_error(
                ValueError, f"{PER_SHARD} has written to an array from outside; return the value"
            )
        return result


def per_shard(
    fn: Callable[..., Any] | None = None,
    *,
    in_placements: Any,
    out_placements: Any,
    mesh: Mesh | None = None,
) -> Any:
    """Make a function of whole arrays from one of each rank's shards, as a call or a decorator.

    The function takes the rank and then the shards, and all of it must compile. The rank has
    `index`, `size`, `all_reduce`, `all_gather`, `reduce_scatter`, `all_to_all`, `broadcast` and
    `shift`. The placements are nested as for `jit`; `out_placements` says what the results are.
    """

    def per_shard_of(function: Callable[..., Any]) -> PerShard:
        return PerShard(function, in_placements, out_placements, mesh)

    return per_shard_of if fn is None else per_shard_of(fn)
