"""Every pass by its name. None is imported until it is asked for, which keeps commands quick."""

from importlib import import_module

from xdsl.passes import ModulePass

HOMES = {
    "trace-differentiate": "grad.differentiate.DifferentiatePass",
    "trace-vjp": "grad.vjp.VjpPass",
    "trace-legalize-dtypes": "trace.legalize.LegalizeDTypesPass",
    "trace-decompose": "trace.decompose.DecomposePass",
    "trace-canonicalize": "trace.canonicalize.CanonicalizePass",
    "trace-import-cores": "trace.import_cores.ImportCoresPass",
    "dist-propagate": "dist.propagate.PropagatePass",
    "dist-align": "dist.align.AlignPass",
    "dist-partition": "dist.partition.PartitionPass",
    "coll-simplify": "coll.simplify.SimplifyPass",
    "coll-merge": "coll.merge.MergePass",
    "convert-coll-to-kernel": "coll.to_kernel.ConvertToKernelPass",
    "convert-coll-to-chunk": "coll.to_chunk.ConvertToChunkPass",
    "kernel-fuse": "kernel.fuse.FusePass",
    "kernel-check-bounds": "kernel.bounds.CheckBoundsPass",
    "kernel-arrange-inputs": "kernel.arrange.ArrangePass",
    "kernel-split-reductions": "kernel.split.SplitReductionsPass",
    "kernel-tile": "kernel.tile.TilePass",
    "kernel-assign-buffers": "kernel.buffers.AssignBuffersPass",
    "kernel-generate-matmul": "kernel.matmul.GenerateMatmulPass",
    "kernel-to-blas": "kernel.blas.OutlineMatmulPass",
    "kernel-ordered-to-loops": "kernel.ordered.OutlineOrderedPass",
    "kernel-apply-to-loops": "kernel.apply.OutlineApplyPass",
    "kernel-vectorize": "kernel.vectorize.VectorizePass",
    "kernel-expand-math": "kernel.expand_math.ExpandMathPass",
    "convert-kernel-to-llvm": "llvm.from_kernel.ConvertKernelPass",
    "chunk-prove": "chunk.prove.ProvePass",
    "chunk-synchronize": "chunk.synchronize.SynchronizePass",
    "chunk-fuse": "chunk.fuse.FusePlanPass",
    "chunk-prune": "chunk.prune.PrunePass",
    "chunk-replicate": "chunk.replicate.ReplicatePass",
    "chunk-legalize": "chunk.legalize.LegalizePass",
    "chunk-flatten": "chunk.flatten.FlattenPass",
    "convert-chunk-to-llvm": "llvm.from_chunk.ConvertChunkPass",
    "lower-to-dist": "pipelines.LowerToDist",
    "lower-to-coll": "pipelines.LowerToColl",
    "lower-to-kernel": "pipelines.LowerToKernel",
    "lower-to-chunk": "pipelines.LowerToChunk",
    "lower-to-llvm": "pipelines.LowerToLLVM",
}


def pass_named(name: str) -> type[ModulePass]:
    module, _, kind = HOMES[name].rpartition(".")
    return getattr(import_module(f".{module}", __package__), kind)
