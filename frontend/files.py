"""`mw.save` and `mw.load`: plain `.npy` files, of which each rank reads and writes its own part."""

import io
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ..dialects.extents import evaluate_all
from ..dialects.mesh import Mesh, Placement, shard_box
from ..runtime.crew import thread_count
from ..runtime.meshes import own_ranks
from ..runtime.sharded import Index, ShardedArray, distribute
from ..targets.shards import Array
from .jit import Jitted

Path = str | os.PathLike[str]
T = TypeVar("T")

SHORTEST_RUN = 4096
"""In bytes. Shards that lie in the file in shorter runs are first moved together."""
BLOCK_BYTES = 1 << 24


def _on_all(mesh: Mesh, what: str, action: Callable[[], T]) -> list[T]:
    """Each process's result. If one fails, all raise its error."""
    if mesh._world is None:
        return [action()]
    try:
        outcome = action(), None
    except (OSError, ValueError, TypeError, EOFError) as error:
        error.add_note(f"This was on rank {mesh._world.rank}.")
        outcome = None, error
    results, errors = zip(*mesh._world.tell_all(what, outcome))
    if (failure := outcome[1] or next(filter(None, errors), None)) is not None:
        raise failure
    return list(results)


def _last_cut(shape: tuple[int, ...], whole: tuple[int, ...]) -> int:
    return max((dim for dim, own in enumerate(shape) if own != whole[dim]), default=0)


@lru_cache(maxsize=16)
def _mover(mesh: Mesh, placement: Placement) -> Jitted:
    return Jitted(lambda x: x, mesh, out_placements=str(placement))


def _in_long_runs(array: ShardedArray) -> ShardedArray:
    mesh, shape, placement = array.mesh, array.shape, array._placement
    first = evaluate_all(shard_box(shape, placement, mesh, (0,) * len(mesh.shape)).shape, {})
    cut = _last_cut(first, shape)
    is_scattered = (
        math.prod(first[cut:]) * array.dtype.itemsize < SHORTEST_RUN < math.prod(first[:cut])
    )
    if placement.reduction is None and not is_scattered:
        return array
    leading = next(
        (dim for dim, size in enumerate(shape) if size >= mesh.size), 0 if shape else None
    )
    return _mover(mesh, Placement((leading,) * len(mesh.shape)))(array)


def _write_all(file: int, data: Array, offset: int) -> None:
    raw = data.reshape(-1).view(np.uint8)
    while raw.size:
        written = os.pwrite(file, raw[: 1 << 30].data, offset)
        raw, offset = raw[written:], offset + written


def _write_shard(path: str, start: int, array: ShardedArray, shard: Array, rank: Any) -> None:
    if rank is None or not shard.size or any(rank[a] for a in array._placement.axes_of(None)):
        return
    starts = evaluate_all(shard_box(array.shape, array._placement, array.mesh, rank).starts, {})
    strides = [math.prod(array.shape[dim + 1 :]) * shard.itemsize for dim in range(array.ndim)]
    start += sum(map(math.prod, zip(starts, strides)))
    file = os.open(path, os.O_WRONLY)
    try:
        for index in np.ndindex(shard.shape[: _last_cut(shard.shape, array.shape)]):
            _write_all(file, shard[*index, ...], start + sum(map(math.prod, zip(index, strides))))
        os.fsync(file)
    finally:
        os.close(file)


def _header(array: ShardedArray) -> bytes:
    text, descr = io.BytesIO(), np.lib.format.dtype_to_descr(array.dtype)
    fields = {"descr": descr, "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(text, fields)
    return text.getvalue()


def _create(target: str, header: bytes, size: int) -> str:
    folder, name = os.path.split(target)
    path = os.path.join(folder, f".{name[:100]}.{os.urandom(6).hex()}.partial")
    try:
        with open(path, "xb") as file:
            file.write(header)
            file.truncate(len(header) + size)
            if os.path.isfile(target):
                os.fchmod(file.fileno(), os.stat(target).st_mode | 0o200)
    except OSError as error:
        with suppress(OSError):
            os.unlink(path)
        raise OSError(error.errno, error.strerror, target) from None
    return path


def save(path: Path, array: ShardedArray) -> None:
    """Write the whole array to exactly this path. The previous file stays until all is written.

    Under MPI all ranks call it together, and must see the same file system.
    """
    if not isinstance(array, ShardedArray):
        raise TypeError(f"save takes a ShardedArray, not {type(array).__name__}; see np.save")
    array, target = _in_long_runs(array), os.path.realpath(path)
    mesh, header = array.mesh, _header(array)
    is_first, size = mesh._world is None or mesh._world.rank == 0, array.size * array.dtype.itemsize
    step = partial(_on_all, mesh, f"saving {array!r} to {os.fspath(path)}")
    partial_path = step(lambda: _create(target, header, size) if is_first else "")[0]

    def write() -> None:
        own = partial(_write_shard, partial_path, len(header), array)
        with ThreadPoolExecutor(thread_count()) as pool:
            list(pool.map(own, array.shards, own_ranks(mesh)))

    try:
        step(write)
        step(lambda: os.replace(partial_path, target) if is_first else None)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial_path)
        raise


def _read(path: Path, dtype: DTypeLike | None, index: Index) -> Array:
    """Each block is mapped anew, so that the file's pages do not add up in memory."""
    mapped = _mapped(path, dtype)
    part = np.empty(mapped[(*index, ...)].shape, mapped.dtype.newbyteorder("="))
    dim = mapped.ndim - 1 if np.isfortran(mapped) else 0
    step = max(BLOCK_BYTES // max(mapped.strides[dim], 1), 1) if mapped.ndim else 1
    for first in range(0, part.shape[dim] if part.ndim else 1, step):
        block = (*[slice(None)] * dim, slice(first, first + step))[: part.ndim]
        part[(*block, ...)] = _mapped(path, dtype)[(*index, ...)][(*block, ...)]
    return part


def _mapped(path: Path, dtype: DTypeLike | None) -> Array:
    try:
        mapped = np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError, SyntaxError) as error:
        raise ValueError(
            f"{os.fspath(path)} is not a whole .npy file of numbers: {error}"
        ) from None
    if mapped.dtype.kind == "V" and mapped.dtype.names is None:
        if dtype is None or np.dtype(dtype).itemsize != mapped.itemsize:
            raise TypeError(
                f"{os.fspath(path)} holds raw items, such as bfloat16; pass that as dtype="
            )
        return mapped.view(dtype)
    return mapped


def load(path: Path, mesh: Mesh, placement: str, *, dtype: DTypeLike | None = None) -> ShardedArray:
    """A `.npy` file in this placement, converted to `dtype` if that is given.

    Each rank reads only its own shard. Under MPI all ranks call it together. The format has no
    bfloat16, so a file of those needs the `dtype`.
    """
    if not isinstance(mesh, Mesh):
        raise TypeError(f"expected a Mesh, not {mesh!r}")
    loaded: list[ShardedArray] = []

    def read() -> tuple[int, ...]:
        shape = _mapped(path, dtype).shape
        loaded.append(
            distribute(partial(_read, path, dtype), mesh, placement, shape=shape, dtype=dtype)
        )
        return shape

    if len(set(shapes := _on_all(mesh, f"loading {os.fspath(path)} as '{placement}'", read))) > 1:
        raise ValueError(f"the ranks find different arrays in {os.fspath(path)}: {shapes}")
    return loaded[0]
