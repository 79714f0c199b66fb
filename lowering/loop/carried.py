"""What a loop does with each value that it carries.

A state that serves only the polls does not count as a use: see `structure.is_poll`.
"""

from dataclasses import dataclass

from xdsl.dialects import arith, builtin
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Operation, SSAValue, Use

from ...dialects.support.linear import Integer
from .forms import Forms, predicate_of
from .structure import (
    FOR,
    IF,
    STATE,
    Carried,
    body_of,
    carried_of,
    is_inside,
    is_loop,
    is_poll,
    maker_of,
    parent_of,
    sources_of,
)


@dataclass(frozen=True)
class Induction:
    """An `i64` to which each trip adds the same."""

    step: Integer


@dataclass(frozen=True)
class Reduction:
    """Values are folded into it, perhaps under conditions or in inner loops, and nothing else in
    the loop sees it."""

    kind: str
    """The op that combines two partial results, as `arith.addf`. For `x if x > m else m`, which
    ignores a NaN and keeps the first of equal values, it is the predicate: `ogt` or `olt`."""
    steps: tuple[Operation, ...]
    """The ops that fold a value in."""
    partials: frozenset[SSAValue]
    """The argument, and all that is computed from it."""
    may_reorder: bool
    """Whether runs of trips may be reduced apart, and their results combined in order."""


@dataclass(frozen=True)
class LastValue:
    """No trip reads it, so the result is what the last trip gave."""


@dataclass(frozen=True)
class Latch:
    """An integer that trips may set to one invariant value, and that none reads: a flag, or the tag
    of a variable whose type changes."""

    value: SSAValue


@dataclass(frozen=True)
class Recurrence:
    """Anything else."""


Kind = Induction | Reduction | LastValue | Latch | Recurrence

SUBTRACTIONS = {"arith.subf": "arith.addf", "arith.subi": "arith.addi"}
COMMUTATIVE = frozenset(
    f"arith.{name}"
    for name in """addf mulf addi muli andi ori xori minsi maxsi minui maxui
    minimumf maximumf""".split()
)
_CHOICES = {"ogt": "ogt", "olt": "olt"} | {
    f"{sign}{relation}{end}": f"arith.{name}{sign}i"
    for sign in "su"
    for relation, name in (("g", "max"), ("l", "min"))
    for end in "te"
}


def real_uses(value: SSAValue, ignores_states: bool = False) -> list[Use]:
    uses = [use for use in value.uses if not is_poll(use.operation)]
    return [use for use in uses if use.operation.name != STATE] if ignores_states else uses


def kinds_of(loop: Operation, forms: Forms, ignores_states: bool = False) -> list[Kind]:
    """In the order of `carried_of`. A caller that will replace all states may ignore them."""
    return [kind_of(loop, carried, forms, ignores_states) for carried in carried_of(loop)]


def kind_of(loop: Operation, carried: Carried, forms: Forms, ignores_states: bool = False) -> Kind:
    if not real_uses(carried.argument, ignores_states):
        return LastValue()
    if carried.argument.type == builtin.i64:
        step = forms.of(carried.following) - forms.of(carried.argument)
        if forms.is_invariant(step, loop):
            return Induction(step)
    if (partials := partials_of(loop, carried, ignores_states)) is None:
        return Recurrence()
    return _reduction(carried, partials) or _latch(loop, carried, partials) or Recurrence()


def may_reorder_nest(outer: Operation, inner: Operation, forms: Forms) -> bool:
    """Whether all that two loops carry goes straight through both, and is the same in any order.

    Of equal extremes Python keeps the first, which matters unless all zeros have one sign.
    """
    outside, inside = carried_of(outer), carried_of(inner)
    ends = {(x.argument, x.following) for x in outside}
    if len(outside) != len(inside) or ends != {(x.initial, x.result) for x in inside}:
        return False
    for kind in kinds_of(outer, forms):
        if not isinstance(kind, Reduction) or not kind.may_reorder:
            return False
        if kind.kind in ("ogt", "olt"):
            if not all(maker_of(step.operands[1], "math.absf") for step in kind.steps):
                return False
    return True


def receivers(use: Use) -> list[SSAValue]:
    """The values that an operand of a loop or of a terminator becomes."""
    op = use.operation
    holder = op if op.regions else parent_of(op)
    if holder is not None and holder.name == IF and op.name == "scf.yield":
        return [holder.results[use.index]]
    if holder is None or not is_loop(holder):
        return []
    index = use.index - {FOR: 3, "scf.condition": 1}.get(op.name, 0)
    carried = carried_of(holder)
    return [carried[index].argument, carried[index].result] if 0 <= index < len(carried) else []


def partials_of(
    loop: Operation, carried: Carried, ignores_states: bool = False
) -> set[SSAValue] | None:
    """All that is computed from the argument. None if it steers a loop or a branch, is stored, or
    reaches another of the loop's carried values."""
    found = [carried.argument]
    partials = set(found)
    for value in found:
        for use in real_uses(value, ignores_states):
            op = use.operation
            if op.regions or op.name in ("scf.yield", "scf.condition"):
                results = receivers(use)
                if op is body_of(loop).last_op:
                    if not results or results[0] is not carried.argument:
                        return None
                    continue
            else:
                results = list(op.results)
            if not results:
                return None
            found += [result for result in results if result not in partials]
            partials.update(results)
    return partials if carried.following in partials else None


def _latch(loop: Operation, carried: Carried, partials: set[SSAValue]) -> Latch | None:
    if not isinstance(carried.argument.type, builtin.IntegerType):
        return None
    settings: set[SSAValue] = set()
    for value in partials - {carried.argument}:
        select = maker_of(value, "arith.select")
        if not (sources := sources_of(value)) or (select and select.operands[0] in partials):
            return None
        settings.update(source for source in sources if source not in partials)
    is_latch = len(settings) == 1 and not any(is_inside(value, loop) for value in settings)
    return Latch(settings.pop()) if is_latch else None


def _choice(select: Operation, partials: set[SSAValue]) -> str | None:
    """The kind of `select(x > m, x, m)`, in any of its spellings."""
    condition, chosen, other = select.operands
    comparison = maker_of(condition, "arith.cmpf", "arith.cmpi")
    if comparison is None or (chosen in partials) == (other in partials):
        return None
    predicate = predicate_of(comparison)
    if tuple(comparison.operands) == (other, chosen):
        predicate = predicate.translate(str.maketrans("gl", "lg")) if predicate[1] in "gl" else ""
    elif tuple(comparison.operands) != (chosen, other):
        return None
    if comparison.name == "arith.cmpf":
        return predicate if other in partials and predicate in ("ogt", "olt") else None
    return _CHOICES.get(predicate)


def may_reorder(step: Operation) -> bool:
    """Principle 8: a sum in float64 may be reordered, but no other float arithmetic."""
    if step.name not in ("arith.addf", "arith.subf", "arith.mulf"):
        return True
    flags = step.properties.get("fastmath")
    if isinstance(flags, arith.FastMathFlagsAttr) and FastMathFlag.REASSOC in flags.data:
        return True
    return step.name != "arith.mulf" and step.results[0].type == builtin.f64


def _reduction(carried: Carried, partials: set[SSAValue]) -> Reduction | None:
    tests = {x for x in partials if maker_of(x, "arith.cmpf", "arith.cmpi")}
    partials = partials - tests
    steps: dict[Operation, str | None] = {}
    for value in partials - {carried.argument}:
        maker, sources = maker_of(value), sources_of(value)
        if maker is not None and maker.name == "arith.select" and maker.operands[0] in tests:
            steps[maker] = _choice(maker, partials)
        elif sources:
            is_steered = maker and maker.name == "arith.select" and maker.operands[0] in partials
            if is_steered or not partials.issuperset(sources):
                return None
        elif maker is None or sum(x in partials or x in tests for x in maker.operands) != 1:
            return None
        elif maker.name in SUBTRACTIONS and maker.operands[0] in partials:
            steps[maker] = SUBTRACTIONS[maker.name]
        else:
            steps[maker] = maker.name if maker.name in COMMUTATIVE else None
    is_seen = any(
        use.operation.name != "arith.select" or use.index
        for x in tests
        for use in real_uses(x, True)
    )
    kinds = set(steps.values())
    if is_seen or len(kinds) != 1 or (kind := kinds.pop()) is None:
        return None
    return Reduction(kind, tuple(steps), frozenset(partials), all(map(may_reorder, steps)))
