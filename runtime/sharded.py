"""Arrays that stay on their ranks between calls."""

import math
import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from ..dialects.support.dtypes import DType, check_unmasked, compiles, neutral
from ..dialects.support.mesh import Box, Mesh, Placement, group_members, same_grid, shard_box
from ..targets.shards import Array, assemble
from .aliases import Alias, seen_through
from .meshes import local_ranks

Shape = tuple[int, ...]
Index = tuple[slice, ...]

MOST_PRINTED = 1 << 22
"""`print` gathers all elements to show a few. For so many that takes only some megabytes."""

_GATHERING = frozenset(
    "T all any argmax argmin astype clip copy cumprod cumsum dot flatten imag item max mean min "
    "nonzero prod ravel real reshape round squeeze std sum swapaxes tolist transpose var".split()
)
"""Those of an array's attributes that only read it."""

METADATA = {np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj, np.isscalar}
"""The functions that need no elements."""


class _Lending(threading.local):
    """In a jitted call, what a library writes to a gathered array must reach the shards."""

    loans: "list[ShardedArray] | None" = None
    """The arrays that have been gathered so since the recorder last asked. None outside a call."""


lending = _Lending()


def _bounded(entry: int | slice, size: int) -> tuple[slice, int | slice]:
    """The range that holds what the entry picks, and the entry as an index into that."""
    picked = range(size)[entry]
    if isinstance(picked, int):
        return slice(picked, picked + 1), 0
    low, high = sorted((picked[0], picked[-1])) if picked else (0, -1)
    return slice(low, high + 1), slice(None, None, picked.step)


class ShardedArray(NDArrayOperatorsMixin):
    """An array on a mesh, made by `distribute` or by a function that has a mesh.

    `np.asarray` gathers it into a new array, and so do operators, indexing and methods such as
    `sum` outside `jit`. Only a jitted function can write to it. Under MPI all ranks must gather it
    together, unless it is replicated.
    """

    _is_private = False
    """Each shard is memory that no other rank or array has, and so may be overwritten."""
    _alias: Alias | None = None
    _version = 0
    """How often it has been written."""

    def __init__(
        self, shards: Sequence[Array], shape: tuple[int, ...], mesh: Mesh, placement: Placement
    ) -> None:
        for shard in shards:
            shard.flags.writeable = False
        self._shards = tuple(shards)
        self.shape, self.mesh, self._placement = shape, mesh, placement

    @property
    def shards(self) -> tuple[Array, ...]:
        """One read-only array per rank of this process: under MPI, just its own."""
        if self._alias is not None:
            self._live_alias()
        return self._shards

    def _take_shards(self, other: "ShardedArray") -> None:
        self._shards, self._is_private = other._shards, other._is_private
        self._version += 1

    def _live_alias(self) -> Alias | None:
        """Brings the shards up to date with the source, and lets go of one that is forgotten."""
        if (alias := self._alias) is not None:
            if (elements := alias.news()) is not None:
                self._take_shards(distribute(elements, self.mesh, self.placement))
            if not alias.is_needed():
                self._alias = None
        return self._alias

    def _lend(self) -> Array:
        """A gathered array that stands for this one for as long as it lives."""
        alias = self._live_alias()
        if alias is None:
            alias = self._alias = Alias(self._part(None))
        elif not alias.is_plain:
            alias = self._alias = Alias(seen_through(alias.index_maps, alias.source._lend()))
        if lending.loans is not None:
            lending.loans.append(self)
        return alias.source.view()

    @property
    def placement(self) -> str:
        return str(self._placement)

    @property
    def dtype(self) -> DType:
        return self._shards[0].dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("gathering a ShardedArray makes a copy")
        is_lent = not copy and lending.loans is not None
        return np.asarray(self._lend() if is_lent else self._part(None), dtype)

    def _part(self, index: Index | None) -> Array:
        """Gathers only these ranges."""
        if self.mesh._world is None:
            return assemble(self.shards, self.shape, self._placement, self.mesh, index)
        from .mpi.gathering import gather

        return gather(self.shards[0], self.shape, self._placement, self.mesh, index)

    def _lies_as(self, placement: Placement, mesh: Mesh, world: object) -> bool:
        is_there = same_grid(self.mesh, mesh) and self.mesh._world is world
        return is_there and self._placement == placement

    def picture(self) -> str:
        """A drawing of the shards, with their indices and the devices that hold them."""
        from ..targets.reports.placement import picture

        return picture(self.shape, self._placement, self.mesh)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        written = (*kwargs.get("out", ()), *inputs[: method == "at"])
        if any(isinstance(out, ShardedArray) for out in written) and lending.loans is None:
            raise TypeError("a ShardedArray is immutable outside jit")
        # A traced operand takes this array on its ranks, so it gets to handle the call.
        operands = (*inputs, *written, kwargs.get("where"))
        handlers = {getattr(type(x), "__array_ufunc__", None) for x in operands}
        if handlers - {None, np.ndarray.__array_ufunc__, ShardedArray.__array_ufunc__}:
            return NotImplemented
        if "where" in kwargs:
            kwargs["where"] = _as_plain(kwargs["where"])
        if "out" in kwargs:
            kwargs["out"] = _as_plain(kwargs["out"])
        return getattr(ufunc, method)(*_as_plain(inputs), **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy gets a read-only array, so that a function that writes to it raises."""
        if not all(issubclass(kind, ShardedArray | np.ndarray) for kind in types):
            return NotImplemented
        if function in METADATA:
            return function._implementation(*args, **kwargs)
        gather = ShardedArray._gathered
        kwargs = {name: _as_plain(value, gather) for name, value in kwargs.items()}
        return getattr(function, "_implementation", function)(*_as_plain(args, gather), **kwargs)

    def __setitem__(self, index: Any, value: Any) -> None:
        if lending.loans is None:
            raise TypeError("a ShardedArray is immutable outside jit")
        self._lend()[index] = value

    def __copy__(self) -> "ShardedArray":
        shards = [shard.copy() for shard in self.shards]
        return with_private_shards(shards, self.shape, self.mesh, self._placement)

    def __reduce__(self) -> Any:
        return ShardedArray, (self.shards, self.shape, self.mesh, self._placement)

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self.shape))

    def _gathered(self, index: Index | None = None) -> Array:
        """Read-only, where a write to it would not reach the shards."""
        if lending.loans is not None:
            return self._lend()[(*(index or ()), ...)]
        (array := self._part(index)).flags.writeable = False
        return array

    def __iter__(self) -> Iterator[Any]:
        return iter(self._gathered())

    def __getitem__(self, index: Any) -> Any:
        entries = index if type(index) is tuple else (index,)
        if not all(type(x) in (int, slice) or isinstance(x, np.integer) for x in entries):
            return self._gathered()[index]
        np.broadcast_to(0, self.shape)[index]  # For NumPy's own errors.
        parts = map(_bounded, [*entries, *[slice(None)] * self.ndim], self.shape)
        ranges, within = zip(*parts) if self.ndim else ((), ())
        return self._gathered(ranges)[within]

    def __getattr__(self, name: str) -> Any:
        is_lent = lending.loans is not None and name[:1] != "_" and hasattr(np.ndarray, name)
        if name in _GATHERING or is_lent:
            return getattr(self._gathered(), name)
        advice = "; np.asarray gathers it into an array that has" * hasattr(np.ndarray, name)
        raise AttributeError(f"a ShardedArray has no attribute {name!r}{advice}")

    def __index__(self) -> int:
        return operator.index(np.asarray(self))  # pyright: ignore[reportArgumentType]

    def __complex__(self) -> complex:
        return complex(np.asarray(self))

    def __round__(self, digits: int | None = None) -> Any:
        return round(np.asarray(self)[()], digits)  # pyright: ignore[reportCallIssue, reportArgumentType]

    def __format__(self, spec: str) -> str:
        return format(np.asarray(self), spec) if spec else str(self)

    def __str__(self) -> str:
        """Its elements, unless they are many, or that would need other processes."""
        is_whole = not any(entry is not None for entry in self._placement.entries)
        is_here = self.mesh._world is None or (is_whole and self.mesh._world.size == self.mesh.size)
        return str(np.asarray(self)) if is_here and self.size <= MOST_PRINTED else repr(self)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __repr__(self) -> str:
        return f"ShardedArray({self.shape}, {self.dtype}, {self.mesh}, '{self.placement}')"


def gathered(array: Any) -> Array:
    """The elements of a plain or a sharded array, only to be read."""
    return array._part(None) if type(array) is ShardedArray else np.asarray(array)


def _as_plain(value: Any, gather: Callable[[Any], Array] = np.asarray) -> Any:
    if type(value) in (tuple, list):
        return type(value)([_as_plain(item, gather) for item in value])
    return gather(value) if isinstance(value, ShardedArray) else value


def with_private_shards(
    shards: Sequence[Array], shape: Shape, mesh: Mesh, placement: Placement
) -> ShardedArray:
    array = ShardedArray(shards, shape, mesh, placement)
    array._is_private = len(set(map(id, shards))) == len(shards)
    return array


def _reader(source: Any, shape: Iterable[int] | None) -> tuple[Callable[[Index], Any], Shape]:
    if callable(source):
        if shape is None:
            raise TypeError("distributing a callback needs the whole array's shape=")
        sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
        if min(sizes, default=0) < 0:
            raise ValueError(f"negative dimensions are not allowed: {sizes}")
        return source, sizes
    check_unmasked(source, "distribute")
    if isinstance(source, ShardedArray):
        whole, read = source, source._part
    else:
        # What can be sliced without being loaded, like a data set in a file, stays where it is.
        is_lazy = hasattr(source, "chunks") and isinstance(getattr(source, "dtype", None), np.dtype)
        whole = source if is_lazy else np.asarray(source)
        read = lambda index: whole[index]  # noqa: E731
    if shape is not None and tuple(shape) != tuple(whole.shape):
        raise ValueError(f"the array has shape {whole.shape}, not {tuple(shape)}")
    return read, tuple(whole.shape)


def distribute(
    array: ArrayLike | Callable[[Index], ArrayLike],
    mesh: Mesh,
    placement: str,
    *,
    shape: Iterable[int] | None = None,
    dtype: DTypeLike | None = None,
) -> ShardedArray:
    """Copy an array onto the ranks of a mesh, so that calls need not cut it up again.

    It is read shard by shard, so a memory-mapped file is never whole in memory. In its place may
    be a callback, with `shape`, that gives the elements at a tuple of slices. It is called once
    for each distinct shard. Without a `dtype`, the first one's must hold all the others.
    """
    if not isinstance(mesh, Mesh):
        raise TypeError(f"expected a Mesh, not {mesh!r}")
    read, sizes = _reader(array, shape)
    parsed = Placement.parse(placement).check(mesh, len(sizes))
    made: dict[Box, Array] = {}
    is_stated = dtype is not None
    shards: list[Array] = []
    for rank in local_ranks(mesh):
        box = Box.whole((0,) * len(sizes)) if rank is None else shard_box(sizes, parsed, mesh, rank)
        if box not in made:
            part = np.asarray(read(box.slices()))
            dtype = np.dtype(part.dtype if dtype is None else dtype).newbyteorder("=")
            if not compiles(dtype):
                raise TypeError(f"an array of {dtype} cannot be distributed")
            if not is_stated and part.size and not np.can_cast(part.dtype, dtype):
                raise TypeError(
                    f"the shard at {box.slices()} has dtype {part.dtype}, which does not fit the "
                    f"first one's {dtype}; pass dtype="
                )
            if part.shape != box.shape:
                raise ValueError(
                    f"the shard at {box.slices()} has shape {box.shape}, not {part.shape}"
                )
            made[box] = np.array(part, dtype, order="C")
            del part
        shard = made[box]
        if parsed.reduction and rank and any(rank[axis] for axis in parsed.partial_axes):
            shard = np.full_like(shard, neutral(parsed.reduction, shard.dtype))
        shards.append(shard)
    return with_private_shards(shards, sizes, mesh, parsed)


def from_shard(shard: ArrayLike, mesh: Mesh, placement: str) -> ShardedArray:
    """The array of which each MPI rank gives its own shard, which is copied. All call it together.

    With `P[sum]` the array is the sum of what they give. Replicas are taken to be equal.
    """
    if not isinstance(mesh, Mesh) or (mesh._world is None and mesh.size > 1):
        raise TypeError(f"from_shard needs a mesh with a comm, not {mesh!r}; see distribute")
    check_unmasked(shard, "from_shard")
    local = np.asarray(shard)
    local = np.array(local, local.dtype.newbyteorder("="), order="C")
    parsed, kinds = Placement.parse(placement), [(local.shape, local.dtype.name)]
    if mesh._world is not None:
        everyone = mesh._world.tell_all(f"from_shard on {mesh} as '{parsed}'", kinds[0])
        kinds = [everyone[device] for device in mesh.devices]
    if len({(len(shape), dtype) for shape, dtype in kinds}) > 1:
        raise ValueError(f"the ranks' shards differ in dtype or dimensions: {kinds}")
    if not compiles(local.dtype):
        raise TypeError(f"an array of {local.dtype} cannot be distributed")
    parsed.check(mesh, local.ndim)
    shapes = dict(zip(mesh.coordinates(), (shape for shape, _ in kinds)))
    first = (0,) * len(mesh.shape)
    sizes = tuple(
        sum(shapes[rank][dim] for rank in group_members(mesh, parsed.axes_of(dim), first))
        for dim in range(local.ndim)
    )
    for device, (rank, shape) in zip(mesh.devices, shapes.items()):
        if shape != (wanted := shard_box(sizes, parsed, mesh, rank).shape):
            raise ValueError(
                f"rank {device} has a shard of shape {shape}, but in an array of shape {sizes} "
                f"as '{parsed}' it would be {wanted}"
            )
    return with_private_shards([local], sizes, mesh, parsed)
