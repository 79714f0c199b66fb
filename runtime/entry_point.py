"""A loaded entry point: what is the same whether its ranks are threads or MPI processes."""

import copy
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple, NoReturn

import numpy as np

from ..dialects.support.abi import (
    EXCEPTIONS,
    FROM_CORE,
    OUT_OF_MEMORY,
    UNRECORDED,
    Signature,
    TensorSpec,
)
from ..dialects.support.errors import CompileError, fault
from ..dialects.support.extents import evaluate, evaluate_all, substitute
from ..dialects.support.mesh import coordinate_values, coordinates_in, shard_box
from ..targets.shards import Array, Gather, assemble
from .callbacks import Callbacks
from .meshes import Mesh, mesh_on
from .native.library import Library
from .sharded import ShardedArray, distribute

Inputs = Sequence[Array | ShardedArray]
Shape = tuple[int, ...]


class Artifact(NamedTuple):
    """Plain data, so that it can be stored and run without xDSL."""

    signature: Signature
    code: bytes
    numba_imports: tuple[str, ...] = ()
    fingerprint: str = ""
    """For MPI ranks: equal where they have compiled the same program."""


class BufferSizes(NamedTuple):
    """What a signature's extents come to, for given values of its symbols."""

    symbols: list[int]
    arenas: list[int]
    inputs: list[Shape]
    shards: list[list[Shape]]
    """For each output, its shape on each rank."""
    all_bytes: int = 0
    """What a call allocates, on all ranks together."""


def _sizes(signature: Signature, bindings: tuple[tuple[str, int], ...]) -> BufferSizes:
    values, mesh = dict(bindings), signature.mesh
    arena = substitute(signature.arena_bytes, values)
    shape_of = cache(lambda shape: evaluate_all(shape, values))  # Many buffers have one shape.
    outputs = [shape_of(spec.shape) for spec in signature.outputs]
    sizes = BufferSizes(
        [values[name] for name in signature.symbols],
        [evaluate(substitute(arena, coordinate_values(r)), {}) for r in mesh.coordinates()],
        [shape_of(spec.shape) for spec in signature.inputs],
        [
            [
                (0,) * len(shape)
                if rank is None
                else shape
                if mesh.size == 1
                else evaluate_all(shard_box(shape, spec.placement, spec.mesh, rank).shape, {})
                for rank in coordinates_in(spec.mesh, mesh)
            ]
            for shape, spec in zip(outputs, signature.outputs)
        ],
    )
    fresh = (n for n in range(len(outputs)) if n not in dict(signature.in_place))
    results = sum(size_in_bytes(x, signature.outputs[n]) for n in fresh for x in sizes.shards[n])
    return sizes._replace(all_bytes=sum(sizes.arenas) + results)


def size_in_bytes(shape: Shape, spec: TensorSpec) -> int:
    return math.prod(shape) * spec.dtype.itemsize


class EntryPoint(ABC):
    """Machine code with its signature. The subclasses run it."""

    def __init__(
        self, artifact: Artifact, callbacks: Callbacks | None = None, links: Mapping[str, int] = {}
    ) -> None:
        """`links` take the place of the runtime's functions of those names."""
        # A dtype that was stored is only a copy of NumPy's own.
        inputs, outputs = (
            tuple(spec._replace(dtype=np.dtype(spec.dtype.type)) for spec in specs)
            for specs in (artifact.signature.inputs, artifact.signature.outputs)
        )
        signature = self.signature = artifact.signature._replace(inputs=inputs, outputs=outputs)
        self._callbacks = callbacks = callbacks or Callbacks()
        imports = (artifact.numba_imports, {**callbacks.addresses, **links})
        self.library = Library(artifact.code, signature.name, *imports)
        self._reused = dict(signature.in_place)
        self.sizes = lru_cache(maxsize=16)(lambda bindings: _sizes(signature, bindings))

    def mesh_of(self, spec: TensorSpec) -> Mesh:
        """As the user sees it."""
        return mesh_on(spec.mesh)

    def _overwritable(self, inputs: Inputs) -> Inputs:
        """Shards that another rank, input or array may read are copied before they are written."""
        if not self._reused:
            return inputs
        uses, private = Counter(map(id, inputs)), list(inputs)
        for number in self._reused.values():
            value, spec = private[number], self.signature.inputs[number]
            mesh = self.mesh_of(spec)
            if not isinstance(value, ShardedArray) and (mesh.size > 1 or mesh._world is not None):
                private[number] = value = distribute(value, mesh, str(spec.placement))
            if isinstance(value, ShardedArray) and (not value._is_private or uses[id(value)] > 1):
                private[number] = copy.copy(value)
        return private

    def check_inputs(self, sizes: BufferSizes, inputs: Inputs) -> None:
        wanted = zip(inputs, self.signature.inputs, sizes.inputs, strict=True)
        for number, (value, spec, shape) in enumerate(wanted):
            if value.shape != shape or value.dtype != spec.dtype:
                raise ValueError(
                    f"input {number} is {value.dtype} of shape {value.shape}, "
                    f"not {spec.dtype} of shape {shape}"
                )

    def fail(self, status: int, detail: int) -> NoReturn:
        if status == OUT_OF_MEMORY:
            raise MemoryError("there is no memory for the intermediate arrays")
        if not 0 < status <= len(self.signature.failures):
            raise ValueError(f"@{self.signature.name} failed with status {status}")
        exception, message, location = self.signature.failures[status - 1]
        if exception in EXCEPTIONS:
            raise fault(EXCEPTIONS[exception], message, location)
        if exception == FROM_CORE and (raised := self._callbacks.raised(detail)) is not None:
            raise raised from CompileError(message, location)
        if exception == FROM_CORE or detail == UNRECORDED:
            raise fault(ValueError, f"{message} with code {detail}", location)
        from .numba_support import raised_by_core

        raise raised_by_core(detail, message, location)

    @abstractmethod
    def bind(self, symbols: Mapping[str, int]) -> Callable[[Inputs], list[list[Array]]]:
        """A function from the inputs to this process's shards of each result."""

    @abstractmethod
    def run_gathered(
        self, inputs: Sequence[Array], symbols: Mapping[str, int], gather: Gather = assemble
    ) -> list[Array]:
        """Run it once, and give whole results. The inputs stay as they are."""
