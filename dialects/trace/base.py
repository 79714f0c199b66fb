"""What the ops of the `trace` dialect share. The ops are in a module for each family."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import result_def, traits_def
from xdsl.traits import Pure

from ..interfaces import (
    Bufferizable,
    Buffers,
    Differentiable,
    Evaluable,
    FactoredOp,
    PartialOperands,
    SplitsComplex,
    TensorBuilder,
)
from ..kernel.builder import Body, BodyBuilder
from ..kernel.ops import Access, scalar_reduction
from ..kernel.views import View, add_map, loops_for
from ..support.dtypes import DType, check_reduction, is_half, kind_of, part_dtype
from ..support.extents import Extent, Shape, loop_indices
from ..support.factors import FactorMap, Factors
from ..support.layouts import Layout
from ..support.mesh import Mesh, Placement
from ..support.requirements import check_requirements
from ..support.shaped import BufferType, Shaped, dtype_of, shape_of, shaped, tensor_type
from ..support.syntax import format_list
from .complex_formulas import Parts
from .terms import Term


class TraceOp(FactoredOp, ABC):
    """An op on tensors with one result, whose shape its factors check."""

    ARITY: ClassVar[int | None] = 1
    """The number of operands, or None for one or more."""

    result = result_def()

    @property
    def shapes(self) -> list[Shape]:
        return [shape_of(operand) for operand in self.operands]

    @property
    def ndim(self) -> int:
        return len(shape_of(self.operands[0]))

    @abstractmethod
    def factor_map(self) -> FactorMap:
        """Raises ValueError if the op's properties do not fit its operands."""

    def factor_maps(self) -> list[FactorMap]:
        return [self.factor_map()]

    def infer_dtype(self) -> DType | None:
        """The result's dtype, or None if the op may state any."""
        dtypes = list(dict.fromkeys(map(dtype_of, self.operands)))
        if len(dtypes) > 1:
            raise ValueError(f"operands have dtypes {dtypes[0]} and {dtypes[1]}; use trace.cast")
        return dtypes[0]

    def validate(self) -> None:
        if self.ARITY is not None:
            self.expect_inputs(self.ARITY)
        elif not self.operands:
            raise ValueError("expected one or more operands, found 0")
        check_tensors(self)
        factor_map = self.factor_map()
        factor_map.sizes(self.shapes)
        factor_map.sizes(self.shapes, shape_of(self.result))
        expected, found = self.infer_dtype(), dtype_of(self.result)
        if expected is not None and expected != found:
            raise ValueError(f"the result has dtype {expected}, not {found}")
        check_requirements(self.requirements())

    def promoted(self, old: Sequence[Shaped], new: Sequence[Shaped]) -> list[DType]:
        """For operands that change from `old` to `new`: the dtypes to cast them to."""
        return [common_dtype(old, new)] * len(new)

    def resized(self, old: Sequence[Shape], new: Sequence[Shape]) -> Shape | None:
        """For operands whose shapes change: the result's shape, or None if the factors give it."""
        return None

    def fold(self) -> SSAValue | None:
        """An operand that, if it has the result's type, is the result bit for bit."""
        return None

    def computes(self) -> bool:
        """Whether the op does arithmetic on its operands, and does not just move or cast them."""
        return bool(self.operands)

    def needs_widening(self) -> bool:
        """Whether it has float16 or bfloat16 operands, and must compute on them in float32."""
        return any(is_half(dtype_of(x)) for x in self.operands) and self.computes()

    def has_legal_dtypes(self) -> bool:
        """Whether kernels can take its dtypes, as they can after `trace-legalize-dtypes`."""
        return not has_complex(self) and not self.needs_widening()


class PrimitiveOp(TraceOp, Evaluable, Differentiable, Bufferizable, ABC):
    """An op with every rule: it can be interpreted, sharded, differentiated and compiled."""


class PartsAlike(SplitsComplex, ABC):
    """An op that is linear over the reals, so it runs on the real and imaginary parts in turn."""

    def split_complex(self, build: TensorBuilder, operands: Sequence[Any]) -> Any:
        return on_each_part(build, self, operands)


class DataMovementOp(TraceOp, PartsAlike, ABC):
    """An op whose result's elements are copies of its operands', chosen by position alone.

    So it works on any dtype, and a pending reduction over ranks can wait until after it.
    """

    traits = traits_def(Pure())

    def computes(self) -> bool:
        return False

    def partial_operands(self, reduction: str, fastmath: bool) -> list[PartialOperands]:
        return all_partial(self)


def all_partial(op: Operation, commutes: bool = True) -> list[PartialOperands]:
    return [(True,) * len(op.operands)] if commutes else []


def with_operands(
    build: TensorBuilder, op: Operation, operands: Sequence[Term], dtype: DType
) -> Term:
    """The same op on operands of another dtype. `dtype` is the new result's."""
    type_ = tensor_type(shape_of(op.results[0]), dtype)
    result = build.value(type(op), [x.value for x in operands], type_, **op.properties)
    assert isinstance(result.owner, Operation)
    result.owner.attributes.update(op.attributes)
    return Term(build, result)


def on_each_part(build: TensorBuilder, op: Operation, operands: Sequence[Any]) -> Parts:
    dtype = part_dtype(dtype_of(op.results[0]))
    sides = ([x[part] if isinstance(x, Parts) else x for x in operands] for part in (0, 1))
    return Parts(*(with_operands(build, op, side, dtype) for side in sides))


def common_dtype(old: Sequence[Shaped], new: Sequence[Shaped]) -> DType:
    """As in NumPy. An operand without dimensions that has not changed is weak, as in Python."""
    weak = {"b": False, "i": 0, "u": 0, "f": 0.0, "c": 0j}
    kinds = [
        weak[kind_of(now.dtype)] if now == before and not now.shape else now.dtype
        for before, now in zip(old, new)
    ]
    strong = {kind for kind in kinds if isinstance(kind, np.dtype)}
    if len(strong) == 1 and len({kind_of(now.dtype) for now in new}) == 1:
        return strong.pop()  # NumPy would widen bfloat16.
    try:
        return np.result_type(*kinds)
    except TypeError:
        raise ValueError(f"{format_list(strong)} have no common dtype") from None


def cannot_resize(old: Shape, new: Shape) -> ValueError:
    return ValueError(
        f"its operand's shape has changed from {old} to {new}, and the trace does not say what "
        "should follow; let the mapper replace this op too"
    )


def check_unchanged(old: Shape, new: Shape, dims: Iterable[int] = ()) -> None:
    """For `resized`: the number of dimensions, and these extents."""
    if len(old) != len(new) or any(old[dim] != new[dim] for dim in dims):
        raise cannot_resize(old, new)


def has_complex(op: Operation) -> bool:
    return any(dtype_of(value).kind == "c" for value in (*op.operands, *op.results))


def check_tensors(op: Operation) -> None:
    if any(isinstance(value.type, BufferType) for value in (*op.operands, *op.results)):
        raise ValueError("expected tensors, found a buffer")


def check_same_shape(op: TraceOp) -> None:
    if op.results and shape_of(op.result) != op.shapes[0]:
        raise ValueError(f"the result has shape {op.shapes[0]}, not {shape_of(op.result)}")


def check_combines(reduction: str, dtype: DType) -> None:
    check_reduction(reduction)
    if dtype.kind == "c" and reduction != "sum":
        raise ValueError(f"the only reduction of {dtype} is sum")


def unsplit_layout(value: SSAValue, mesh: Mesh) -> Layout:
    return Layout.of(shape_of(value), Placement.replicated(mesh), mesh)


def index_of(factors: Factors, loops: Mapping[Any, Extent]) -> Shape:
    """A tensor's index in a nest of loops over factors. A factor without a loop has extent 1."""
    return tuple(0 if factor is None else loops.get(factor, 0) for factor in factors)


def aligned_views(op: TraceOp, buffers: Buffers) -> list[View]:
    """The operands, indexed by the result's dimensions."""
    factor_map = op.factor_map()
    loops = dict(zip(factor_map.result, loop_indices(len(factor_map.result))))
    pairs = zip(op.inputs, factor_map.operands)
    return [buffers.view(x).indexed(index_of(factors, loops)) for x, factors in pairs]


def view_in_memory(buffers: Buffers, value: SSAValue) -> View:
    """For a kernel that has no body in which a constant or an index could be computed."""
    view = buffers.view(value)
    return view if isinstance(view.source, SSAValue) else View.of(buffers.contiguous(value))


def map_over_factors(op: TraceOp, buffers: Buffers, element: Body) -> View:
    """One kernel with a loop for each factor, of an op with only parallel and reduction factors.

    `element` computes one term from an element of each operand, as `a * b` for a matrix product.
    """
    factor_map, (shape, dtype) = op.factor_map(), shaped(op.result)
    sizes, reduced = factor_map.sizes(op.shapes), factor_map.reduced
    extents, index = loops_for([*shape, *(sizes[factor] for factor in reduced)])
    batch = len(loops_for(shape)[0])
    loops = dict(zip((*factor_map.result, *reduced), index))
    pairs = zip(op.inputs, factor_map.operands)
    operands = [buffers.view(x).indexed(index_of(factors, loops)) for x, factors in pairs]

    def body(emit: BodyBuilder, elements: Sequence[SSAValue]) -> SSAValue:
        value = element(emit, elements)
        if factor_map.reduction is None:
            return value
        if extents[batch:]:
            return emit.reduce(factor_map.reduction, value, dtype)
        name = scalar_reduction(factor_map.reduction, dtype)
        return emit.combine(name, emit.identity(name, value.type), value)

    out = buffers.build.alloc(shape, dtype)
    target = Access(out, index[: len(shape)])
    add_map(buffers.build, extents[:batch], extents[batch:], operands, target, body)
    return View.of(out)
