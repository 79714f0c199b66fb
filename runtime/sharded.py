"""Arrays that stay on their ranks between calls."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from ..dialects.dtypes import DType, compiles
from ..dialects.mesh import Mesh, Placement
from ..targets.shards import Array, assemble, split


class ShardedArray(NDArrayOperatorsMixin):
    """An array on a mesh, made by `distribute` or by a function that has a mesh.

    `np.asarray` gathers it into a new array, and so do operators and indexing outside `jit`.
    Only a jitted function can write to it.
    """

    def __init__(
        self, shards: Sequence[Array], shape: tuple[int, ...], mesh: Mesh, placement: Placement
    ) -> None:
        for shard in shards:
            shard.flags.writeable = False
        self.shards = tuple(shards)
        """One read-only array per rank."""
        self.shape, self.mesh, self._placement = shape, mesh, placement

    @property
    def placement(self) -> str:
        return str(self._placement)

    @property
    def dtype(self) -> DType:
        return self.shards[0].dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("gathering a ShardedArray makes a copy")
        return np.asarray(assemble(self.shards, self.shape, self._placement, self.mesh), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(out, ShardedArray) for out in kwargs.get("out", ())):
            raise TypeError("a ShardedArray is immutable outside jit")
        # A traced operand takes this array on its ranks, so it gets to handle the call.
        handlers = {getattr(type(x), "__array_ufunc__", None) for x in inputs}
        if handlers - {None, np.ndarray.__array_ufunc__, ShardedArray.__array_ufunc__}:
            return NotImplemented
        gathered = (np.asarray(x) if isinstance(x, ShardedArray) else x for x in inputs)
        return getattr(ufunc, method)(*gathered, **kwargs)

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self.shape))

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __repr__(self) -> str:
        return f"ShardedArray({self.shape}, {self.dtype}, {self.mesh}, '{self.placement}')"


def distribute(array: ArrayLike, mesh: Mesh, placement: str) -> ShardedArray:
    """Copy an array onto the ranks of a mesh, so that calls need not cut it up again."""
    if not isinstance(mesh, Mesh):
        raise TypeError(f"expected a Mesh, not {mesh!r}")
    whole = np.asarray(array)
    dtype = whole.dtype.newbyteorder("=")
    if not compiles(dtype):
        raise TypeError(f"an array of {whole.dtype} cannot be distributed")
    parsed = Placement.parse(placement).check(mesh, whole.ndim)
    shards = [np.array(shard, dtype, order="C") for shard in split(whole, parsed, mesh)]
    return ShardedArray(shards, whole.shape, mesh, parsed)
