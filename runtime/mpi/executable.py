"""A compiled entry point, run by this process as one rank."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from ...dialects.support.abi import TensorSpec
from ...dialects.support.extents import evaluate_all
from ...targets.shards import Array, Gather, assemble, shard_of
from ..callbacks import Callbacks
from ..cpython.objects import Tables, dense
from ..entry_point import Artifact, BufferSizes, EntryPoint, Inputs, size_in_bytes
from ..memory_limit import check_memory_limit
from ..meshes import Mesh, local_position, mesh_on
from ..sharded import ShardedArray
from . import links
from .world import Job, World


class RankExecutable(EntryPoint):
    """Only the buffers that other ranks touch lie in shared memory, where pages are small."""

    def __init__(self, artifact: Artifact, callbacks: Callbacks | None, world: World) -> None:
        super().__init__(artifact, callbacks, links.addresses())
        self.world, self._fingerprint = world, artifact.fingerprint[:12]
        self.position = local_position(self.signature.mesh, world)
        self._shared = set(self.signature.shared)
        self._has_links = b"mw_publish" in artifact.code

    def mesh_of(self, spec: TensorSpec) -> Mesh:
        return mesh_on(spec.mesh, self.world)

    def job(
        self,
        sizes: BufferSizes,
        description: str | None = None,
        quick: int = 0,
        tables: Tables | None = None,
    ) -> Job:
        tables, signature = tables or Tables(), self.signature
        tables.pointer(self.library)
        comms = tables.words([0] * len(signature.groups))
        entry = 0 if self.position is None else self.library.entry
        place = self.position or 0, tables.words(signature.mesh.devices)
        if description is None:
            inputs = zip(signature.inputs, sizes.inputs)
            kinds = [f"{spec.dtype}{list(shape)}" for spec, shape in inputs]
            values = f" with {sizes.symbols}" * bool(sizes.symbols)
            description = f"program {self._fingerprint} on {', '.join(kinds) or 'nothing'}{values}"
        fields = (entry, tables.words(sizes.symbols), *place, comms, quick)
        job = self.world.job(description, fields, tables)
        if not signature.groups:
            return job

        def run(*buffers: Array) -> int:
            handles = map(self.world.communicator, signature.groups)
            (ctypes.c_int64 * len(signature.groups)).from_address(comms)[:] = list(handles)
            return job.run(*buffers)

        return job._replace(run=run)

    def run_job(
        self, job: Job, sizes: BufferSizes, buffers: Sequence[Array], refused: bool = False
    ) -> None:
        def action() -> int:
            size = 0 if self.position is None else sizes.arenas[self.position]
            self.world.provide_arena(size, self._has_links)
            if (status := job.run(*buffers)) not in (0, links.DISAGREED):
                try:
                    self.fail(status, self.world.failure_detail)
                except Exception as error:
                    error.add_note(f"This is rank {self.world.rank}.")
                    raise
            return status

        self.world.run(job, action, refused)

    def bind(self, symbols: Mapping[str, int]) -> Callable[[Inputs], list[list[Array]]]:
        sizes = self.sizes(tuple(symbols.items()))
        shapes = [
            (0,) * len(by_rank[0]) if self.position is None else by_rank[self.position]
            for by_rank in sizes.shards
        ]
        specs, first = self.signature.outputs, len(self.signature.inputs)
        results = [
            (shape, spec.dtype, size_in_bytes(shape, spec), first + n in self._shared)
            for n, (shape, spec) in enumerate(zip(shapes, specs))
        ]
        arena = 0 if self.position is None else sizes.arenas[self.position]
        fresh = (size for n, (*_, size, _) in enumerate(results) if n not in self._reused)
        check_memory_limit(arena + sum(fresh), "this rank's results and intermediate arrays")
        return partial(self._call, self.job(sizes), sizes, results)

    def _local_shard(self, number: int, value: Array | ShardedArray) -> Array:
        spec, is_shared = self.signature.inputs[number], number in self._shared
        world = self.world
        if isinstance(value, ShardedArray) and value._lies_as(spec.placement, spec.mesh, world):
            if is_shared:  # It moves for good, so that the next call need not copy it.
                value._shards = (world.shared(value.shards[0]),)
                value.shards[0].flags.writeable = False
            return value.shards[0]
        whole, position = np.asarray(value), local_position(spec.mesh, world)
        if position is None:
            return np.zeros((0,) * whole.ndim, whole.dtype)
        shard = shard_of(whole, spec.placement, spec.mesh, position)
        return world.shared(shard) if is_shared else dense(shard)

    def _call(
        self, job: Job, sizes: BufferSizes, results: Sequence[tuple], inputs: Inputs
    ) -> list[list[Array]]:
        self.check_inputs(sizes, inputs)
        shards = [self._local_shard(n, value) for n, value in enumerate(self._overwritable(inputs))]
        outputs = [
            shards[self._reused[number]] if number in self._reused else self.world.empty(*result)
            for number, result in enumerate(results)
        ]
        self.run_job(job, sizes, [*shards, *outputs])
        return [[output] for output in outputs]

    def run_gathered(
        self, inputs: Sequence[Array], symbols: Mapping[str, int], gather: Gather = assemble
    ) -> list[Array]:
        """On every rank, none of which has all shards for `gather`.

        A plain input that is overwritten is distributed first, and so stays.
        """
        results: list[Array] = []
        for shards, spec in zip(self.bind(symbols)(inputs), self.signature.outputs):
            shape, mesh = evaluate_all(spec.shape, symbols), self.mesh_of(spec)
            results.append(np.asarray(ShardedArray(shards, shape, mesh, spec.placement)))
        return results
