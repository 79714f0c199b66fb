"""Calls a compiled entry point on arrays, with ranks that all lie in this process."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..dialects.support.abi import TensorSpec
from ..dialects.support.dtypes import DType
from ..dialects.support.extents import evaluate_all
from ..dialects.support.mesh import Mesh
from ..targets.shards import Array, Gather, among, assemble, held_by, split
from .callbacks import Callbacks
from .cpython.headers import ALIGNED, CONTIGUOUS
from .cpython.objects import Tables, dense, new_result
from .entry_point import Artifact, BufferSizes, EntryPoint, Inputs, Shape, size_in_bytes
from .memory_limit import check_memory_limit
from .sharded import ShardedArray
from .thread_pool import share_threads, thread_pool_for

_DENSE = CONTIGUOUS | ALIGNED


def _shards(value: Array | ShardedArray, spec: TensorSpec) -> Sequence[Array]:
    mesh = spec.mesh
    if isinstance(value, ShardedArray):
        if value._lies_as(spec.placement, mesh, None):
            return value.shards
        value = np.asarray(value)
    # Inputs are only read, so a rank may use its part of the caller's array where it lies.
    if mesh.size == 1 or spec.placement.axes_of(None) == tuple(range(len(mesh.shape))):
        return [dense(value)] * mesh.size
    return [dense(shard) for shard in split(value, spec.placement, mesh)]


def _poisoned_result(shape: Shape, dtype: DType, size: int) -> Array:
    """Fresh memory may hold the right values of an earlier run. These bits are NaN, or -1."""
    array = new_result(shape, dtype, size)
    array.reshape(-1).view(np.uint8).fill(1 if dtype.kind == "b" else 0xFF)
    return array


class Scalar(int):
    """The position of an argument that is sure to be a scalar of its input's dtype.

    That is one of NumPy's, or a Python float. Native code reads it where it lies.
    """


class Executable(EntryPoint):
    """Its ranks are threads. An in-place result is its input, or a dense copy of that."""

    @cached_property
    def _layouts(self) -> tuple[Tables, list[int]]:
        """Those of the inputs whose shapes have no symbols, and 0 for the others."""
        tables = Tables()
        return tables, [
            tables.layout(spec.dtype, evaluate_all(spec.shape, {}), None, _DENSE, _DENSE)
            if all(type(extent) is int for extent in spec.shape)
            else 0
            for spec in self.signature.inputs
        ]

    def _fitting_sizes(self, symbols: Mapping[str, int]) -> BufferSizes:
        sizes = self.sizes(tuple(symbols.items()))
        check_memory_limit(sizes.all_bytes, "the results and intermediate arrays")
        return sizes

    def bind(self, symbols: Mapping[str, int]) -> Callable[[Inputs], list[list[Array]]]:
        if self.signature.mesh.size > 1:
            return partial(self._run_on_threads, self._fitting_sizes(symbols))
        call = self.bind_alone(symbols, range(len(self.signature.inputs)))
        return lambda inputs: [[result] for result in call(self._overwritable(inputs))]

    def bind_alone(
        self, symbols: Mapping[str, int], sources: Sequence[int | Array]
    ) -> Callable[[Inputs], list[Array]]:
        """For one rank, a built-in function from a list of arguments to the results.

        Each input's source is a position in that list, or else a dense array of the right type.
        """
        share_threads()
        sizes, tables, buffers = self._fitting_sizes(symbols), Tables(), list[int]()
        tables.pointer(fixed := self._layouts)
        inputs = zip(sources, self.signature.inputs, sizes.inputs, fixed[1], strict=True)
        for source, spec, shape, layout in inputs:
            found = (source, 0) if isinstance(source, int) else (-1, tables.pointer(source))
            layout = layout or tables.layout(spec.dtype, shape, None, _DENSE, _DENSE)
            buffers += (0 if type(source) is Scalar else layout, *found, 0)
        for number, (spec, (shape,)) in enumerate(zip(self.signature.outputs, sizes.shards)):
            home: Any = sources[self._reused[number]] if number in self._reused else -1
            buffers += (tables.layout(spec.dtype, shape), home, 0, size_in_bytes(shape, spec))
        counts = len(sources), len(sources) + len(sizes.shards)
        mend = partial(self._run_on_copies, symbols, sources)
        entry = self.library.entry, sizes.arenas[0], tables.words(sizes.symbols)
        callbacks = tables.pointer(mend), tables.pointer(self.fail)
        return tables.function("mw_call", (*entry, *counts, tables.words(buffers), *callbacks))

    def _columns(self, sizes: BufferSizes, inputs: Inputs) -> list[Sequence[Array]]:
        self.check_inputs(sizes, inputs)
        pairs = zip(inputs, self.signature.inputs)
        return [among(_shards(x, spec), spec.mesh, self.signature.mesh) for x, spec in pairs]

    def _run_on_copies(
        self, symbols: Mapping[str, int], sources: Sequence[int | Array], arguments: Inputs
    ) -> list[Array]:
        inputs = [arguments[source] if isinstance(source, int) else source for source in sources]
        inputs = [np.asarray(x) if type(at) is Scalar else x for x, at in zip(inputs, sources)]
        columns = self._columns(self.sizes(tuple(symbols.items())), inputs)
        return self.bind_alone(symbols, range(len(inputs)))([dense(x) for (x,) in columns])

    def _run_on_threads(
        self, sizes: BufferSizes, inputs: Inputs, make: Callable[..., Array] = new_result
    ) -> list[list[Array]]:
        columns, ranks = self._columns(sizes, self._overwritable(inputs)), self.signature.mesh.size
        results = [
            columns[self._reused[number]]
            if number in self._reused
            else [make(shape, spec.dtype, size_in_bytes(shape, spec)) for shape in shapes]
            for number, (shapes, spec) in enumerate(zip(sizes.shards, self.signature.outputs))
        ]
        buffers = list(zip(*columns, *results)) or [()] * ranks
        status, detail = thread_pool_for(ranks).run(
            self.library.entry, buffers, sizes.symbols, sizes.arenas
        )
        if status:
            self.fail(status, detail)
        mesh, specs = self.signature.mesh, self.signature.outputs
        return [list(held_by(shards, spec.mesh, mesh)) for shards, spec in zip(results, specs)]

    def run_gathered(
        self, inputs: Sequence[Array], symbols: Mapping[str, int], gather: Gather = assemble
    ) -> list[Array]:
        """An element that the program never writes comes out as NaN, or -1."""
        inputs = [x.copy() if n in self._reused.values() else x for n, x in enumerate(inputs)]
        results = self._run_on_threads(self._fitting_sizes(symbols), inputs, _poisoned_result)
        return [
            gather(shards, evaluate_all(spec.shape, symbols), spec.placement, spec.mesh)
            for shards, spec in zip(results, self.signature.outputs)
        ]


def executable_on(mesh: Mesh | None, artifact: Artifact, callbacks: Callbacks | None) -> EntryPoint:
    if mesh is None or mesh._world is None:
        return Executable(artifact, callbacks)
    from .mpi.executable import RankExecutable

    return RankExecutable(artifact, callbacks, mesh._world)
