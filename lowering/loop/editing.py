"""Builds arithmetic on linear forms, and makes, moves and removes the parts of loops."""

from collections.abc import Iterable, Sequence
from functools import cache, reduce

from xdsl.builder import Builder
from xdsl.dialects import arith, builtin, scf
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects.loop import ops as loop
from ...dialects.simd.builder import ScalarBuilder, number_attr
from ...dialects.support.building import OpT
from ...dialects.support.linear import Integer, constant_term, terms_of
from ...dialects.support.syntax import NumberAttr
from .forms import Forms
from .structure import (
    ALLOC,
    EXITS,
    FOR,
    LOOPS,
    ancestors,
    block_of,
    blocks_of,
    body_of,
    constant_of,
    copy_of,
    entry_state,
    is_poll,
    ops_of,
    ops_within,
    state_of,
    terminator_of,
)

Mapping = dict[SSAValue, SSAValue]


@cache
def _predicate(name: str, is_float: bool) -> Attribute:
    names = arith.CMPF_COMPARISON_OPERATIONS if is_float else arith.CMPI_COMPARISON_OPERATIONS
    return builtin.IntegerAttr(names.index(name), builtin.i64)


_integer = cache(lambda number: number_attr(number, builtin.i64))


def _depth(value: SSAValue) -> int:
    holder = block_of(value).parent_op()
    return 0 if holder is None else sum(1 for _ in ancestors(holder)) + (holder.name != "func.func")


class Emitter(ScalarBuilder):
    """It repeats computations freely, as `loop-simplify` merges and hoists them."""

    def __init__(self, before: Operation, forms: Forms | None = None) -> None:
        super().__init__(Builder(InsertPoint.before(before)), before.location)
        self.before, self.forms = before, forms or Forms()
        self._values: dict[Integer, SSAValue] = {}

    @staticmethod
    def after(op: Operation) -> "Emitter":
        assert op.next_op is not None
        build = Emitter(op.next_op)
        build.location = op.location
        return build

    def insert(self, op: OpT) -> OpT:
        op.location = self.location
        return place_before(op, self.before)

    def compare(self, predicate: str, left: SSAValue, right: SSAValue) -> SSAValue:
        is_float = not isinstance(left.type, builtin.IntegerType)
        kind = arith.CmpfOp if is_float else arith.CmpiOp
        return self.value(
            kind, (left, right), builtin.i1, predicate=_predicate(predicate, is_float)
        )

    def value_of(self, form: Integer) -> SSAValue:
        """Modulo 2**64. Terms that change least often come first, so that their sum is hoisted."""
        if (total := self._values.get(form)) is not None:
            return total
        if isinstance(form, int):
            total = self.value(arith.ConstantOp, (), builtin.i64, value=_integer(form))
        else:
            terms = [(self.forms.value(number), k) for number, k in terms_of(form)]
            total = self.value_of(constant_term(form)) if constant_term(form) else None
            for term, k in sorted(terms, key=lambda term: (_depth(term[0]), term[1] < 0)):
                term = (
                    term if abs(k) == 1 else self.apply("arith.muli", term, self.value_of(abs(k)))
                )
                if total is not None or k < 0:
                    name = "arith.addi" if k > 0 else "arith.subi"
                    term = self.apply(name, self.value_of(0) if total is None else total, term)
                total = term
        assert total is not None
        self._values[form] = total
        return total

    def all_of(self, conditions: Sequence[SSAValue]) -> SSAValue:
        return self._joined("arith.andi", conditions, True)

    def any_of(self, conditions: Sequence[SSAValue]) -> SSAValue:
        return self._joined("arith.ori", conditions, False)

    def _joined(self, name: str, conditions: Sequence[SSAValue], neutral: bool) -> SSAValue:
        if not conditions:
            return self.constant(neutral, builtin.i1)
        return reduce(lambda left, right: self.apply(name, left, right), conditions)

    def negation(self, condition: SSAValue) -> SSAValue:
        return self.apply("arith.xori", condition, self.constant(1, builtin.i1))

    def has_trips(self, op: Operation) -> SSAValue:
        """Of an `scf.for`."""
        return self.compare("slt", op.operands[0], op.operands[1])

    def branch(self, condition: SSAValue, types: Sequence[Attribute] = ()) -> Operation:
        """An `scf.if` whose arms yield nothing yet."""
        arms = [Region(Block([self._yield()])) for _ in range(2)]
        return self.insert(scf.IfOp.create(operands=[condition], result_types=types, regions=arms))

    def loop(self, start: SSAValue, stop: SSAValue, initial: Sequence[SSAValue] = ()) -> Operation:
        """An `scf.for` whose body yields nothing yet."""
        types = [value.type for value in initial]
        body = Region(Block([self._yield()], arg_types=[builtin.i64, *types]))
        operands = [start, stop, self.value_of(1), *initial]
        return self.insert(scf.ForOp.create(operands=operands, result_types=types, regions=[body]))

    def _yield(self) -> Operation:
        return scf.YieldOp.create(location=self.location)

    def copy(self, op: Operation, mapping: Mapping) -> Operation:
        """The mapping gives its operands, and gains its results."""
        return place_before(cloned(op, mapping), self.before)


def cloned(op: Operation, mapping: Mapping) -> Operation:
    regions: list[Region] = []
    for region in op.regions:
        blocks = [Block(arg_types=block.arg_types) for block in region.blocks]
        for old, new in zip(region.blocks, blocks):
            mapping.update(zip(old.args, new.args))
            new.add_ops([cloned(inner, mapping) for inner in ops_of(old)])
        regions.append(Region(blocks))
    copy = copy_of(op, [mapping.get(value, value) for value in op.operands])
    for region in regions:
        copy.add_region(region)
    mapping.update(zip(op.results, copy.results))
    return copy


def place_before(op: OpT, anchor: Operation) -> OpT:
    if op.parent is not None:
        op.detach()
    assert anchor.parent is not None
    anchor.parent.insert_op_before(op, anchor)
    return op


def place_first(op: Operation, block: Block) -> Operation:
    assert block.first_op is not None
    return place_before(op, block.first_op)


def erase(op: Operation) -> None:
    """Whatever still uses its results must be erased too."""
    op.detach()
    op.drop_all_references()


def replace(op: Operation, values: Iterable[SSAValue]) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    erase(op)


def inline(block: Block, anchor: Operation) -> list[SSAValue]:
    """Move the ops before the anchor, and give what the block yields."""
    *ops, terminator = ops_of(block)
    for op in ops:
        place_before(op, anchor)
    return list(terminator.operands)


def rebuilt_with(
    op: Operation, operands: Sequence[SSAValue], types: Sequence[Attribute]
) -> Operation:
    """A new op before it, which takes its regions."""
    new = type(op).create(
        operands=operands,
        result_types=types,
        attributes=op.attributes,
        regions=[op.detach_region(region) for region in op.regions],
        location=op.location,
    )
    return place_before(new, op)


def with_carried(op: Operation, initial: Sequence[SSAValue]) -> Operation:
    """The `scf.for` with further carried values, which its body yields unchanged."""
    body, types = body_of(op), [value.type for value in initial]
    end = terminator_of(body)
    end.operands = [*end.operands, *(body.insert_arg(type_, len(body.args)) for type_ in types)]
    new = rebuilt_with(op, [*op.operands, *initial], [*op.result_types, *types])
    replace(op, new.results[: len(op.results)])
    return new


def keep_results(op: Operation, kept: Sequence[bool]) -> None:
    """Drop the other results of a loop or a branch, with all that hands them on."""

    def chosen(values: Iterable[SSAValue], skipped: int = 0) -> list[SSAValue]:
        return [x for x, is_kept in zip(values, [*[True] * skipped, *kept]) if is_kept]

    for block in blocks_of(op):
        end = terminator_of(block)
        end.operands = chosen(end.operands, end.name == "scf.condition")
        for argument in set(block.args) - set(chosen(block.args, op.name == FOR)):
            block.erase_arg(block.args[block.args.index(argument)], safe_erase=False)
    operands = chosen(op.operands, 3 * (op.name == FOR)) if op.name in LOOPS else op.operands
    results = chosen(op.results)
    new = rebuilt_with(op, operands, [result.type for result in results])
    for old, result in zip(results, new.results):
        old.replace_all_uses_with(result)
    erase(op)


def mark(op: Operation, name: str) -> None:
    op.attributes[name] = builtin.UnitAttr()


def freeze(op: Operation) -> None:
    """Make a nest without exits or allocations ready to have its trips reordered.

    Python passes through none of the states within it then. The polls get the state before the
    nest, and no pass may put a check before one of its loops.
    """
    entry = state_of(op) and entry_state(op)
    for inner in (op, *ops_within(op)):
        if inner.name in LOOPS:
            mark(inner, loop.CAREFUL)
        elif is_poll(inner):
            erase(inner)
    if entry is not None:
        place_first(entry, body_of(op))


def copy_state(frozen: Operation, new: Operation) -> None:
    """For a loop that takes the place of a frozen one."""
    if (state := state_of(frozen)) is not None:
        place_first(copy_of(state, list(state.operands)), body_of(new))


def rewind(op: Operation, reason: int) -> SSAValue:
    """Have all exits within a loop leave with the state before it, which it gives."""
    state = place_before(entry_state(op), op).results[0]
    for inner in ops_within(op):
        if inner.name in (*EXITS, ALLOC):
            inner.operands[0] = state
        if inner.name in EXITS:
            inner.properties["reason"] = NumberAttr(reason)
    return state


def constant_trips(op: Operation) -> int | None:
    start, stop, step = map(constant_of, op.operands[:3])
    return None if start is None or stop is None or step != 1 else max(stop - start, 0)
