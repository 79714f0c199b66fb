"""What each value of a loop's body has become in the vector code, and the ops that only compute."""

from __future__ import annotations

from xdsl.dialects import arith, builtin
from xdsl.ir import Operation, SSAValue

from ....dialects.loop.ops import AccessOp
from ....dialects.simd.builder import TRANSCENDENTAL_OPS, bit_width
from ....dialects.simd.ops import is_float, with_lanes
from ....dialects.support.linear import GREATEST, LEAST
from ...cpu.lanewise import lanewise
from ...cpu.loops import Values
from ..forms import operation_of
from ..structure import EXACT, TRAPPING, constant_of, copy_of
from .accesses import Place
from .code import Attempt, LaneBuilder, Mask
from .divergence import REMAINDERS, Spacing
from .plan import LANE_SUM_BITS, Plan
from .prices import ONLY_SCALAR

_SHIFTS = ("arith.shli", "arith.shrsi", "arith.shrui")

_NEARLY_TOO_LARGE = 2.0**63 * (1 - 2.0**-40)
"""A product whose rounded factors give less fits in 64 bits."""


class LaneValues:
    """A uniform or linear value is kept as its first lane, and made a vector only on demand."""

    def __init__(self, plan: Plan, lanes: int, outside: LaneBuilder) -> None:
        """`outside` builds before the vector loop."""
        self.plan, self.lanes, self.step = plan, lanes, plan.divergence.step
        self._outside = outside
        self._scalars: dict[SSAValue, SSAValue] = {}
        self._vectors: dict[SSAValue, SSAValue] = {}
        self.stamps: dict[SSAValue, SSAValue] = {}
        """For the values in `plan.stamped`, and for the counter."""
        self._sums: dict[object, SSAValue] = {}

    def scalar(self, value: SSAValue) -> SSAValue:
        return self._scalars.get(value, value)

    def vector(self, value: SSAValue) -> SSAValue:
        if (vector := self._vectors.get(value)) is None:
            first, step = self.scalar(value), self.step(value)
            code = self._outside if first is value else self._outside.after(first)
            vector = code.ramp(first, step, self.lanes) if step else code.splat(first, self.lanes)
            self._vectors[value] = vector
        return vector

    def like(self, value: SSAValue, target: SSAValue) -> SSAValue:
        """In the form that the target is kept in."""
        return self.vector(value) if self.step(target) is None else self.scalar(value)

    def stamp(self, value: SSAValue) -> SSAValue:
        """Any other value that takes the place of a stamped one is assigned by this trip."""
        return self.stamps.get(value) or self.stamps[self.plan.body.args[0]]

    def bind(self, value: SSAValue, new: SSAValue) -> None:
        (self._vectors if self.step(value) is None else self._scalars)[value] = new

    def copy(self, op: Operation, code: LaneBuilder) -> None:
        """Do it for the first lane."""
        operands = [self.scalar(value) for value in op.operands]
        if op.name == EXACT:
            results = [code.arith(f"{operation_of(op)}i", *operands[1:])]
        else:
            results = code.insert(copy_of(op, operands)).results
        self._scalars.update(zip(op.results, results))

    def sentinel(self, like: SSAValue) -> SSAValue:
        """An unlikely value. If a program does compute it, that only costs time."""
        number = -0x5A5A5A5A5A5A5A5A >> 64 - bit_width(like.type)
        return self._outside.splat(self._outside.constant_like(number, like), self.lanes)

    def refuse_sentinels(self, op: Operation, attempt: Attempt, mask: Mask) -> None:
        for value in self.plan.suspects.get(op, ()):
            predicate = "oeq" if is_float(value.type) else "eq"
            is_stale = attempt.code.compare(predicate, self.vector(value), self.sentinel(value))
            attempt.fail_if(is_stale, mask)

    # Arithmetic

    def compute(self, op: Operation, attempt: Attempt, mask: Mask) -> None:
        (result,) = op.results
        if self.step(result) is None:
            self._vectors[result] = self._lanewise(op, attempt.code, mask)
            if result in self.plan.stamped:
                condition, *options = op.operands
                stamps = map(self.stamp, options)
                self.stamps[result] = attempt.code.select(self.like(condition, condition), *stamps)
        else:
            if op.name in TRAPPING:
                attempt.settle()
            if op in self.plan.divergence.assumed and isinstance(op, arith.SelectOp):
                assert isinstance(op.cond.owner, Operation)
                self.copy(op.cond.owner, attempt.code)
            self.copy(op, attempt.code)
        if op in self.plan.untrusted:
            attempt.fail_if(self._failure(op, attempt.code), mask)

    def merge(
        self, result: SSAValue, code: LaneBuilder, condition: SSAValue, *options: SSAValue
    ) -> SSAValue:
        truth = self.plan.foregone.get(result)
        return code.blend(condition, *options) if truth is None else options[not truth]

    def _lanewise(self, op: Operation, code: LaneBuilder, mask: Mask) -> SSAValue:
        if op.name == EXACT:
            return code.arith(f"{operation_of(op)}i", *map(self.vector, op.operands[1:]))
        if isinstance(op, arith.SelectOp):
            condition = self.like(op.cond, op.cond)
            return self.merge(op.result, code, condition, *map(self.vector, (op.lhs, op.rhs)))
        operands = [self.vector(value) for value in op.operands]
        if op.name in ONLY_SCALAR:
            return self._lane_by_lane(op, operands, code)
        if op.name in _SHIFTS and constant_of(op.operands[1]) not in range(
            bit_width(operands[0].type)
        ):
            return _total_shift(code, op.name, *operands)
        if op.name in TRAPPING and (constant_of(op.operands[1]) or 0) > 0:
            return code.apply(op.name, *operands)
        if mask is not None and type(op) in TRANSCENDENTAL_OPS:
            # An extreme argument in an idle lane would send all lanes the slow way.
            operands = [code.select(mask, x, code.constant_like(0.5, x)) for x in operands]
        return lanewise(code, op, operands, self.lanes, fastmath=False)

    def _lane_by_lane(self, op: Operation, operands: Values, code: LaneBuilder) -> SSAValue:
        numbers = code.ramp(code.word(0), 1, self.lanes)

        def one(code: LaneBuilder, lane: SSAValue, old: Values) -> Values:
            (result,) = code.insert(copy_of(op, [code.lane(x, lane) for x in operands])).results
            is_it = code.compare("eq", numbers, code.splat(lane, self.lanes))
            return [code.select(is_it, code.splat(result, self.lanes), old[0])]

        start = code.constant(0, with_lanes(op.results[0].type, self.lanes))
        return code.counted((code.word(0), code.word(self.lanes), code.word(1)), [start], one)[0]

    def _failure(self, op: Operation, code: LaneBuilder) -> SSAValue:
        """The lanes in which the op's result cannot be trusted."""
        if (candidate := self.plan.nan_tests.get(op)) is not None:
            return code.compare("uno", self.vector(candidate), self.vector(candidate))
        if op.name == EXACT:
            return self._overflow(op, code)
        assumed = self.vector(op.results[0])
        if op.name not in REMAINDERS:
            return code.compare("ne", self._lanewise(op, code, None), assumed)
        dividend, divisor = map(self.vector, op.operands)
        signs = code.arith("ori", code.arith("ori", dividend, divisor), assumed)
        first_sign = code.splat(self.scalar(op.operands[0]), self.lanes)
        is_negative = code.test("slt", code.arith("ori", signs, first_sign), 0)
        return code.arith("ori", is_negative, code.compare("sge", assumed, divisor))

    def _overflow(self, op: Operation, code: LaneBuilder) -> SSAValue:
        name, (result,) = operation_of(op), op.results
        if op in self.plan.sums:
            return _is_outside(code, self.vector(result), -(2**LANE_SUM_BITS), 2**LANE_SUM_BITS)
        form = self.scalar if self.plan.divergence.are_uniform(op.operands) else self.vector
        left, right = op.operands[1:]
        if name != "sub" and constant_of(left) is not None:
            left, right = right, left
        if (constant := constant_of(right)) is not None:
            return _is_outside(code, form(left), *_safe_operands(name or "", constant))
        if name == "mul":
            factors = [code.convert("sitofp", form(x), builtin.f64) for x in (left, right)]
            size = code.apply("math.absf", code.arith("mulf", *factors))
            return code.compare("ogt", size, code.constant_like(_NEARLY_TOO_LARGE, size))
        left, right, result = map(form, (left, right, result))
        if name == "sub":
            left, result = result, left
        # A sum has wrapped if its sign is that of neither term.
        signs = code.arith("andi", *(code.arith("xori", result, x) for x in (left, right)))
        return code.test("slt", signs, 0)

    # Addresses

    def first_offset(self, access: AccessOp, code: LaneBuilder) -> SSAValue:
        return self._offset(access, code, is_vector=False)

    def place(self, access: AccessOp, code: LaneBuilder) -> Place:
        memory, spacing = self.scalar(access.view.memory), self.plan.divergence.spacing(access)
        if spacing is Spacing.SCATTERED:
            return Place(memory, self._offset(access, code, is_vector=True), None, self.lanes)
        offset = code.as_index(self.first_offset(access, code))
        if spacing is Spacing.EVEN:
            total = code.word(self.step(access.view.offset) or 0)
            for subscript, stride in zip(access.subscripts, access.view.strides):
                if step := self.step(subscript):
                    total = code.arith("addi", total, code.arith("muli", self.scalar(stride), step))
            return Place(memory, offset, code.as_index(total), self.lanes)
        return Place(memory, offset, spacing, self.lanes)

    def _offset(self, access: AccessOp, code: LaneBuilder, is_vector: bool) -> SSAValue:
        def once(name: str, left: SSAValue, right: SSAValue) -> SSAValue:
            if (key := (code, name, left, right)) not in self._sums:
                if left.type != right.type:
                    left, right = code.splat(left, self.lanes), code.splat(right, self.lanes)
                self._sums[key] = code.arith(name, left, right)
            return self._sums[key]

        def form(value: SSAValue) -> SSAValue:
            return self.vector(value) if is_vector and self.step(value) != 0 else self.scalar(value)

        view = access.view
        total = None if constant_of(view.offset) == 0 else form(view.offset)
        for subscript, stride in zip(access.subscripts, view.strides):
            term = form(subscript)
            if constant_of(stride) != 1:
                term = once("muli", term, self.scalar(stride))
            total = term if total is None else once("addi", total, term)
        total = code.word(0) if total is None else total
        assert not is_vector or total.type == with_lanes(builtin.i64, self.lanes)
        return total


def _total_shift(code: LaneBuilder, name: str, value: SSAValue, amount: SSAValue) -> SSAValue:
    """As for scalars, a shift by the width or more moves all bits out."""
    most = bit_width(value.type) - 1
    shifted = code.apply(name, value, code.arith("minui", amount, most))
    if name == "arith.shrsi":
        return shifted
    return code.select(code.test("ugt", amount, most), code.constant_like(0, value), shifted)


def _safe_operands(name: str, constant: int) -> tuple[int, int]:
    """The least and the greatest `x` for which `x name constant` fits."""
    if name != "mul":
        shift = constant if name == "sub" else -constant
        return max(LEAST + shift, LEAST), min(GREATEST + shift, GREATEST)
    limit = GREATEST // max(abs(constant), 1)
    return -limit, limit


def _is_outside(code: LaneBuilder, value: SSAValue, low: int, high: int) -> SSAValue:
    if low == LEAST or high == GREATEST:
        return code.test("sgt", value, high) if low == LEAST else code.test("slt", value, low)
    return code.test("ugt", code.arith("subi", value, low), high - low)
