"""A compiled entry point, and how it is called on arrays."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from ..dialects.abi import EXCEPTIONS, Signature, TensorSpec
from ..dialects.errors import fault
from ..dialects.extents import evaluate, evaluate_all, substitute
from ..dialects.mesh import Mesh, coordinate_values, shard_box
from ..targets.shards import Array, assemble, split
from .crew import crew_for
from .native import Library
from .results import new_result
from .sharded import ShardedArray


class Artifact(NamedTuple):
    """Plain data, so that it can be stored and run without xDSL."""

    signature: Signature
    code: bytes


class _Sizes(NamedTuple):
    symbols: list[int]
    arenas: list[int]
    inputs: list[tuple[int, ...]]
    shards: list[list[tuple[int, ...]]]
    """For each output, its shape on each rank."""


def _sizes(signature: Signature, bindings: tuple[tuple[str, int], ...]) -> _Sizes:
    values, mesh = dict(bindings), signature.mesh
    arena = substitute(signature.arena_bytes, values)
    outputs = [evaluate_all(spec.shape, values) for spec in signature.outputs]
    return _Sizes(
        [values[name] for name in signature.symbols],
        [evaluate(substitute(arena, coordinate_values(r)), {}) for r in mesh.coordinates()],
        [evaluate_all(spec.shape, values) for spec in signature.inputs],
        [
            [
                evaluate_all(shard_box(shape, spec.placement, mesh, r).shape, {})
                for r in mesh.coordinates()
            ]
            for shape, spec in zip(outputs, signature.outputs)
        ],
    )


def _dense(array: Array) -> Array:
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def _shards(value: Array | ShardedArray, spec: TensorSpec, mesh: Mesh) -> Sequence[Array]:
    if isinstance(value, ShardedArray):
        if value.mesh.shape == mesh.shape and value._placement == spec.placement:
            return value.shards
        value = np.asarray(value)
    # Inputs are only read, so a rank may use its part of the caller's array where it lies.
    if mesh.size == 1 or spec.placement.axes_of(None) == tuple(range(len(mesh.shape))):
        return [_dense(value)] * mesh.size
    return [_dense(shard) for shard in split(value, spec.placement, mesh)]


class Executable:
    def __init__(self, artifact: Artifact) -> None:
        signature = self.signature = artifact.signature
        self._library = Library(artifact.code, signature.name)
        self._reused = dict(signature.in_place)
        self._sizes = lru_cache(maxsize=16)(lambda bindings: _sizes(signature, bindings))

    def bind(
        self, symbols: Mapping[str, int]
    ) -> Callable[[Sequence[Array | ShardedArray]], list[list[Array]]]:
        """A function from the inputs to the shards of each result.

        An in-place result is its input, or a dense copy of that.
        """
        return partial(self._run, self._sizes(tuple(symbols.items())))

    def _run(self, sizes: _Sizes, inputs: Sequence[Array | ShardedArray]) -> list[list[Array]]:
        signature, mesh, reused = self.signature, self.signature.mesh, self._reused
        columns: list[Sequence[Array]] = []
        for value, spec, shape in zip(inputs, signature.inputs, sizes.inputs, strict=True):
            if value.shape != shape or value.dtype != spec.dtype:
                raise ValueError(
                    f"input {len(columns)} is {value.dtype} of shape {value.shape}, "
                    f"not {spec.dtype} of shape {shape}"
                )
            columns.append(_shards(value, spec, mesh))
        results = [
            [*columns[reused[k]]] if k in reused else [new_result(s, spec.dtype) for s in shapes]
            for k, (shapes, spec) in enumerate(zip(sizes.shards, signature.outputs))
        ]
        buffers = list(zip(*columns, *results)) or [()] * mesh.size
        status = crew_for(mesh.size).run(self._library.entry, buffers, sizes.symbols, sizes.arenas)
        if 0 < status <= len(signature.failures):
            exception, message, location = signature.failures[status - 1]
            raise fault(EXCEPTIONS[exception], message, location)
        if status:
            raise ValueError(f"@{signature.name} failed with status {status}")
        return results

    def run_gathered(self, inputs: Sequence[Array], symbols: Mapping[str, int]) -> list[Array]:
        """Whole results. The inputs stay as they are."""
        inputs = [x.copy() if n in self._reused.values() else x for n, x in enumerate(inputs)]
        return [
            assemble(shards, evaluate_all(spec.shape, symbols), spec.placement, self.signature.mesh)
            for shards, spec in zip(self.bind(symbols)(inputs), self.signature.outputs)
        ]
