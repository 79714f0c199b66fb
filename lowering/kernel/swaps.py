"""Replaces the copies in loops by swaps of two buffers, which the loops then carry.

A *move* is a copy whose source is not read again before it is overwritten. In its place, source and
target can trade their memory. So both become *variables*, which name one buffer now and another
later, and which are passed through loops and branches as any variable is in SSA form:

    scf.for ... {                        %r:2 = scf.for ... iter_args(%now = %a, %next = %spare) {
      %t = kernel.alloc                    stencil of %now to %next
      stencil of %a to %t                  scf.yield %next, %now
      copy %t to %a                      }
    }                                    copy %r#0 to a new buffer, which stands for %a from here on

That one copy follows the outermost loop or branch, here called the *nest*. It ends the doubt about
which buffer is which, so each can be a result, or share a slot, as before.

A copy whose source is then mostly overwritten is a move too, once the border is copied back.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

from xdsl.dialects import builtin, func, scf
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.kernel import ops as kernel
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.ops import Access, MapOp, root_of, written_buffers
from ...dialects.kernel.tiles import TilesOp
from ...dialects.kernel.views import View, as_floats, copied, copy_box
from ...dialects.simd.builder import ScalarBuilder
from ...dialects.support.control_flow import RegionOp, inner_blocks
from ...dialects.support.extents import Shape
from ...dialects.support.mesh import Box
from ...dialects.support.shaped import shape_of, shaped
from ..rewriting import builder_after, builder_before, rebuilt, with_nested
from .copies import WRITE_BACK, Copy, as_copy, is_in_loop, is_local, large_window, visited_box
from .order import Order, lifetime_events
from .parts import set_accesses

OrderOf = Callable[[Block | None], Order]
Writes = Mapping[SSAValue, Sequence[tuple[Operation, Box]]]
"""For some arguments, each op that writes one, with the box that it writes."""


def _copy(build: KernelBuilder, source: SSAValue, target: SSAValue, box: Box | None = None) -> None:
    """Between buffers of one type."""
    starts, counts = box or Box.whole(shape_of(source))
    if shaped(source).dtype.kind == "c":
        source, target = as_floats(build, source), as_floats(build, target)
        starts, counts = (*starts, 0), (*counts, 2)
    if 0 not in counts:
        copy_box(build, counts, Access(source, starts), Access(target, starts))


def _copy_border(before: Operation, source: SSAValue, target: SSAValue, window: Box) -> None:
    """All that lies outside the window, as two slabs for each dimension."""
    build, rest = builder_before(before, KernelBuilder), Box.whole(shape_of(source))
    for dim, (start, count, extent) in enumerate(zip(*window, shape_of(source))):
        _copy(build, source, target, rest.with_range(dim, 0, start))
        _copy(build, source, target, rest.with_range(dim, start + count, extent - start - count))
        rest = rest.with_range(dim, start, count)


def _can_shift(buffer: SSAValue) -> bool:
    """Whether every use says which element it means."""
    return all(
        _can_shift(op.body.block.args[number])
        if isinstance(op, TilesOp)
        else isinstance(op, MapOp) and None not in op.accesses[number].at
        for op, number in ((use.operation, use.index) for use in buffer.uses)
    )


def _shift(buffer: SSAValue, larger: SSAValue, starts: Shape) -> SSAValue:
    """Give the buffer the type of a larger one, in which its elements lie from `starts` on."""
    for op, number in [(use.operation, use.index) for use in buffer.uses]:
        if isinstance(op, TilesOp):
            _shift(op.body.block.args[number], larger, starts)
        elif isinstance(op, MapOp):
            accesses = op.accesses
            at = tuple(entry + start for entry, start in zip(accesses[number].position, starts))
            accesses[number] = Access(buffer, at)
            set_accesses(op, accesses)
    return Rewriter.replace_value_with_new_type(buffer, larger.type)


def _widen(move: Copy) -> Copy:
    """Compute a window in a buffer like its target, and add the border: then all of it can move."""
    if move.window is None:
        return move
    source = _shift(move.source, move.target, move.window.starts)
    _copy_border(move.op, move.target, source, move.window)
    return move._replace(source=source)


def _is_plain(copy: Copy) -> bool:
    return copy.window is None and copy.source.type == copy.target.type


def _overwritten_window(root: SSAValue, op: Operation | None, order: Order) -> Box | None:
    """Most of a root, if from this op on kernels overwrite that before any reads it."""
    while isinstance(op, MapOp) and op.parent is not None:
        access, *others = (access for access in op.accesses if root_of(access.buffer) is root)
        if others or access not in op.outs:
            return None
        if (window := large_window(op, access)) is not None:
            return window
        op = order.next_touch(root, op)
    return None


def narrow_to_border(copy: Copy, order: Order) -> bool:
    """Of a whole copy, keep only the border if the next kernels overwrite all within that."""
    window = _overwritten_window(copy.target, order.next_touch(copy.target, copy.op), order)
    if window is None or not _is_plain(copy):
        return False
    _copy_border(copy.op, copy.source, copy.target, window)
    Rewriter.erase_op(copy.op)
    return True


def _is_dead_after(root: SSAValue, op: Operation, order_of: OrderOf) -> bool:
    """Whether its life ends, or a whole copy overwrites it, before anything reads it again."""
    if (following := order_of(op.parent).next_touch(root, op)) is not None:
        copy = as_copy(following)
        return copy is not None and copy.target is root and copy.window is None
    holder = op.parent_op()
    return is_local(root, op.parent) or (
        isinstance(holder, scf.IfOp) and _is_dead_after(root, holder, order_of)
    )


def _writes_in(nest: Operation) -> Iterator[tuple[Operation, SSAValue]]:
    for op in with_nested(nest):
        for buffer in () if isinstance(op, RegionOp) else written_buffers(op):
            yield op, root_of(buffer)


def _written_boxes(op: Operation, root: SSAValue) -> list[Box | None]:
    """None stands for a write that is no box."""
    if (copy := as_copy(op)) is not None and copy.window is None:
        return [Box.whole(shape_of(root))]
    if not isinstance(op, MapOp):
        return [None]
    return [
        None if op.masked_store(number) else visited_box(op, out)
        for number, out in enumerate(op.outs)
        if root_of(out.buffer) is root
    ]


def _argument_writes(nest: Operation) -> Writes:
    """The arguments of which the nest writes only boxes.

    Such an argument's variable may live in other memory, and those boxes are stored after the nest.
    So no other element is stored, and a nest that fails has stored nothing.
    """
    writes, irregular = defaultdict[SSAValue, list[tuple[Operation, Box]]](list), set[SSAValue]()
    for op, root in _writes_in(nest):
        for box in _written_boxes(op, root) if isinstance(root.owner, Block) else ():
            if box is None:
                irregular.add(root)
            else:
                writes[root].append((op, box))
    return {root: boxes for root, boxes in writes.items() if root not in irregular}


def _find_moves(copies: Sequence[Copy], order_of: OrderOf) -> list[Copy]:
    """A window must be one that can be widened."""
    counts = Counter(root for copy in copies for root in copy.roots)

    def can_widen(copy: Copy) -> bool:
        source = copy.source
        return is_local(source, copy.op.parent) and counts[source] == 1 and _can_shift(source)

    return [
        copy
        for copy in copies
        if _is_dead_after(copy.source, copy.op, order_of)
        and (copy.window is None or can_widen(copy))
    ]


def _restore_border(copy: Copy, order: Order) -> bool:
    """Make a move of a snapshot such as `old = u.copy()`, if most of `u` is overwritten next.

    The copy first sinks past the ops that only read `u`, as those of a halo exchange do.
    """
    (source, target), position = copy.roots, order.positions[copy.op]
    writers = [order.ops[later] for later in order.writes[source] if later > position]
    if not writers or not _is_plain(copy):
        return False
    first = min(
        writers[0], order.next_touch(target, copy.op) or writers[0], key=order.positions.__getitem__
    )
    touch = (
        first
        if order.positions[first] in order.touches[source]
        else order.next_touch(source, first)
    )
    if (window := _overwritten_window(source, touch, order)) is None:
        return False
    copy.op.detach()
    Rewriter.insert_op(copy.op, InsertPoint.before(first))
    _copy_border(first, target, source, window)
    return True


def _spares(nest: Operation, variables: Container[SSAValue]) -> dict[SSAValue, SSAValue]:
    """For each variable allocated in the nest, a buffer from before it that they take in turns."""
    build, spares = builder_before(nest, KernelBuilder), dict[SSAValue, SSAValue]()
    free: dict[Attribute, list[SSAValue]] = defaultdict(list)
    for root, is_start in chain.from_iterable(map(lifetime_events, inner_blocks(nest))):
        if root in variables and is_start:
            unused = free[root.type]
            spares[root] = unused.pop() if unused else build.alloc(*shaped(root))
            spares[root].name_hint = "spare"
        elif root in variables:
            free[root.type].append(spares[root])
    return spares


class _Written(NamedTuple):
    """A variable of type i1: whether the nest has written this box of an argument yet."""

    argument: SSAValue
    box: Box


_Variable = SSAValue | _Written


def _flag(op: Operation, is_set: bool) -> SSAValue:
    return builder_before(op, ScalarBuilder).constant(is_set, builtin.i1)


class _Variables:
    """Visits the ops of a function in order, and knows the value of each variable on the way."""

    def __init__(self) -> None:
        self._values: dict[_Variable, SSAValue] = {}
        self._spares: dict[SSAValue, SSAValue] = {}
        self._swaps: dict[Operation, tuple[SSAValue, ...]] = {}
        self._changed: dict[Operation, dict[_Variable, None]] = defaultdict(dict)
        """The variables that each op changes, itself or in its regions."""

    def _note_change(self, op: Operation | None, variable: _Variable) -> None:
        while op is not None:
            self._changed[op][variable] = None
            op = op.parent_op()

    def swap_in(
        self,
        nest: Operation,
        moves: Sequence[Copy],
        writes: Writes,
        needed: Container[SSAValue],
    ) -> None:
        """`writes` says what to store of arguments, and `needed` what is used after the nest."""
        roots = dict.fromkeys(root for move in moves for root in move.roots)
        self._spares = _spares(nest, roots)
        variables = dict.fromkeys(self._spares.get(root, root) for root in roots)
        for move in moves:
            self._swaps[move.op] = tuple(self._spares.get(root, root) for root in move.roots)
            for variable in self._swaps[move.op]:
                self._note_change(move.op, variable)
        flags, build = dict[_Written, None](), builder_before(nest, KernelBuilder)
        for root in variables:
            self._values.setdefault(root, root)
            if root in writes:
                self._values[root] = copied(build, View.of(root), *shaped(root))
            for op, box in writes.get(root, ()):
                flags[_Written(root, box)] = None
                self._note_change(op, _Written(root, box))
        for flag in flags:
            self._values[flag] = _flag(nest, False)

        build = builder_after(nest, KernelBuilder)
        self.visit(nest)
        for flag in flags:
            root, block = flag.argument, Block()
            _copy(KernelBuilder(block, nest.location), self._values[root], root, flag.box)
            block.add_op(scf.YieldOp())
            store = build.insert(scf.IfOp(self._values.pop(flag), (), Region(block)))
            store.attributes[WRITE_BACK] = builtin.UnitAttr()
        for root in variables:
            last = self._values.pop(root)
            if root in needed and root not in writes:
                self._values[root] = copied(build, View.of(last), *shaped(root))
                self._values[root].name_hint = root.name_hint

    def visit(self, op: Operation) -> None:
        if isinstance(op, RegionOp):
            self._carry_through(op, list(self._changed.get(op, ())))
            return
        for variable in self._changed.get(op, ()):
            if isinstance(variable, _Written):
                self._values[variable] = _flag(op, True)
        if op in self._swaps:
            first, second = self._swaps[op]
            values = self._seen_as(op, second, first), self._seen_as(op, first, second)
            self._values[first], self._values[second] = values
            Rewriter.erase_op(op)
        elif self._values and not isinstance(op, kernel.ViewOp):
            renamed = {buffer: self._renamed(op, buffer) for buffer in dict.fromkeys(op.operands)}
            op.operands = [renamed[buffer] for buffer in op.operands]

    def _seen_as(self, op: Operation, variable: SSAValue, like: SSAValue) -> SSAValue:
        return builder_before(op, KernelBuilder).view(self._values[variable], *shaped(like))

    def _renamed(self, op: Operation, operand: SSAValue) -> SSAValue:
        """A view is made anew, as the variable may have changed since the old one was."""
        variable = self._spares.get(root := root_of(operand), root)
        return self._seen_as(op, variable, operand) if variable in self._values else operand

    def _carry_through(self, op: RegionOp, variables: Sequence[_Variable]) -> None:
        """Visit the regions, and have the op carry and give the variables that they change."""
        firsts, is_branch = [self._values[x] for x in variables], isinstance(op, scf.IfOp)
        if variables and not op.regions[-1].blocks:
            op.regions[-1].add_block(Block([scf.YieldOp()]))
        for block in inner_blocks(op):
            for variable, first in zip(variables, firsts):
                carried = first if is_branch else block.insert_arg(first.type, len(block.args))
                self._values[variable] = carried
            *ops, end = block.ops
            for nested in ops:
                self.visit(nested)
            end.operands = [*end.operands, *(self._values[x] for x in variables)]
        if not variables:
            return
        operands = [*op.operands, *(() if is_branch else firsts)]
        new = rebuilt(op, operands, [value.type for value in (*op.results, *firsts)])
        self._values.update(zip(variables, new.results[len(op.results) :]))
        Rewriter.replace_op(op, new, new.results[: len(op.results)])


def swap_buffers(function: func.FuncOp) -> None:
    """The function must not carry buffers yet."""
    variables, order_of = _Variables(), cache(Order)
    touches = order_of(function.body.block).touches
    for position, op in enumerate(order_of(function.body.block).ops):
        candidates = (as_copy(x) for x in with_nested(op) if x.parent and is_in_loop(x.parent))
        if not (copies := [copy for copy in candidates if copy is not None]):
            variables.visit(op)
            continue
        writes = _argument_writes(op)
        movable = [
            copy
            for copy in copies
            if all(isinstance(root.owner, kernel.AllocOp) or root in writes for root in copy.roots)
        ]
        moves = [copy for copy in _find_moves(copies, order_of) if copy in movable]
        for copy in (copy for copy in copies if copy not in moves):
            order = order_of(copy.op.parent)
            if narrow_to_border(copy, order):
                order_of.cache_clear()
            elif copy in movable and _restore_border(copy, order):
                moves.append(copy)
                order_of.cache_clear()
        needed = {x for move in moves for x in move.roots if touches[x][-1:] > [position]}
        variables.swap_in(op, list(map(_widen, moves)), writes, needed)
