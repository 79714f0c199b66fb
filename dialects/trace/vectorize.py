"""The `trace` op for a generalised ufunc with a core of the user's."""

from collections.abc import Hashable, Iterator

from xdsl.dialects import builtin, func
from xdsl.dialects.builtin import FlatSymbolRefAttrConstr, StringAttr, UnitAttr
from xdsl.ir import Operation
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, traits_def, var_result_def
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind

from ..interfaces import FactoredOp, Fallible
from ..kernel.apply import core_may_fail, core_requirements, core_type, operand_name
from ..kernel.ops import scalar_type
from ..support.building import find_function
from ..support.cores import CoreSignature, parse_signature, undeclared_one
from ..support.dtypes import is_half
from ..support.extents import Extent, Shape, is_nonnegative, maximum, minimum
from ..support.factors import FactorMap, Factors, broadcast_shape
from ..support.requirements import Requirement, check_requirements, equal
from ..support.shaped import dtype_of, shape_of, shaped
from ..support.syntax import INPUTS, NumbersAttr, WordsAttr
from .base import check_combines, check_tensors


def is_scalar_core(core: func.FuncOp) -> bool:
    """Whether it is a function of elements, which becomes part of a kernel's body."""
    return not any(isinstance(type_, builtin.MemRefType) for type_ in core.function_type.inputs)


def _differs(left: Extent, right: Extent) -> Extent:
    """1 or 0."""
    return minimum(maximum(left - right, right - left), 1)


class _WritesIfOrdered(MemoryEffect):
    """A core is called in order because it has state, such as a random generator."""

    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        return {EffectInstance(MemoryEffectKind.WRITE)} if "ordered" in op.properties else set()


@irdl_op_definition
class VectorizeOp(FactoredOp, Fallible):
    """Applies a core along the batch dimensions, which are those before the signature's.

    They are aligned at their ends, and only a constant 1 broadcasts. A result with a 1 where the
    batch is longer accumulates, by its entry of `reduce`. A result may be longer than all inputs.
    A result's entry of `in_place` is the input whose elements it starts with, or -1. With `ordered`
    the core is called in row-major order, on one thread of each rank.
    """

    name = "trace.vectorize"
    outputs = var_result_def()
    callee = prop_def(FlatSymbolRefAttrConstr)
    signature = opt_prop_def(StringAttr)
    reductions = opt_prop_def(WordsAttr)
    in_place = opt_prop_def(NumbersAttr)
    ordered = opt_prop_def(UnitAttr)
    traits = traits_def(_WritesIfOrdered())
    assembly_format = (
        f"$callee `(` {INPUTS} `)` (`as` $signature^)? (`reduce` $reductions^)? "
        "(`in_place` $in_place^)? (`ordered` $ordered^)? attr-dict `:` type($outputs)"
    )

    def core_signature(self) -> CoreSignature:
        if self.signature is None:
            return CoreSignature.scalar(len(self.operands), len(self.results))
        return parse_signature(self.signature.data)

    def split_shapes(self) -> tuple[list[Shape], list[Shape]]:
        """The batch shapes and the core shapes, of the inputs and then the results."""
        shapes = map(shape_of, (*self.operands, *self.results))
        ranks = map(len, self.core_signature().operands)
        cut = [(s[: len(s) - rank], s[len(s) - rank :]) for s, rank in zip(shapes, ranks)]
        return [batch for batch, _ in cut], [core for _, core in cut]

    def batch(self) -> Shape:
        """Where symbolic extents differ, that of the first result counts."""
        shapes, count = self.split_shapes()[0], len(self.operands)
        return broadcast_shape((shapes[count:] + shapes[:count])[::-1])

    def accumulated(self, result: int) -> list[int]:
        """The batch axes along which the result accumulates."""
        pairs = zip(shape_of(self.results[result]), self.batch())
        return [axis for axis, (extent, length) in enumerate(pairs) if extent == 1 and length != 1]

    def reduction(self, result: int) -> str:
        assert self.reductions is not None
        return self.reductions.data[result]

    def initial(self, result: int) -> int | None:
        number = -1 if self.in_place is None else self.in_place.data[result]
        return None if number < 0 else number

    def factor_maps(self) -> list[FactorMap]:
        (batches, cores), batch = self.split_shapes(), self.batch()
        # An axis whose extents are only known to be equal when the program runs stays whole.
        unsure = {
            axis
            for shape in batches
            for axis, extent in enumerate(shape, len(batch) - len(shape))
            if extent not in (1, batch[axis]) or self.ordered is not None
        }

        def factors(shape: Shape, core: Shape) -> Factors:
            axes = enumerate(shape, len(batch) - len(shape))
            shared = (axis if n == batch[axis] and axis not in unsure else None for axis, n in axes)
            return (*shared, *[None] * len(core))

        listed, count = list(map(factors, batches, cores)), len(self.operands)
        return [
            FactorMap(
                tuple(listed[:count]), result, self.reduction(k) if self.accumulated(k) else None
            )
            for k, result in enumerate(listed[count:])
        ]

    def requirements(self) -> Iterator[Requirement]:
        (batches, cores), batch = self.split_shapes(), self.batch()
        signature = self.core_signature()
        for number, shape in enumerate(batches[: len(self.operands)]):
            for axis, extent in enumerate(shape, -len(shape)):
                others = {other[axis] for other in batches if len(other) >= -axis} - {1, extent}
                message = undeclared_one(number, axis + len(shape))
                for other in sorted(others, key=str) if extent != 1 else ():
                    yield _differs(extent, 1) - _differs(extent, other), message
        for number, shape in enumerate(batches):
            name = operand_name(signature, number)
            for axis, (extent, length) in enumerate(zip(shape, batch[len(batch) - len(shape) :])):
                if extent != 1:
                    found = f"{name} has length {extent} along axis {axis}"
                    yield from equal(extent, length, f"{found}, but the batch has {length}")
        yield from core_requirements(signature, cores)

    def runtime_check(self) -> Hashable:
        core = find_function(self, self.callee)
        is_safe = is_scalar_core(core) or not core_may_fail(core)
        fits = all(is_nonnegative(slack) for slack, _ in self.requirements())
        return None if is_safe and fits else self

    def _check_core(self) -> None:
        core, signature = find_function(self, self.callee), self.core_signature()
        dtypes = list(map(dtype_of, (*self.operands, *self.results)))
        if any(map(is_half, dtypes)):
            raise ValueError("a core cannot take halves; use trace.cast")
        expected = core_type(dtypes, len(signature.names))
        if is_scalar_core(core) and not any(signature.operands):
            scalars, count = list(map(scalar_type, dtypes)), len(self.operands)
            expected = builtin.FunctionType.from_lists(scalars[:count], scalars[count:])
            if len(core.body.blocks) != 1:
                raise ValueError(f"{self.callee} must have a body of one block")
        if core.function_type != expected:
            raise ValueError(f"{self.callee} must have type {expected}")

    def _check_result(self, number: int) -> None:
        result, batch = self.results[number], self.batch()
        if len(self.split_shapes()[0][len(self.operands) + number]) != len(batch):
            raise ValueError(f"result {number} needs {len(batch)} batch dimensions")
        if axes := self.accumulated(number):
            if self.reductions is None:
                raise ValueError(
                    f"result {number} accumulates along axis {axes[0]}; state `reduce`"
                )
            check_combines(self.reduction(number), dtype_of(result))
        if (source := self.initial(number)) is not None:
            signature = self.core_signature()
            is_alike = (
                source < len(self.operands)
                and shaped(self.operands[source]) == shaped(result)
                and signature.inputs[source] == signature.outputs[number]
            )
            if axes or not is_alike:
                raise ValueError(
                    f"result {number} must be like input {source}, and cannot accumulate"
                )

    def validate(self) -> None:
        signature, values = self.core_signature(), (*self.operands, *self.results)
        counts = (len(self.operands), len(self.results))
        if counts != (len(signature.inputs), len(signature.outputs)) or not self.results:
            raise ValueError(f"the operands and results do not match the signature {signature}")
        check_tensors(self)
        for number, (value, dims) in enumerate(zip(values, signature.operands)):
            if len(shape_of(value)) < len(dims):
                raise ValueError(
                    f"{operand_name(signature, number)} needs {len(dims)} core dimensions"
                )
        for stated in (self.reductions, self.in_place):
            if stated is not None and len(stated.data) != len(self.results):
                raise ValueError("`reduce` and `in_place` have an entry for each result")
        sources = [n for n in map(self.initial, range(len(self.results))) if n is not None]
        if len({*sources}) < len(sources):
            raise ValueError("two results cannot reuse one input")
        self._check_core()
        for number in range(len(self.results)):
            self._check_result(number)
        check_requirements(self.requirements())
