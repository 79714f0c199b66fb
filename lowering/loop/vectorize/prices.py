"""What single ops cost, in cycles. The figures lie between those of Intel's and AMD's CPUs."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects import builtin
from xdsl.ir import Block, Operation

from ....dialects.simd.builder import TRANSCENDENTAL_OPS, bit_width
from ..structure import CHECK, EXACT, LOAD, STATE, STORE, TRAPPING, VIEW, constant_of
from .accesses import is_shuffled
from .divergence import Spacing

SKIPPED_CYCLES = 10
"""An arm that costs more is skipped if no lane takes it. The branch may be mispredicted."""


class Price(NamedTuple):
    once: float = 0
    per_register: float = 0
    per_lane: float = 0


FREE = Price()


class _Timing(NamedTuple):
    scalar: float
    vector: float
    """For each register."""
    latency: float


_NONE, _INTEGER, _FLOAT = _Timing(0, 0, 0), _Timing(0.25, 0.4, 1), _Timing(0.4, 0.5, 3.5)
_FUNCTION = _Timing(25, 30, 60)
_TIMINGS = {
    **dict.fromkeys((STATE, VIEW, "arith.constant", "scf.yield", "scf.condition"), _NONE),
    **{f"arith.{name}": _FLOAT for name in "addf subf mulf sitofp fptosi extf truncf".split()},
    **{"arith.divf": _Timing(4.5, 9, 14), "math.sqrt": _Timing(7, 14, 20)},
    **{"arith.muli": _Timing(0.5, 1.5, 3), "arith.cmpf": _Timing(0.5, 0.5, 3)},
    **{LOAD: _Timing(0.5, 1.2, 5), STORE: _Timing(0.8, 2, 1)},
    **{CHECK: _Timing(0.4, 1, 0), EXACT: _Timing(0.5, 2, 1)},
}
_LIBRARY = ("simd.fmod", "simd.nextafter", "simd.gcd", "math.ipowi", "loop.external", "loop.draw")
ONLY_SCALAR = frozenset(
    {"loop.external", "math.absi", "math.ctlz", "math.cttz"}
    | {"arith.floordivsi", "arith.ceildivsi", "arith.ceildivui"}
)
"""They have no form for vectors, and so get a loop over the lanes."""
_WIDE_CONVERSIONS = ("arith.sitofp", "arith.uitofp", "arith.fptosi", "arith.fptoui")
_COMPOSED = frozenset(f"arith.{name}" for name in "muli minsi maxsi minui maxui shrsi".split())
"""On 64 bits, only AVX-512 has them as one instruction."""


def _timing(op: Operation) -> _Timing:
    if op.name in TRAPPING:
        return _Timing(2, 3, 6) if constant_of(op.operands[1]) else _Timing(7, 0, 14)
    if type(op) in TRANSCENDENTAL_OPS or op.name in _LIBRARY:
        return _FUNCTION
    return _TIMINGS.get(op.name, _INTEGER)


def latency_of(op: Operation) -> float:
    return _timing(op).latency


def scalar_price(op: Operation) -> Price:
    return Price(once=_timing(op).scalar)


def vector_price(op: Operation, bits: int) -> Price:
    """Of an op that only computes or checks. LLVM does lane by lane what the CPU lacks."""
    timing = _timing(op)
    is_wide = builtin.i64 in (*op.operand_types, *op.result_types)
    if op.name in _LIBRARY or op.name in ONLY_SCALAR:
        return Price(per_lane=timing.scalar + 8)
    if op.name in TRAPPING:
        divisor = constant_of(op.operands[1]) or 0
        if divisor > 0 and divisor.bit_count() == 1:
            return Price(per_register=1)
        if not divisor or bit_width(op.results[0].type) == 64:
            return Price(per_lane=timing.scalar + 1.5)
    if bits < 512 and is_wide and op.name in _WIDE_CONVERSIONS:
        return Price(per_lane=1.5)
    is_slower = bits < 512 and is_wide and op.name in _COMPOSED
    return Price(per_register=timing.vector * (3 if is_slower else 1))


def access_price(is_store: bool, spacing: int | Spacing, is_masked: bool, bits: int) -> Price:
    contiguous = _TIMINGS[STORE if is_store else LOAD].vector
    if is_masked and bits == 128:  # There is a branch for each lane.
        return Price(per_lane=3)
    if is_masked and bits == 256:
        contiguous *= 4 if is_store else 1.3
    if spacing == 1:
        return Price(per_register=contiguous)
    if isinstance(spacing, int) and is_shuffled(spacing) and (spacing == -1 or not is_store):
        return Price(per_register=(contiguous + 0.5 + is_masked) * abs(spacing) ** 0.7)
    if is_masked:
        return Price(per_lane=4 if is_store else 2.2)
    return Price(per_lane=(1.2 if is_store else 0.75) + 0.7 * (spacing is Spacing.SCATTERED))


def is_worth_skipping(arm: Block) -> bool:
    return sum(_timing(op).vector for op in arm.walk()) > SKIPPED_CYCLES
