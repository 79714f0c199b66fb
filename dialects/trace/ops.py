"""The list of the `trace` dialect's ops: tensor SSA with NumPy's meaning.

The same ops work on whole tensors, on distributed tensors and on one rank's shards. Each is
defined, with all its rules, in the module of its family.
"""

from ..support.dtypes import OVERWRITE
from .base import TraceOp
from .concatenate import ConcatenateOp
from .creation import ConstantOp, IotaOp, splat_of
from .elementwise import AgainOp, CastOp, ComplexOp, ElementwiseOp, ImagOp, PartOp, RealOp, WhereOp
from .indexing import ScatterOp, TakeOp
from .matmul import BLAS, EXECUTOR, MatmulOp
from .reductions import ReduceOp
from .scan import ScanOp
from .shapes import BroadcastOp, ReshapeOp, TransposeOp
from .ufuncs import FUNCTION_OPS, FunctionOp
from .windows import SliceOp, StridedOp, UpdateOp, WindowOp

PRIMITIVE_OPS = (
    *(ConstantOp, IotaOp),
    *FUNCTION_OPS.values(),
    *(CastOp, AgainOp, RealOp, ImagOp, ComplexOp, WhereOp),
    *(BroadcastOp, ReshapeOp, TransposeOp, SliceOp, StridedOp, UpdateOp, ConcatenateOp),
    *(TakeOp, ScatterOp, ScanOp, ReduceOp, MatmulOp),
)

__all__ = [
    "BLAS",
    "EXECUTOR",
    "OVERWRITE",
    "ElementwiseOp",
    "FunctionOp",
    "PartOp",
    "TraceOp",
    "WindowOp",
    "splat_of",
]
