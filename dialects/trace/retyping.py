"""Builds an op again on operands of other shapes or dtypes, with the types that then follow."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Attribute, Operation, SSAValue

from ..coll import ops as coll
from ..dist import ops as dist
from ..support import factors
from ..support.extents import Extent, Shape
from ..support.shaped import DistTensorType, Shaped, dist_type, dtype_of, shaped, tensor_type
from ..support.syntax import format_list
from ..verify import verify_alone
from .base import TraceOp, cannot_resize
from .builder import TraceBuilder
from .gradients import MarkerOp, PullbackOp
from .vectorize import VectorizeOp

_KEEPS_TYPE = dist.PlacingOp | MarkerOp | coll.AllReduceOp | coll.BroadcastOp


def _of_trace_op(op: TraceOp, old: Sequence[Shape], operands: Sequence[SSAValue]) -> Shaped:
    draft = type(op).create(operands=operands, properties=op.properties)
    try:
        shape = shaped(op.result).shape if draft.shapes == old else op.resized(old, draft.shapes)
        shape = draft.factor_map().result_shape(draft.shapes) if shape is None else shape
        dtype = draft.infer_dtype()
        return Shaped(shape, dtype_of(op.result) if dtype is None else dtype)
    finally:
        draft.erase()


def _of_core(op: VectorizeOp, new: Sequence[Shaped]) -> list[Shaped]:
    signature, batches, dims = op.core_signature(), list[Shape](), dict[Any, Extent]()
    for (shape, _), names in zip(new, signature.inputs):
        batches.append(shape[: len(shape) - len(names)])
        dims |= zip(names, shape[len(batches[-1]) :])
    if op.reductions is not None or not batches:
        raise ValueError("a function that accumulates cannot take other shapes")
    batch = factors.elementwise(batches).result_shape(batches)
    return [
        Shaped((*batch, *map(dims.get, names, shape[len(shape) - len(names) :])), dtype)
        for (shape, dtype), names in zip(map(shaped, op.results), signature.outputs)
    ]


def _results(op: Operation, old: Sequence[Shaped], operands: Sequence[SSAValue]) -> list[Shaped]:
    new = list(map(shaped, operands))
    if new == list(old):
        return list(map(shaped, op.results))
    if isinstance(op, VectorizeOp) and [x.dtype for x in new] == [x.dtype for x in old]:
        return _of_core(op, new)
    if isinstance(op, PullbackOp):
        return new[-len(op.results) :]
    if "callee" in op.properties or len(op.results) != 1:
        raise ValueError(f"it takes {format_list(old)}, not {format_list(new)}")
    if isinstance(op, TraceOp):
        return [_of_trace_op(op, [x.shape for x in old], operands)]
    if [x.shape for x in old] == [x.shape for x in new]:
        return [Shaped(shaped(op.results[0]).shape, new[0].dtype)]
    if not isinstance(op, _KEEPS_TYPE):
        raise cannot_resize(old[0].shape, new[0].shape)
    return new[:1]


def retyped(
    build: TraceBuilder, op: Operation, old: Sequence[Shaped], operands: Sequence[SSAValue]
) -> Operation:
    """`old` are the operands that the op was made for. Raises ValueError."""
    if len(operands) != len(old):
        raise ValueError(f"expected {len(old)} operands, found {len(operands)}")
    dtypes = list(map(dtype_of, operands))
    if dtypes != [x.dtype for x in old] and isinstance(op, TraceOp):
        dtypes = op.promoted(old, list(map(shaped, operands)))
    elif isinstance(op, MarkerOp):
        dtypes = dtypes[:1] * len(dtypes)
    operands = list(map(build.cast, operands, dtypes))
    types = list(map(placed_as, _results(op, old, operands), op.result_types))
    made = type(op).create(
        operands=operands, result_types=types, properties=op.properties, attributes=op.attributes
    )
    build.insert(made)
    if isinstance(made, TraceOp | PullbackOp):
        verify_alone(made)
    return made


def placed_as(tensor: Shaped, like: Attribute) -> Attribute:
    if isinstance(like, DistTensorType):
        return dist_type(tensor, like.data.mesh, like.data.placement)
    return tensor_type(*tensor)
