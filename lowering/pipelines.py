"""Named pipelines. Each takes a module at any higher level and lowers it the rest of the way."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from .levels import LEVELS, has_loop_functions
from .loop.pipeline import LowerLoops
from .registry import NamedPipeline, configured_passes

STEPS = {
    "trace": (),
    "dist": (
        "trace-inline",
        "trace-legalize-scalars",
        "trace-simplify-loops",
        "trace-differentiate",
        "trace-legalize-dtypes",
        "trace-decompose",
        "trace-canonicalize",
        "trace-simplify-loops",
        "trace-recompute-shifted",
        "dist-propagate",
    ),
    "coll": (
        "dist-align",
        "dist-partition",
        "trace-legalize-dtypes",
        "trace-canonicalize",
        "trace-simplify-loops",
        "coll-simplify",
        "coll-merge",
    ),
    "kernel": ("trace-import-cores", "cpu-unroll-loops", "convert-coll-to-kernel", "kernel-fuse"),
    "chunk": ("kernel-check-bounds", "convert-coll-to-chunk"),
    "llvm": (
        "chunk-flatten",
        "kernel-arrange-inputs",
        "kernel-split-reductions",
        "kernel-tile",
        "kernel-assign-buffers",
        "kernel-peel-edges",
        "kernel-generate-matmul",
        "kernel-to-blas",
        "kernel-ordered-to-loops",
        "kernel-apply-to-loops",
        "kernel-vectorize",
        "kernel-expand-math",
        "convert-chunk-to-llvm",
        "convert-kernel-to-llvm",
    ),
}
"""The passes that lead to each level from the one before it."""

OPTIMISATIONS = (
    "trace-simplify-loops",
    "trace-recompute-shifted",
    "dist-align",
    "coll-simplify",
    "coll-merge",
    "trace-import-cores",
    "cpu-unroll-loops",
    "kernel-fuse",
    "kernel-arrange-inputs",
    "kernel-split-reductions",
    "kernel-tile",
    "kernel-assign-buffers",
    "kernel-peel-edges",
    "kernel-generate-matmul",
)
"""The passes without which a module still compiles."""


def steps(level: str, fastmath: bool = False, **cpu: int | None) -> tuple[ModulePass, ...]:
    """`cpu` has `CpuPass`'s options."""
    return configured_passes(STEPS[level], {"fastmath": fastmath, **cpu})


class Pipeline(NamedPipeline):
    def passes(self) -> tuple[ModulePass, ...]:
        levels = LEVELS[: LEVELS.index(self.name.removeprefix("lower-to-")) + 1]
        return configured_passes(
            [name for level in levels for name in STEPS[level]], self.options()
        )


class LowerToDist(Pipeline):
    """Primitives only, each value with a placement."""

    name = "lower-to-dist"


class LowerToColl(Pipeline):
    """One per-rank program with collectives."""

    name = "lower-to-coll"


class LowerToKernel(Pipeline):
    """Fused kernels on buffers, between the collectives."""

    name = "lower-to-kernel"


class LowerToChunk(Pipeline):
    """Kernels and chunk programs: what `-t plan` reads."""

    name = "lower-to-chunk"


class LowerToLLVM(Pipeline):
    """The `llvm` dialect: what `-t llvm-ir` reads."""

    name = "lower-to-llvm"

    def passes_for(self, module: ModuleOp) -> tuple[ModulePass, ...]:
        return (
            LowerLoops(**self.options()).passes() if has_loop_functions(module) else self.passes()
        )


def essential_passes() -> list[ModulePass]:
    """Those that lead to the `llvm` level, without the ones that only optimise."""
    return [step for step in LowerToLLVM().passes() if step.name not in OPTIMISATIONS]
