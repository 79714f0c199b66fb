"""A compiled entry point, and how it is called on arrays."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..dialects.support.abi import (
    EXCEPTIONS,
    FROM_CORE,
    OUT_OF_MEMORY,
    UNRECORDED,
    Signature,
    TensorSpec,
)
from ..dialects.support.dtypes import DType
from ..dialects.support.errors import CompileError, fault
from ..dialects.support.extents import evaluate, evaluate_all, substitute
from ..dialects.support.mesh import Mesh as Grid
from ..dialects.support.mesh import coordinate_values, coordinates_in, shard_box
from ..targets.shards import Array, Gather, among, assemble, held_by, split
from .callbacks import Callbacks
from .cpython.objects import ALIGNED, CONTIGUOUS, Tables, new_result
from .memory_limit import check_room
from .meshes import Mesh, mesh_on
from .native.library import Library
from .sharded import ShardedArray, distribute
from .thread_pool import crew_for, share_threads

Inputs = Sequence[Array | ShardedArray]
Shape = tuple[int, ...]


class Artifact(NamedTuple):
    """Plain data, so that it can be stored and run without xDSL."""

    signature: Signature
    code: bytes
    numba_imports: tuple[str, ...] = ()
    fingerprint: str = ""
    """For MPI ranks: equal where they have compiled the same program."""


class Sizes(NamedTuple):
    symbols: list[int]
    arenas: list[int]
    inputs: list[Shape]
    shards: list[list[Shape]]
    """For each output, its shape on each rank."""
    all_bytes: int = 0
    """What a call allocates, on all ranks together."""


def _sizes(signature: Signature, bindings: tuple[tuple[str, int], ...]) -> Sizes:
    values, mesh = dict(bindings), signature.mesh
    arena = substitute(signature.arena_bytes, values)
    outputs = [evaluate_all(spec.shape, values) for spec in signature.outputs]
    sizes = Sizes(
        [values[name] for name in signature.symbols],
        [evaluate(substitute(arena, coordinate_values(r)), {}) for r in mesh.coordinates()],
        [evaluate_all(spec.shape, values) for spec in signature.inputs],
        [
            [
                (0,) * len(shape)
                if rank is None
                else evaluate_all(shard_box(shape, spec.placement, spec.mesh, rank).shape, {})
                for rank in coordinates_in(spec.mesh, mesh)
            ]
            for shape, spec in zip(outputs, signature.outputs)
        ],
    )
    reused, results = dict(signature.in_place), enumerate(zip(sizes.shards, signature.outputs))
    fresh = (
        _bytes(own, spec) for n, (shapes, spec) in results if n not in reused for own in shapes
    )
    return sizes._replace(all_bytes=sum(sizes.arenas) + sum(fresh))


def dense(array: Array) -> Array:
    array = np.asarray(array)
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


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


def _bytes(shape: Shape, spec: TensorSpec) -> int:
    return math.prod(shape) * spec.dtype.itemsize


def _poisoned_result(shape: Shape, dtype: DType, size: int) -> Array:
    """Fresh memory may hold the right values of an earlier run. These bits are NaN, or -1."""
    array = new_result(shape, dtype, size)
    array.reshape(-1).view(np.uint8).fill(1 if dtype.kind == "b" else 0xFF)
    return array


class Executable:
    """An in-place result is its input, or a dense copy of that."""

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

    def _fitting_sizes(self, symbols: Mapping[str, int]) -> Sizes:
        """For ranks that all lie in this process."""
        sizes = self.sizes(tuple(symbols.items()))
        check_room(sizes.all_bytes, "the results and intermediate arrays")
        return sizes

    def bind(self, symbols: Mapping[str, int]) -> Callable[[Inputs], list[list[Array]]]:
        """A function from the inputs to the shards of each result."""
        if self.signature.mesh.size > 1:
            return partial(self._run_on_crew, self._fitting_sizes(symbols))
        call = self.bind_alone(symbols, range(len(self.signature.inputs)))
        return lambda inputs: [[result] for result in call(self._overwritable(inputs))]

    def _overwritable(self, inputs: Inputs) -> Inputs:
        """Shards that another rank, input or array may read are copied before they are written."""
        if not self._reused:
            return inputs
        uses, own = Counter(map(id, inputs)), list(inputs)
        for number in self._reused.values():
            value, spec = own[number], self.signature.inputs[number]
            mesh = self.mesh_of(spec)
            if not isinstance(value, ShardedArray) and (mesh.size > 1 or mesh._world is not None):
                own[number] = value = distribute(value, mesh, str(spec.placement))
            if isinstance(value, ShardedArray) and (not value._is_private or uses[id(value)] > 1):
                own[number] = copy.copy(value)
        return own

    def bind_alone(
        self, symbols: Mapping[str, int], sources: Sequence[int | Array]
    ) -> Callable[[Inputs], list[Array]]:
        """For one rank, a built-in function from a list of arguments to the results.

        Each input's source is a position in that list, or else a dense array of the right type.
        """
        share_threads()
        sizes, tables, buffers = self._fitting_sizes(symbols), Tables(), list[int]()
        flags = CONTIGUOUS | ALIGNED
        for source, spec, shape in zip(sources, self.signature.inputs, sizes.inputs, strict=True):
            found = (source, 0) if isinstance(source, int) else (-1, tables.pointer(source))
            buffers += (tables.layout(spec.dtype, shape, None, flags, flags), *found, 0)
        for number, (spec, (shape,)) in enumerate(zip(self.signature.outputs, sizes.shards)):
            home: Any = sources[self._reused[number]] if number in self._reused else -1
            buffers += (tables.layout(spec.dtype, shape), home, 0, _bytes(shape, spec))
        counts = len(sources), len(sources) + len(sizes.shards)
        mend = partial(self._run_on_copies, symbols, sources)
        return tables.function(
            "mw_call",
            (
                *(self.library.entry, sizes.arenas[0], tables.words(sizes.symbols)),
                *(*counts, tables.words(buffers), tables.pointer(mend), tables.pointer(self.fail)),
            ),
        )

    def check_inputs(self, sizes: Sizes, inputs: Inputs) -> None:
        wanted = zip(inputs, self.signature.inputs, sizes.inputs, strict=True)
        for number, (value, spec, shape) in enumerate(wanted):
            if value.shape != shape or value.dtype != spec.dtype:
                raise ValueError(
                    f"input {number} is {value.dtype} of shape {value.shape}, "
                    f"not {spec.dtype} of shape {shape}"
                )

    def _columns(self, sizes: Sizes, inputs: Inputs) -> list[Sequence[Array]]:
        self.check_inputs(sizes, inputs)
        pairs = zip(inputs, self.signature.inputs)
        return [among(_shards(x, spec), spec.mesh, self.signature.mesh) for x, spec in pairs]

    def _run_on_copies(
        self, symbols: Mapping[str, int], sources: Sequence[int | Array], arguments: Inputs
    ) -> list[Array]:
        inputs = [arguments[source] if isinstance(source, int) else source for source in sources]
        columns = self._columns(self.sizes(tuple(symbols.items())), inputs)
        return self.bind_alone(symbols, range(len(inputs)))([dense(x) for (x,) in columns])

    def _run_on_crew(
        self, sizes: Sizes, inputs: Inputs, make: Callable[..., Array] = new_result
    ) -> list[list[Array]]:
        columns, ranks = self._columns(sizes, self._overwritable(inputs)), self.signature.mesh.size
        results = [
            columns[self._reused[number]]
            if number in self._reused
            else [make(shape, spec.dtype, _bytes(shape, spec)) for shape in shapes]
            for number, (shapes, spec) in enumerate(zip(sizes.shards, self.signature.outputs))
        ]
        buffers = list(zip(*columns, *results)) or [()] * ranks
        status, detail = crew_for(ranks).run(
            self.library.entry, buffers, sizes.symbols, sizes.arenas
        )
        if status:
            self.fail(status, detail)
        mesh, specs = self.signature.mesh, self.signature.outputs
        return [list(held_by(shards, spec.mesh, mesh)) for shards, spec in zip(results, specs)]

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

    def run_gathered(
        self, inputs: Sequence[Array], symbols: Mapping[str, int], gather: Gather = assemble
    ) -> list[Array]:
        """Whole results. The inputs stay as they are, and what is never written is conspicuous."""
        inputs = [x.copy() if n in self._reused.values() else x for n, x in enumerate(inputs)]
        results = self._run_on_crew(self._fitting_sizes(symbols), inputs, _poisoned_result)
        return [
            gather(shards, evaluate_all(spec.shape, symbols), spec.placement, spec.mesh)
            for shards, spec in zip(results, self.signature.outputs)
        ]


def executable_on(mesh: Grid | None, artifact: Artifact, callbacks: Callbacks | None) -> Executable:
    if mesh is None or mesh._world is None:
        return Executable(artifact, callbacks)
    from .mpi.executable import RankExecutable

    return RankExecutable(artifact, callbacks, mesh._world)
