"""Named pipelines. Each takes a module at any higher level and lowers it the rest of the way."""

from dataclasses import dataclass, fields

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass, PassPipeline

from .cpu.machine import CpuPass
from .levels import LEVELS
from .registry import pass_named

STEPS = {
    "trace": (),
    "dist": (
        "trace-inline",
        "trace-legalize-scalars",
        "trace-differentiate",
        "trace-legalize-dtypes",
        "trace-decompose",
        "trace-canonicalize",
        "dist-propagate",
    ),
    "coll": (
        "dist-align",
        "dist-partition",
        "trace-legalize-dtypes",
        "trace-canonicalize",
        "coll-simplify",
        "coll-merge",
    ),
    "kernel": ("trace-import-cores", "convert-coll-to-kernel", "kernel-fuse"),
    "chunk": ("kernel-check-bounds", "convert-coll-to-chunk"),
    "llvm": (
        "chunk-flatten",
        "kernel-arrange-inputs",
        "kernel-split-reductions",
        "kernel-tile",
        "kernel-assign-buffers",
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
    "dist-align",
    "coll-simplify",
    "coll-merge",
    "trace-import-cores",
    "kernel-fuse",
    "kernel-arrange-inputs",
    "kernel-split-reductions",
    "kernel-tile",
    "kernel-assign-buffers",
    "kernel-generate-matmul",
)
"""The passes without which a module still compiles."""


def steps(level: str, fastmath: bool = False, **cpu: int | None) -> tuple[ModulePass, ...]:
    """Each pass gets those of the options that it has. `cpu` has `CpuPass`'s."""
    options = {"fastmath": fastmath, **cpu}
    return tuple(
        kind(**{name: options[name] for name in options.keys() & {f.name for f in fields(kind)}})
        for kind in map(pass_named, STEPS[level])
    )


@dataclass(frozen=True)
class Pipeline(CpuPass):
    fastmath: bool = False

    def passes(self) -> tuple[ModulePass, ...]:
        levels = LEVELS[: LEVELS.index(self.name.removeprefix("lower-to-")) + 1]
        cpu = {"bits": self.bits, "registers": self.registers, "cores": self.cores}
        return tuple(step for level in levels for step in steps(level, self.fastmath, **cpu))

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        PassPipeline(self.passes()).apply(ctx, op)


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


def essential_passes() -> list[ModulePass]:
    """Those that lead to the `llvm` level, without the ones that only optimise."""
    return [step for step in LowerToLLVM().passes() if step.name not in OPTIMISATIONS]
