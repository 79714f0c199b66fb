"""All that a new op on tensors needs, in one public module. `docs/writing-passes.md` has one."""

from .dialects.interfaces import (
    Bufferizable,
    Buffers,
    Decomposable,
    Differentiable,
    Evaluable,
    Fallible,
    Partitionable,
    Shards,
    SplitsComplex,
    TensorBuilder,
)
from .dialects.kernel.views import View, copy_into
from .dialects.support import factors
from .dialects.support.extents import loop_indices
from .dialects.support.mesh import Box
from .dialects.support.shaped import shaped
from .dialects.support.syntax import INPUTS, RESULT, ExtentAttr, NumberAttr, NumbersAttr, WordAttr
from .dialects.trace.base import DataMovementOp, PrimitiveOp, TraceOp, map_over_factors

__all__ = [
    "INPUTS",
    "RESULT",
    "Box",
    "Bufferizable",
    "Buffers",
    "DataMovementOp",
    "Decomposable",
    "Differentiable",
    "Evaluable",
    "ExtentAttr",
    "Fallible",
    "NumberAttr",
    "NumbersAttr",
    "Partitionable",
    "PrimitiveOp",
    "Shards",
    "SplitsComplex",
    "TensorBuilder",
    "TraceOp",
    "View",
    "WordAttr",
    "copy_into",
    "factors",
    "loop_indices",
    "map_over_factors",
    "shaped",
]
