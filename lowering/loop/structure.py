"""The parts of a loop function: loops, their carried values and their states.

A *loop* is an `scf.for`, or an `scf.while` that has its whole body in its first region.
"""

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.dialects import builtin, func
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.loop import ops as loop

FOR, WHILE, IF = "scf.for", "scf.while", "scf.if"
LOOPS = (FOR, WHILE)
STATE, VIEW, LOAD, STORE = "loop.state", "loop.view", "loop.load", "loop.store"
CHECK, EXACT, ALLOC = "loop.check", "loop.exact", "loop.alloc"
EXITS = frozenset({CHECK, EXACT, "loop.leave"})
"""The ops after which Python goes on from a state."""
TRAPPING = frozenset(
    f"arith.{name}" for name in "divsi divui remsi remui floordivsi ceildivsi ceildivui".split()
)
"""They only compute, but must stay behind the check of their divisor."""

_PURE = frozenset({STATE, VIEW, "loop.kept", "loop.same", "loop.external"})
_PLAIN = frozenset({*LOOPS, IF, "scf.yield", "scf.condition", LOAD, STORE, ALLOC, "loop.assume"})
_ORDERED = frozenset({"loop.draw", "loop.keep", "loop.matmul"})


class Carried(NamedTuple):
    """One value that a loop hands from trip to trip."""

    initial: SSAValue
    argument: SSAValue
    following: SSAValue
    """What the argument is on the next trip."""
    result: SSAValue


def loop_functions(module: builtin.ModuleOp) -> list[func.FuncOp]:
    functions = [op for op in module.ops if isinstance(op, func.FuncOp)]
    return [op for op in functions if loop.is_loop_function(op) and len(op.body.blocks) == 1]


def body_of(op: Operation) -> Block:
    block = op.regions[0].first_block
    assert block is not None
    return block


def blocks_of(op: Operation) -> list[Block]:
    return [region.first_block for region in op.regions if region.first_block is not None]


def ops_of(block: Block) -> list[Operation]:
    """A list, so that the block may change meanwhile."""
    ops: list[Operation] = []
    op = block.first_op
    while op is not None:
        ops.append(op)
        op = op.next_op
    return ops


def ops_within(op: Operation, found: list[Operation] | None = None) -> list[Operation]:
    """At any depth, in the order of the text. It is several times as quick as `walk`."""
    found = [] if found is None else found
    for block in blocks_of(op):
        inner = block.first_op
        while inner is not None:
            found.append(inner)
            if inner.regions:
                ops_within(inner, found)
            inner = inner.next_op
    return found


def terminator_of(block: Block) -> Operation:
    assert block.last_op is not None
    return block.last_op


def parent_of(op: Operation) -> Operation | None:
    block = op.parent
    return None if block is None or block.parent is None else block.parent.parent


def ancestors(op: Operation) -> Iterator[Operation]:
    """The loops and branches around it, from the innermost."""
    parent = parent_of(op)
    while parent is not None and parent.name != "func.func":
        yield parent
        parent = parent_of(parent)


def maker_of(value: SSAValue, *names: str) -> Operation | None:
    """The op whose result it is, if that has one of the names or none are given."""
    owner = value.owner
    if type(owner) is Block:
        return None
    assert isinstance(owner, Operation)
    return owner if not names or owner.name in names else None


def block_of(value: SSAValue) -> Block:
    owner = value.owner
    block = owner if type(owner) is Block else owner.parent
    assert type(block) is Block
    return block


def holder_of(value: SSAValue) -> Operation | None:
    """The op whose result or block argument it is."""
    return maker_of(value) or block_of(value).parent_op()


def is_inside(value: SSAValue, op: Operation) -> bool:
    """Whether it is defined in one of the op's regions."""
    holder = block_of(value).parent_op()
    while holder is not None and holder is not op:
        holder = parent_of(holder)
    return holder is op


def constant_of(value: SSAValue) -> int | None:
    """That of an integer. A true `i1` gives 1."""
    maker = maker_of(value, "arith.constant")
    if maker is None or not isinstance(attribute := maker.properties["value"], builtin.IntegerAttr):
        return None
    number = attribute.value.data
    return number & 1 if value.type == builtin.i1 else number


def is_pure(op: Operation) -> bool:
    """Whether it only computes. One of `TRAPPING` may still not run where it did not."""
    return op.name in _PURE or op.name.startswith(("arith.", "math.", "simd."))


def is_plain(op: Operation) -> bool:
    """Whether nothing but its loads and stores ties it to its place among the other ops."""
    return op.name in _PLAIN or is_pure(op)


def is_known(op: Operation) -> bool:
    """Whether `dependences` sees all that it does to memory."""
    return is_plain(op) or op.name in EXITS or op.name in _ORDERED


def counter_of(op: Operation) -> SSAValue:
    return body_of(op).args[0]


def is_counted(op: Operation) -> bool:
    """Whether it is an `scf.for` on `i64` with a step of 1, as all that the front end makes are."""
    is_for = op.name == FOR and op.operands[2].type == builtin.i64
    return is_for and constant_of(op.operands[2]) == 1


def is_loop(op: Operation) -> bool:
    if op.name != WHILE:
        return op.name == FOR
    passing = blocks_of(op)[1]
    only = terminator_of(passing)
    return only.prev_op is None and tuple(only.operands) == passing.args[: len(only.operands)]


def carried_of(op: Operation) -> list[Carried]:
    """An `scf.while` may have further results, which it does not carry."""
    body = body_of(op)
    yielded = terminator_of(body).operands
    if op.name == FOR:
        return list(map(Carried, op.operands[3:], body.args[1:], yielded, op.results))
    return list(map(Carried, op.operands, body.args, yielded[1:], op.results))


def sources_of(value: SSAValue) -> list[SSAValue]:
    """The values of which it is one, in an order that is the same for all values of its op."""
    holder = holder_of(value)
    if holder is None:
        return []
    if holder.name == "arith.select":
        return list(holder.operands[1:])
    if holder.name == IF:
        index = tuple(holder.results).index(value)
        return [terminator_of(block).operands[index] for block in blocks_of(holder)]
    if is_loop(holder):
        for carried in carried_of(holder):
            if value is carried.argument or value is carried.result:
                return [carried.initial, carried.following]
    return []


def state_of(op: Operation) -> Operation | None:
    """The state at the start of each trip. The loops of an array operation have none."""
    first = body_of(op).first_op
    return first if first is not None and first.name == STATE else None


def entry_state(op: Operation) -> Operation:
    """A new op, in no block yet, with the state before a loop that has a state."""
    state = state_of(op)
    assert state is not None
    first = op.operands if op.name == WHILE else (op.operands[0], *op.operands[3:])
    starts: dict[SSAValue, SSAValue] = dict(zip(body_of(op).args, first))
    return copy_of(state, [starts.get(value, value) for value in state.operands])


def may_guess_before(op: Operation) -> bool:
    """Whether a check with the loop's `entry_state` may be put before it."""
    return is_loop(op) and loop.CAREFUL not in op.attributes and state_of(op) is not None


def copy_of(op: Operation, operands: list[SSAValue]) -> Operation:
    """Of an op without regions."""
    return type(op).create(
        operands=operands,
        result_types=op.result_types,
        properties=op.properties,
        attributes=op.attributes,
        location=op.location,
    )


def is_poll(op: Operation) -> bool:
    """Whether it is a state that no op uses. Only an interrupt shows it, and nothing resumes it."""
    return op.name == STATE and op.results[0].first_use is None
