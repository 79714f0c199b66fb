"""`mw.Collectives`."""

import math
import operator
from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..dialects.support.dtypes import REDUCTIONS, check_unmasked, compiles
from ..dialects.support.mesh import Mesh, Placement, axis_numbers, device_groups, group_size
from ..runtime.cpython.objects import dense, new_result
from ..runtime.sharded import ShardedArray
from ..targets.shards import Array

MOST_CALLS = 1024
"""Bound calls to keep, so that a program of ever new shapes does not grow without end."""
LEAST_POOLED_BYTES = 1 << 17
"""From this size `malloc` maps fresh pages, so results reuse the runtime's memory."""


class _Call(NamedTuple):
    """A collective that is bound to a shape and a dtype. See `Bound` for `quick` and `finish`."""

    quick: Any
    finish: Any
    shape: tuple[int, ...]
    """Of the result on this rank."""
    size: int
    placement: Placement | None = None
    mesh: Mesh | None = None
    """Of a resident result. Holding it keeps its id from being reused."""


def _copy(x: Array, out: Array, status: int) -> None:
    out[...] = x


class Collectives:
    """Collectives on each MPI rank's own array, among the ranks that differ along `axis`.

    `size` is the number of ranks in this one's group, and `rank` its position among them.
    All ranks of the mesh make each call together, with the same shape and dtype. Arrays are cut
    and joined along their first dimension. `out` takes the result, and may be the input.
    """

    def __init__(self, mesh: Mesh, axis: int | str | Iterable[int | str] | None = None) -> None:
        if not isinstance(mesh, Mesh) or (mesh._world is None and mesh.size > 1):
            raise TypeError(f"Collectives needs a mesh with a comm, not {mesh!r}")
        if mesh._world is not None and mesh.size != mesh._world.size:
            raise ValueError(f"{mesh} must have all {mesh._world.size} processes of its comm")
        self._mesh, self._axes = mesh, axis_numbers(mesh, axis)
        self._world: Any = mesh._world
        self._calls: dict[Any, _Call] = {}
        device = 0 if self._world is None else self._world.rank
        self.size = group_size(mesh, self._axes)
        self.rank = next(
            group.index(device) for group in device_groups(mesh, self._axes) if device in group
        )

    def all_reduce(self, x: Any, out: Array | None = None, *, reduction: str = "sum") -> Any:
        """The "sum", "prod", "max" or "min" of the ranks' arrays, with the same bits on each.

        A partial `ShardedArray` is reduced where it lies, as its placement says.
        """
        if type(x) is ShardedArray:
            return self._reduce_resident(x, out)
        return self._run("all_reduce", reduction, x, out)

    def all_gather(self, x: Any, out: Array | None = None) -> Array:
        """The arrays of all ranks, joined in their order."""
        return self._run("all_gather", None, x, out)

    def reduce_scatter(self, x: Any, out: Array | None = None, *, reduction: str = "sum") -> Array:
        """This rank's part of the reduction, which must divide evenly."""
        return self._run("reduce_scatter", reduction, x, out)

    def all_to_all(self, x: Any, out: Array | None = None) -> Array:
        """This rank's part of each rank's array, joined. The arrays must divide evenly."""
        return self._run("all_to_all", None, x, out)

    def broadcast(self, x: Any, out: Array | None = None, *, root: int = 0) -> Array:
        """The `x` of the group's rank `root`."""
        return self._run("broadcast", operator.index(root), x, out)

    def barrier(self) -> None:
        """Wait for all ranks of the mesh, and not only for the group."""
        if self._world is not None:
            self._world.together("a barrier", lambda: None)

    def _run(self, kind: str, option: Any, x: Any, out: Array | None) -> Array:
        if type(x) is not np.ndarray:
            if isinstance(x, ShardedArray):
                raise TypeError(f"{kind} takes a rank's own array; see mw.redistribute")
            check_unmasked(x, "a collective")
            x = np.asarray(x)
        call = self._calls.get((kind, option, x.shape, x.dtype)) or self._bind(kind, option, x)
        if out is None and call.size < LEAST_POOLED_BYTES:
            out = np.empty(call.shape, x.dtype)
        elif out is None:
            out = new_result(call.shape, x.dtype, call.size)
        try:
            status = call.quick(x, out)
        except BaseException as error:
            self._world.fail_if_held(error)
            raise
        if status:
            self._finish(call, x, out, status)
        return out

    def _finish(self, call: _Call, x: Array, out: Array, status: int) -> None:
        if not isinstance(out, np.ndarray) or (out.shape, out.dtype) != (call.shape, x.dtype):
            found = (
                f"{out.dtype} of shape {out.shape}" if isinstance(out, np.ndarray) else repr(out)
            )
            raise ValueError(f"out must be {x.dtype} of shape {call.shape}, not {found}")
        if not out.flags.writeable:
            raise ValueError("out is read-only")
        is_direct = (
            type(out) is np.ndarray and dense(out) is out and not np.may_share_memory(x, out)
        )
        result = out if is_direct else np.empty(call.shape, x.dtype)
        call.finish(dense(x), result, status)
        if not is_direct:
            out[...] = result

    def _result_shape(self, kind: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        if kind == "all_gather":
            return (self.size * (shape or (1,))[0], *shape[1:])
        if kind in ("reduce_scatter", "all_to_all") and (not shape or shape[0] % self.size):
            raise ValueError(f"{kind} cannot cut the shape {shape} evenly among {self.size} ranks")
        return (shape[0] // self.size, *shape[1:]) if kind == "reduce_scatter" else shape

    def _bound(self, kind: str, option: Any, x: Array, what: str, is_resident: bool) -> _Call:
        reduction, root = (None, option) if kind == "broadcast" else (option, None)
        if "reduce" in kind and reduction not in REDUCTIONS:
            raise ValueError(f"{reduction!r} is not one of {', '.join(REDUCTIONS)}")
        if root is not None and not 0 <= root < self.size:
            raise ValueError(f"root {root} is not one of the group's {self.size} ranks")
        if x.dtype.hasobject or (reduction and not compiles(x.dtype.newbyteorder("="))):
            raise TypeError(f"{kind} cannot take an array of {x.dtype}")
        shape = self._result_shape(kind, x.shape)
        size = math.prod(shape) * x.dtype.itemsize
        if self.size == 1:
            return _Call(lambda x, out: -1, _copy, shape, size)
        if reduction and (not x.dtype.isnative or (x.dtype.kind == "c" and reduction != "sum")):
            return _Call(lambda x, out: -1, self._in_numpy(kind, reduction), shape, size)
        from ..runtime.mpi.direct import Operation, bind

        grid = Mesh(self._mesh.shape, devices=self._mesh.devices)
        operation = Operation(kind.replace("_", ""), grid, self._axes, x.dtype, reduction, root)
        detail = "" if option is None else f" ({option})"
        description = f"{kind}{detail} of {what} along axes {self._axes} of {grid}"
        quick, finish = bind(operation, (x.shape, shape), self._world, description, is_resident)
        return _Call(quick, finish, shape, size)

    def _in_numpy(self, kind: str, reduction: str) -> Any:
        """For what has no native reduction."""

        def finish(x: Array, out: Array, status: int) -> None:
            moved = self.all_gather(x[None]) if kind == "all_reduce" else self.all_to_all(x)
            with np.errstate(all="ignore"):
                out[...] = reduce(REDUCTIONS[reduction], moved.reshape(self.size, *out.shape))

        return finish

    def _remember(self, key: Any, call: _Call) -> _Call:
        if len(self._calls) >= MOST_CALLS:
            self._calls.clear()
        self._calls[key] = call
        return call

    def _bind(self, kind: str, option: Any, x: Array) -> _Call:
        call = self._bound(kind, option, x, f"{x.dtype}{list(x.shape)}", is_resident=False)
        return self._remember((kind, option, x.shape, x.dtype), call)

    def _bind_resident(self, x: ShardedArray) -> _Call:
        placement, (shard, *_) = x._placement, x.shards
        if not x._lies_as(placement, self._mesh, self._world):
            raise ValueError(f"the array lies on {x.mesh}, not on {self._mesh}")
        if not set(self._axes) <= set(placement.partial_axes):
            raise ValueError(
                f"the array must be partial along axes {self._axes}, not '{placement}'"
            )
        what = f"{shard.dtype}{list(x.shape)} as '{placement}'"
        call = self._bound("all_reduce", placement.reduction, shard, what, is_resident=True)
        call = call._replace(placement=placement.with_entry(self._axes, None), mesh=x.mesh)
        return self._remember((placement, x.shape, shard.dtype, id(x.mesh)), call)

    def _reduce_resident(self, x: ShardedArray, out: Array | None) -> ShardedArray:
        """The ranks read each other's shards where they lie, and write each other's results."""
        world, shard = self._world, x.shards[0]
        key = (x._placement, x.shape, shard.dtype, id(x.mesh))
        call = self._calls.get(key) or self._bind_resident(x)
        assert call.placement is not None
        if out is not None:
            raise TypeError("the result is a new ShardedArray, so there is no out")
        if world is None:
            return ShardedArray((shard.copy(),), x.shape, x.mesh, call.placement)
        if (shared := world.shared(shard)) is not shard:
            shared.flags.writeable, x._shards = False, (shared,)
        result = world.empty(call.shape, shard.dtype, call.size, True)
        try:
            status = call.quick(shared, result)
        except BaseException as error:
            world.fail_if_held(error)
            raise
        if status:
            call.finish(shared, result, status)
        array = ShardedArray((result,), x.shape, x.mesh, call.placement)
        array._is_private = True
        return array
