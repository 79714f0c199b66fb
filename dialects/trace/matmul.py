"""The `trace` op for matrix products and other contractions of two tensors."""

from collections.abc import Sequence
from typing import Any, ClassVar

from xdsl.dialects.builtin import StringAttr, UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, traits_def
from xdsl.traits import Pure

from ..interfaces import Buffers, Live, Mask, PartialOperands, SplitsComplex, TensorBuilder
from ..kernel import matmul as kernel
from ..kernel.ops import Access
from ..kernel.views import View, copied, reshape_view
from ..support import factors
from ..support.dtypes import is_inexact, part_dtype
from ..support.extents import Shape, flat_index, loop_indices, product
from ..support.factors import FactorMap
from ..support.shaped import dtype_of, shape_of
from ..support.syntax import INPUTS, RESULT
from .base import PrimitiveOp, index_of, map_over_factors, with_operands
from .complex_formulas import Parts
from .cotangents import any_along, mask_tensor
from .functions import FUNCTIONS
from .meanings import MEANINGS

EXECUTOR = "executor"
"""An attribute that names who runs the op."""
BLAS = "blas"


@irdl_op_definition
class MatmulOp(PrimitiveOp, SplitsComplex):
    """`left @ right`, or with subscripts any product of two operands that `np.einsum` writes."""

    name = "trace.matmul"
    ARITY: ClassVar[int | None] = 2
    subscripts = opt_prop_def(StringAttr)
    traits = traits_def(Pure())
    assembly_format = f"{INPUTS} (`as` $subscripts^)? {RESULT}"
    meaning = staticmethod(MEANINGS["matmul"])

    def spelled_out(self) -> str:
        if self.subscripts is None:
            return factors.matmul_subscripts(*self.shapes)
        return self.subscripts.data

    def letters(self) -> list[str]:
        """The subscripts of the left operand, the right operand and the result."""
        return self.spelled_out().replace("->", ",").split(",")

    def factor_map(self) -> FactorMap:
        return factors.matmul(self.spelled_out())

    def partial_operands(self, reduction: str, fastmath: bool) -> list[PartialOperands]:
        """Partial sums of floats that cancel may overflow if each is multiplied first."""
        is_safe = reduction == "sum" and (fastmath or not is_inexact(dtype_of(self.result)))
        return [(True, False), (False, True)] if is_safe else []

    def split_complex(self, build: TensorBuilder, operands: Sequence[Any]) -> Parts:
        (left, right), dtype = operands, part_dtype(dtype_of(self.result))
        rr, ri, ir, ii = (with_operands(build, self, (a, b), dtype) for a in left for b in right)
        return Parts(rr - ii, ri + ir)

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        return self.masked_vjp(build, cotangent, number, Live.WHERE_NONZERO)

    def masked_vjp(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> SSAValue:
        """Rows and columns that reach no live result take no part, and get a zero cotangent."""
        (left, right, result), dtype = self.letters(), dtype_of(g)
        other = build.cast(self.inputs[1 - number], dtype)

        def cleared(x: SSAValue, like: int) -> SSAValue:
            live = self.operand_mask(build, g, like, mask)
            return x if isinstance(live, Live) else build.where(live, x, build.full((), dtype, 0))

        extents = zip(result, shape_of(mask if isinstance(mask, SSAValue) else g))
        if any(n != 1 and letter not in (left, right)[number] for letter, n in extents):
            other = cleared(other, 1 - number)
        operands = (g, other) if number == 0 else (other, g)
        subscripts = f"{result},{right}->{left}" if number == 0 else f"{left},{result}->{right}"
        return cleared(build.infer(MatmulOp, *operands, subscripts=StringAttr(subscripts)), number)

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        if mask is Live.EVERYWHERE:
            return mask
        operand, result = self.letters()[number], self.letters()[2]
        summed = [dim for dim, letter in enumerate(result) if letter not in operand]
        live = any_along(build, mask_tensor(build, g, mask), summed)
        extents = dict(zip(result, shape_of(live)))
        order = sorted(range(len(result)), key=lambda dim: operand.find(result[dim]))
        shape = tuple(extents.get(letter, 1) for letter in operand)
        return build.reshape(build.transpose(live, order), shape)

    def bufferize(self, buffers: Buffers) -> View:
        dtype = dtype_of(self.result)
        if dtype.kind == "f" and (view := self._as_matrices(buffers)) is not None:
            return view
        multiply = FUNCTIONS["multiply"].scalar_body(dtype)
        return map_over_factors(self, buffers, lambda emit, elements: multiply(emit, *elements))

    def _as_matrices(self, buffers: Buffers) -> View | None:
        """A `kernel.matmul`, whose `m`, `n` and `k` may each merge several factors.

        None if the product is empty, or only dot or outer products.
        """
        factor_map, dtype, build = self.factor_map(), dtype_of(self.result), buffers.build
        sizes = {f: size for f, size in factor_map.sizes(self.shapes).items() if size != 1}
        left, right = factor_map.operands
        kept = [factor for factor in factor_map.result if factor is not None and factor in sizes]
        batch = [factor for factor in kept if factor in left and factor in right]
        m, n = ([factor for factor in kept if factor not in other] for other in (right, left))
        k = [factor for factor in factor_map.reduced if factor in sizes]
        if not k or not (m or n) or 0 in sizes.values():
            return None

        def arranged(side: int, *groups: list[int]) -> tuple[View, Shape, Shape]:
            """An operand with its factors in this order, its shape, and that once they merge."""
            order = [*batch, *groups[0], *groups[1]]
            index = index_of(factor_map.operands[side], dict(zip(order, loop_indices(len(order)))))
            merged = [*(sizes[f] for f in batch), *(product(sizes[f] for f in g) for g in groups)]
            view = buffers.view(self.inputs[side]).indexed(index)
            return view, tuple(sizes[factor] for factor in order), tuple(merged)

        for side, free in enumerate((m, n)):
            view, old, new = arranged(side, free, k)
            if not view.can_reshape(old, new):  # A longer batch is cheaper than a copy.
                batch += free[:-1]
                del free[:-1]

        loops = loop_indices(len(batch) + 3)
        outer, (row, column, inner) = loops[:-3], loops[-3:]
        ins: list[Access] = []
        for side, groups, index in ((0, (m, k), (row, inner)), (1, (k, n), (inner, column))):
            view, old, new = arranged(side, *groups)
            view = reshape_view(build, view, old, new, dtype)
            if not isinstance(view.source, SSAValue) or (
                kernel.blas_matrix(new[-2:], view.access().strided(len(new))[1][-2:]) is None
            ):
                view = View.of(copied(build, view, new, dtype))
            ins.append(view.indexed((*outer, *index)).access())
        extents = tuple(sizes[factor] for factor in batch)
        core = tuple(product(sizes[factor] for factor in group) for group in (m, n, k))
        out = build.alloc(extents + core[:2], dtype)
        made = build.insert(kernel.MatmulOp.of(extents, core, ins, [Access(out, loops[:-1])]))
        if self.attributes.get(EXECUTOR) == StringAttr(BLAS):
            made.blas = UnitAttr()
        dims = dict(zip(factor_map.result, loop_indices(len(factor_map.result))))
        matrix = (flat_index([dims[f] for f in g], [sizes[f] for f in g]) for g in (m, n))
        return View(out, (*(dims[factor] for factor in batch), *matrix))
