"""Named pipelines. Each takes a module at any higher level and lowers it the rest of the way."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass, PassPipeline

from .chunk.flatten import FlattenPass
from .chunk.fuse import FusePlanPass
from .chunk.legalize import LegalizePass
from .chunk.prove import ProvePass
from .chunk.prune import PrunePass
from .chunk.replicate import ReplicatePass
from .chunk.synchronize import SynchronizePass
from .coll.merge import MergePass
from .coll.simplify import SimplifyPass
from .coll.to_chunk import ConvertToChunkPass
from .coll.to_kernel import ConvertToKernelPass
from .dist.align import AlignPass
from .dist.partition import PartitionPass
from .dist.propagate import PropagatePass
from .grad.differentiate import DifferentiatePass
from .grad.vjp import VjpPass
from .kernel.apply import OutlineApplyPass
from .kernel.arrange import ArrangePass
from .kernel.blas import OutlineMatmulPass
from .kernel.buffers import AssignBuffersPass
from .kernel.cpu import CpuPass
from .kernel.expand_math import ExpandMathPass
from .kernel.fuse import FusePass
from .kernel.matmul import GenerateMatmulPass
from .kernel.ordered import OutlineOrderedPass
from .kernel.split import SplitReductionsPass
from .kernel.tile import TilePass
from .kernel.vectorize import VectorizePass
from .llvm.from_chunk import ConvertChunkPass
from .llvm.from_kernel import ConvertKernelPass
from .trace.canonicalize import CanonicalizePass
from .trace.decompose import DecomposePass
from .trace.import_cores import ImportCoresPass
from .trace.legalize import LegalizeDTypesPass

LEVELS = ("trace", "dist", "coll", "kernel", "chunk", "llvm")

OPTIMISATIONS = (
    SimplifyPass,
    MergePass,
    ImportCoresPass,
    FusePass,
    ArrangePass,
    SplitReductionsPass,
    TilePass,
    AssignBuffersPass,
    GenerateMatmulPass,
    AlignPass,
)
"""The passes without which a module still compiles."""


def steps(level: str, fastmath: bool = False, **cpu: int | None) -> tuple[ModulePass, ...]:
    """The passes that lead to a level from the one before it. `cpu` has `CpuPass`'s options."""
    return {
        "trace": (),
        "dist": (
            DifferentiatePass(),
            LegalizeDTypesPass(),
            DecomposePass(),
            CanonicalizePass(),
            PropagatePass(fastmath),
        ),
        "coll": (
            AlignPass(),
            PartitionPass(),
            LegalizeDTypesPass(),
            CanonicalizePass(),
            SimplifyPass(),
            MergePass(),
        ),
        "kernel": (ImportCoresPass(), ConvertToKernelPass(), FusePass()),
        "chunk": (ConvertToChunkPass(),),
        "llvm": (
            FlattenPass(),
            ArrangePass(**cpu),
            SplitReductionsPass(),
            TilePass(**cpu),
            AssignBuffersPass(),
            GenerateMatmulPass(**cpu),
            OutlineMatmulPass(),
            OutlineOrderedPass(**cpu),
            OutlineApplyPass(),
            VectorizePass(**cpu, fastmath=fastmath),
            ExpandMathPass(),
            ConvertChunkPass(),
            ConvertKernelPass(),
        ),
    }[level]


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


PASSES: tuple[type[ModulePass], ...] = (
    *dict.fromkeys(type(step) for step in LowerToLLVM().passes()),
    VjpPass,
    ProvePass,
    SynchronizePass,
    FusePlanPass,
    PrunePass,
    ReplicatePass,
    LegalizePass,
    LowerToDist,
    LowerToColl,
    LowerToKernel,
    LowerToChunk,
    LowerToLLVM,
)
