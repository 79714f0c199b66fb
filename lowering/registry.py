"""Every pass by its name. None is imported until it is asked for, which keeps commands quick."""

from importlib import import_module

from xdsl.passes import ModulePass

HOMES = {
    "trace-inline": "trace.inline.InlinePass",
    "trace-legalize-scalars": "trace.scalars.LegalizeScalarsPass",
    "trace-differentiate": "grad.differentiate.DifferentiatePass",
    "trace-vjp": "grad.vjp.VjpPass",
    "trace-legalize-dtypes": "trace.legalize.LegalizeDTypesPass",
    "trace-decompose": "trace.decompose.DecomposePass",
    "trace-canonicalize": "trace.canonicalize.CanonicalizePass",
    "trace-import-cores": "trace.import_cores.ImportCoresPass",
    "dist-propagate": "dist.propagate.PropagatePass",
    "dist-align": "dist.align.AlignPass",
    "dist-partition": "dist_to_coll.conversion.PartitionPass",
    "coll-simplify": "coll.simplify.SimplifyPass",
    "coll-merge": "coll.merge.MergePass",
    "convert-coll-to-kernel": "coll_to_kernel.conversion.ConvertToKernelPass",
    "convert-coll-to-chunk": "coll_to_chunk.conversion.ConvertToChunkPass",
    "kernel-fuse": "kernel.fuse.FusePass",
    "kernel-check-bounds": "cpu.bounds.CheckBoundsPass",
    "kernel-arrange-inputs": "cpu.arrange.ArrangePass",
    "kernel-split-reductions": "cpu.split.SplitReductionsPass",
    "kernel-tile": "cpu.tile.TilePass",
    "kernel-assign-buffers": "kernel.buffers.AssignBuffersPass",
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
    "lower-to-dist": "pipelines.LowerToDist",
    "lower-to-coll": "pipelines.LowerToColl",
    "lower-to-kernel": "pipelines.LowerToKernel",
    "lower-to-chunk": "pipelines.LowerToChunk",
    "lower-to-llvm": "pipelines.LowerToLLVM",
}


def pass_named(name: str) -> type[ModulePass]:
    module, _, kind = HOMES[name].rpartition(".")
    return getattr(import_module(f".{module}", __package__), kind)
