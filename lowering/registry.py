"""Every pass by its name. None is imported until it is asked for, which keeps commands quick."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from importlib import import_module
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass, PassPipeline

from .cpu.machine import CpuPass

HOMES = {
    "trace-inline": "trace.inline.InlinePass",
    "trace-legalize-scalars": "trace.scalars.LegalizeScalarsPass",
    "trace-differentiate": "grad.differentiate.DifferentiatePass",
    "trace-vjp": "grad.vjp.VjpPass",
    "trace-legalize-dtypes": "trace.legalize.LegalizeDTypesPass",
    "trace-decompose": "trace.decompose.DecomposePass",
    "trace-canonicalize": "trace.canonicalize.CanonicalizePass",
    "trace-simplify-loops": "trace.simplify_loops.SimplifyLoopsPass",
    "trace-recompute-shifted": "trace.recompute_shifted.RecomputeShiftedPass",
    "trace-import-cores": "trace.import_cores.ImportCoresPass",
    "dist-propagate": "dist.propagate.PropagatePass",
    "dist-align": "dist.align.AlignPass",
    "dist-partition": "dist_to_coll.conversion.PartitionPass",
    "coll-simplify": "coll.simplify.SimplifyPass",
    "coll-merge": "coll.merge.MergePass",
    "convert-coll-to-kernel": "coll_to_kernel.conversion.ConvertToKernelPass",
    "convert-coll-to-chunk": "coll_to_chunk.conversion.ConvertToChunkPass",
    "cpu-unroll-loops": "cpu.unroll.UnrollLoopsPass",
    "kernel-fuse": "kernel.fuse.FusePass",
    "kernel-check-bounds": "cpu.bounds.CheckBoundsPass",
    "kernel-arrange-inputs": "cpu.arrange.ArrangePass",
    "kernel-split-reductions": "cpu.split.SplitReductionsPass",
    "kernel-tile": "cpu.tile.TilePass",
    "kernel-assign-buffers": "kernel.buffers.AssignBuffersPass",
    "kernel-peel-edges": "cpu.peel.PeelEdgesPass",
    "kernel-generate-matmul": "cpu.matmul.GenerateMatmulPass",
    "kernel-to-blas": "cpu.blas.OutlineMatmulPass",
    "kernel-ordered-to-loops": "cpu.ordered.OutlineOrderedPass",
    "kernel-apply-to-loops": "cpu.apply.OutlineApplyPass",
    "kernel-vectorize": "cpu.vectorize.VectorizePass",
    "kernel-expand-math": "cpu.expand_math.ExpandMathPass",
    "convert-kernel-to-llvm": "kernel_to_llvm.conversion.ConvertKernelPass",
    "chunk-prove": "chunk.prove.ProvePass",
    "chunk-synchronize": "chunk.synchronize.SynchronizePass",
    "chunk-fuse": "chunk.fuse.FusePlanPass",
    "chunk-prune": "chunk.prune.PrunePass",
    "chunk-replicate": "chunk.replicate.ReplicatePass",
    "chunk-legalize": "chunk.legalize.LegalizePass",
    "chunk-flatten": "chunk.flatten.FlattenPass",
    "convert-chunk-to-llvm": "chunk_to_llvm.conversion.ConvertChunkPass",
    "loop-simplify": "loop.simplify.SimplifyPass",
    "loop-forward-loads": "loop.loads.ForwardLoadsPass",
    "loop-hoist-loads": "loop.loads.HoistLoadsPass",
    "loop-hoist-checks": "loop.checks.HoistChecksPass",
    "loop-solve-recurrences": "loop.recurrences.SolveRecurrencesPass",
    "loop-solve-tags": "loop.tags.SolveTagsPass",
    "loop-unroll": "loop.unroll.UnrollPass",
    "loop-fuse": "loop.fuse.FusePass",
    "loop-interchange": "loop.interchange.InterchangePass",
    "loop-privatize": "loop.privatize.PrivatizePass",
    "loop-skew": "loop.skew.SkewPass",
    "loop-tile": "loop.tile.TilePass",
    "loop-promote": "loop.promote.PromotePass",
    "loop-mark-independent": "loop.independence.MarkIndependentPass",
    "loop-parallelize": "loop.threads.ParallelizePass",
    "loop-optimize": "loop.optimize.OptimizePass",
    "loop-vectorize": "loop.vectorize.choice.VectorizeLoopsPass",
    "loop-expand-math": "loop.expand_math.ExpandLoopMathPass",
    "loop-insert-polls": "loop.polls.InsertPollsPass",
    "convert-loop-to-llvm": "loop_to_llvm.conversion.ConvertLoopPass",
    "lower-to-dist": "pipelines.LowerToDist",
    "lower-to-coll": "pipelines.LowerToColl",
    "lower-to-kernel": "pipelines.LowerToKernel",
    "lower-to-chunk": "pipelines.LowerToChunk",
    "lower-to-llvm": "pipelines.LowerToLLVM",
    "lower-loops": "loop.pipeline.LowerLoops",
}


def pass_named(name: str) -> type[ModulePass]:
    module, _, kind = HOMES[name].rpartition(".")
    return getattr(import_module(f".{module}", __package__), kind)


def configured_passes(names: Iterable[str], options: Mapping[str, Any]) -> tuple[ModulePass, ...]:
    """Each pass gets those of the options that it has."""
    return tuple(
        kind(**{name: options[name] for name in options.keys() & {f.name for f in fields(kind)}})
        for kind in map(pass_named, names)
    )


@dataclass(frozen=True)
class NamedPipeline(CpuPass):
    fastmath: bool = False

    def options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @abstractmethod
    def passes(self) -> tuple[ModulePass, ...]: ...

    def passes_for(self, module: ModuleOp) -> tuple[ModulePass, ...]:
        return self.passes()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        PassPipeline(self.passes_for(op)).apply(ctx, op)
