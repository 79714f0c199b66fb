"""`mw.save` and `mw.load`: plain `.npy` files, of which each rank reads and writes its own part."""

import io
import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ..dialects.support.extents import evaluate_all
from ..dialects.support.mesh import Mesh, Placement, shard_box
from ..dialects.support.output_files import (
    Path,
    abandon_replacement,
    begin_replacement,
    finish_replacement,
)
from ..runtime.meshes import local_ranks
from ..runtime.sharded import Index, ShardedArray, distribute
from ..targets.shards import Array
from .jit import Jitted
from .npy_reader import BLOCK_BYTES, SHORTEST_RUN, NpyReader

T = TypeVar("T")

MOST_OPENINGS = 100
"""Of a file that is replaced each time that some ranks have opened it and others have not."""


def _on_all(mesh: Mesh, what: str, action: Callable[[], T]) -> list[T]:
    """Each process's result. If one fails, all raise its error."""
    if mesh._world is None:
        return [action()]
    try:
        outcome = action(), None
    except (OSError, ValueError, TypeError, MemoryError) as error:
        error.add_note(f"This was on rank {mesh._world.rank}.")
        outcome = None, error
    results, errors = zip(*mesh._world.tell_all(what, outcome))
    if (failure := outcome[1] or next(filter(None, errors), None)) is not None:
        raise failure
    return list(results)


def _last_split(shape: tuple[int, ...], whole: tuple[int, ...]) -> int:
    return max((dim for dim, extent in enumerate(shape) if extent != whole[dim]), default=0)


@lru_cache(maxsize=16)
def _mover(mesh: Mesh, placement: Placement) -> Jitted:
    return Jitted(lambda x: x, mesh, out_placements=str(placement))


def _in_long_runs(array: ShardedArray) -> ShardedArray:
    """Shards that would lie in the file in short runs are moved together."""
    mesh, shape, placement = array.mesh, array.shape, array._placement
    first = evaluate_all(shard_box(shape, placement, mesh, (0,) * len(mesh.shape)).shape, {})
    split = _last_split(first, shape)
    is_scattered = (
        math.prod(first[split:]) * array.dtype.itemsize < SHORTEST_RUN < math.prod(first[:split])
    )
    if placement.reduction is None and not is_scattered:
        return array
    long_enough = (dim for dim, size in enumerate(shape) if size >= mesh.size)
    leading = next(long_enough, 0 if shape else None)
    return _mover(mesh, Placement((leading,) * len(mesh.shape)))(array)


def _write_all(file: int, data: Array, offset: int) -> None:
    raw = data.reshape(-1).view(np.uint8)
    while raw.size:
        written = os.pwrite(file, raw[:BLOCK_BYTES].data, offset)
        raw, offset = raw[written:], offset + written


def _write_shard(file: int, start: int, array: ShardedArray, shard: Array, rank: Any) -> None:
    if rank is None or not shard.size or any(rank[a] for a in array._placement.axes_of(None)):
        return
    starts = evaluate_all(shard_box(array.shape, array._placement, array.mesh, rank).starts, {})
    strides = [math.prod(array.shape[dim + 1 :]) * shard.itemsize for dim in range(array.ndim)]
    start += sum(map(math.prod, zip(starts, strides)))
    for index in np.ndindex(shard.shape[: _last_split(shard.shape, array.shape)]):
        _write_all(file, shard[*index, ...], start + sum(map(math.prod, zip(index, strides))))


def _header(array: ShardedArray) -> bytes:
    text, descr = io.BytesIO(), np.lib.format.dtype_to_descr(array.dtype)
    fields = {"descr": descr, "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(text, fields)
    return text.getvalue()


def _is_first(mesh: Mesh) -> bool:
    return mesh._world is None or mesh._world.rank == 0


def _write_local_shards(path: str, array: ShardedArray) -> None:
    header = _header(array)
    with open(path, "r+b", buffering=0) as file:
        if _is_first(array.mesh):
            _write_all(file.fileno(), np.frombuffer(header, np.uint8), 0)
        for shard, rank in zip(array.shards, local_ranks(array.mesh)):
            _write_shard(file.fileno(), len(header), array, shard, rank)
        os.fsync(file.fileno())


def _blocks(array: ShardedArray) -> Iterator[Index | None]:
    """Ranges of rows, large enough for gathering each to be worth its cost."""
    if not array.ndim:
        yield None
    elif array.size:
        rows, others = array.shape[0], [slice(0, size) for size in array.shape[1:]]
        step = -(-rows // min(-(-array.size * array.dtype.itemsize // BLOCK_BYTES), 16))
        yield from ((slice(at, min(at + step, rows)), *others) for at in range(0, rows, step))


def _stream(path: Path, array: ShardedArray, step: Callable[[Callable[[], Any]], Any]) -> None:
    """In order and from one process, as a pipe needs it."""
    with ExitStack() as stack:
        files: list[Any] = []

        def write(data: bytes | Array) -> None:
            if _is_first(array.mesh):
                if not files:
                    files.append(stack.enter_context(open(path, "wb")))
                files[0].write(data if isinstance(data, bytes) else data.ravel().view(np.uint8))
                files[0].flush()

        step(partial(write, _header(array)))
        for block in _blocks(array):
            step(partial(write, array._part(block)))


def save(path: Path, array: ShardedArray) -> None:
    """Write the whole array to exactly this path. The previous file stays until all is written.

    Under MPI all ranks call it together, and must see the same file system.
    """
    if not isinstance(array, ShardedArray):
        raise TypeError(f"save takes a ShardedArray, not {type(array).__name__}; see np.save")
    # Another thread's call may give the array new shards meanwhile.
    array = _in_long_runs(ShardedArray(array.shards, array.shape, array.mesh, array._placement))
    step = partial(_on_all, array.mesh, f"saving {array!r} to {os.fspath(path)}")
    is_first, partial_path = _is_first(array.mesh), None
    try:
        partial_path = step(lambda: begin_replacement(path) if is_first else None)[0]
        if partial_path is None:
            return _stream(path, array, step)
        step(partial(_write_local_shards, partial_path, array))
        step(partial(finish_replacement, partial_path, path) if is_first else lambda: None)
    finally:
        abandon_replacement(partial_path)


def load(path: Path, mesh: Mesh, placement: str, *, dtype: DTypeLike | None = None) -> ShardedArray:
    """A `.npy` file in this placement, converted to `dtype` if that is given.

    Each rank reads only its own shard. Under MPI all ranks call it together. The format has no
    bfloat16, so a file of those needs the `dtype`.
    """
    if not isinstance(mesh, Mesh):
        raise TypeError(f"expected a Mesh, not {mesh!r}")
    name, readers, loaded = os.fsdecode(path), list[NpyReader](), list[ShardedArray]()
    step = partial(_on_all, mesh, f"loading {name} as '{placement}'")
    with ExitStack() as stack:

        def begin() -> tuple[tuple[int, ...], bool]:
            """Also says whether the path still leads to the file of the attempt before."""
            readers.append(NpyReader(stack.enter_context(open(path, "rb")), name, dtype))
            return readers[-1].shape, len(readers) > 1 and readers[-2].is_as(readers[-1])

        def read() -> None:
            reader = readers[-1]
            loaded.append(distribute(reader.read, mesh, placement, shape=reader.shape, dtype=dtype))
            reader.check_unchanged()

        # Hosts may each have a copy, so their files cannot be compared. But they belong together if
        # none was replaced between two openings, and all ranks met between those.
        for _ in range(MOST_OPENINGS):
            shapes, are_settled = zip(*step(begin))
            if mesh._world is None or all(are_settled):
                break
        else:
            raise ValueError(f"{name} is replaced faster than the ranks can open it together")
        if len(set(shapes)) > 1:
            raise ValueError(f"the ranks find different arrays in {name}: {shapes}")
        step(read)
    return loaded[0]
