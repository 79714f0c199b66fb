"""The reverse sweep: goes back through a function's ops, and emits the ops of the gradient."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from xdsl.builder import Builder
from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.dist import ops as dist
from ...dialects.dist.calls import CallLocalOp, find_callee, is_per_shard
from ...dialects.interfaces import Cotangent, Differentiable, Live, Mask, SparseCotangent
from ...dialects.stack.ops import STACK, EmptyOp, PopOp, PushOp, is_stack
from ...dialects.support.building import find_function, refuse
from ...dialects.support.control_flow import RegionOp, is_scalar
from ...dialects.support.mesh import Placement
from ...dialects.support.shaped import dist_type, dtype_of, held_as, shape_of, shaped
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.cotangents import cotangent_dtype, no_gradient, wide
from ...dialects.trace.derivatives import power_vjp
from ...dialects.trace.gradients import MarkerOp
from ...dialects.trace.scalars import ItemOp
from ...dialects.trace.ufuncs import is_function, minus
from ..rewriting import SymbolNames, builder_before
from .activity import activated_by, active_operands, first_obstacle, useful_within
from .regions import Nest, Pairs, Reversal, cotangent_type
from .sums import ReshapedCotangent, dense_sum, fills, in_fewer_passes


def _union(build: TraceBuilder, first: Mask, second: Mask) -> Mask:
    if isinstance(first, SSAValue) and isinstance(second, SSAValue):
        return first if first is second else build.apply("bitwise_or", first, second)
    return Live.EVERYWHERE if Live.EVERYWHERE in (first, second) else Live.WHERE_NONZERO


def _through_root(
    build: TraceBuilder, op: Operation, cotangent: SSAValue, number: int
) -> tuple[SSAValue, SSAValue] | None:
    """For a power of a square root, as of a norm: the root's operand and its cotangent.

    One step at a time, that would be zero times infinity where the root is zero.
    """
    root = op.operands[number]
    if not is_function(root.owner, "sqrt") or root.type != op.results[0].type:
        return None
    if is_function(op, "square", "multiply") and all(x is root for x in op.operands):
        found = wide(build, cotangent) / len(op.operands)
    elif is_function(op, "power") and number == 0:
        half, less = wide(build, op.operands[1]) / 2, minus(build, op.operands[1], 2)
        found = power_vjp(wide(build, cotangent), wide(build, root), half, less)
    else:
        return None
    assert isinstance(root.owner, Operation)
    return root.owner.operands[0], found.value


def _conjugated(build: TraceBuilder, x: SSAValue) -> SSAValue:
    return build.apply("conjugate", x) if dtype_of(x).kind == "c" else x


def _used_twice(stack: SSAValue) -> Exception:
    user = next(iter(stack.uses)).operation
    return refuse(user, "a gradient passes only through a stack that is used once")


def _dual_type(op: Operation, value: SSAValue, mesh: str) -> Attribute:
    """Of the cotangent of a per-shard function's operand or result.

    Copies are each given a term of it, and the terms of a sum are each given all of it.
    """
    placement = dist.stated_placement(value) or Placement.replicated(dist.find_mesh(op, mesh))
    if placement.reduction not in (None, "sum"):
        raise no_gradient(op)
    dual = placement.reduced().with_entry(placement.axes_of(None), "sum")
    return dist_type(shaped(value), mesh, dual)


class Twins:
    """A module's functions that go back through others, for the calls that are not inlined."""

    def __init__(self, module: ModuleOp) -> None:
        self.names = SymbolNames(module.ops)
        self.made: dict[Hashable, func.FuncOp] = {}

    def copy_of(self, callee: func.FuncOp) -> func.FuncOp:
        twin = callee.clone()
        twin.sym_name = StringAttr(self.names.fresh(f"{callee.sym_name.data}.pullback"))
        Rewriter.insert_op(twin, InsertPoint.after(callee))
        return twin


class Sweep:
    """Computes the gradients of one pullback, or goes back through one block for it."""

    def __init__(self, build: TraceBuilder, twins: Twins, nest: Nest | None = None) -> None:
        self.build, self.twins = build, twins
        self._nest = nest
        """What the block lies in, if it is that of a loop or a branch."""
        self._active: set[SSAValue] = set()
        self._after_products: set[SSAValue] = set()
        """The values whose cotangents will reach a matrix product. Only they need masks."""
        self._dense: dict[SSAValue, SSAValue] = {}
        """For each value, the sum of the dense cotangents that its users have given so far."""
        self._masks: dict[SSAValue, Mask] = {}
        """Of those sums."""
        self._sparse: dict[SSAValue, list[tuple[SparseCotangent, Mask]]] = defaultdict(list)

    def gradients(
        self, ops: Sequence[Operation], cotangents: Pairs, variables: Sequence[SSAValue]
    ) -> list[SSAValue]:
        """`ops` are all that lie between the variables and the values that have cotangents."""
        build = self.build
        self._go_back(ops, cotangents, variables, conjugates=True)
        sums = {x: _conjugated(build, self._narrow_sum(x)) for x in dict.fromkeys(variables)}
        return [sums[variable] for variable in variables]

    def cotangents(
        self, ops: Sequence[Operation], cotangents: Pairs, variables: Sequence[SSAValue]
    ) -> list[SSAValue]:
        """The same on behalf of another sweep, so that they stay wide and conjugated."""
        self._go_back(ops, cotangents, variables, conjugates=False)
        return [self._sum(variable)[0] for variable in variables]

    def _go_back(
        self,
        ops: Sequence[Operation],
        cotangents: Pairs,
        variables: Sequence[SSAValue],
        conjugates: bool,
    ) -> None:
        build, place = self.build, self.build.location
        self._active.update(variables)
        between: list[tuple[Operation, list[SSAValue]]] = []
        for op in ops:
            # A variable is active already, and counts as independent of what it is made from.
            if outputs := [x for x in activated_by(op, self._active) if x not in self._active]:
                between.append((op, outputs))
                self._active.update(outputs)
                if isinstance(op, trace.MatmulOp) or self._after_products & {*op.operands}:
                    self._after_products.update(outputs)
        for value, cotangent in cotangents:
            if value in self._active:
                mask = Live.EVERYWHERE if trace.splat_of(cotangent) else Live.WHERE_NONZERO
                self._add(value, _conjugated(build, cotangent) if conjugates else cotangent, mask)
        for op, outputs in reversed(between):
            if reached := [x for x in outputs if x in self._dense or x in self._sparse]:
                build.location = op.location
                self._step_back(op, reached)
        build.location = place

    def _sum(self, value: SSAValue) -> tuple[SSAValue, Mask]:
        if is_stack(value):  # Its cotangent is a stack of its elements' cotangents.
            stack = self._dense.pop(value, None) or self.build.value(EmptyOp, (), STACK)
            return stack, Live.WHERE_NONZERO
        pairs, mask = self._sparse.pop(value, []), self._masks.pop(value, Live.WHERE_NONZERO)
        sparse = [cotangent for cotangent, _ in pairs]
        if pairs and mask is not Live.EVERYWHERE:
            are_live = all(known is Live.EVERYWHERE for _, known in pairs)
            is_filled = are_live and fills(sparse, shape_of(value))
            mask = Live.EVERYWHERE if is_filled else Live.WHERE_NONZERO
        dense = self._dense.pop(value, None)
        if self._nest is not None:  # Only a loop repays the larger kernels.
            dense, sparse = in_fewer_passes(self.build, dense, sparse)
        return dense_sum(self.build, value, dense, sparse), mask

    def _narrow_sum(self, value: SSAValue) -> SSAValue:
        return self.build.cast(self._sum(value)[0], dtype_of(value))

    def _add(self, value: SSAValue, cotangent: Cotangent, mask: Mask = Live.WHERE_NONZERO) -> None:
        if not isinstance(cotangent, SSAValue):
            self._sparse[value].append((cotangent, mask))
            return
        if is_stack(value):
            if self._dense.setdefault(value, cotangent) is not cotangent:
                raise _used_twice(value)
            return
        cotangent = self.build.cast(cotangent, cotangent_dtype(value))
        if value in self._dense:
            cotangent = self.build.apply("add", self._dense[value], cotangent)
            mask = _union(self.build, self._masks[value], mask)
        self._dense[value] = cotangent
        self._masks[value] = mask if value in self._after_products else Live.WHERE_NONZERO

    def _step_back(self, op: Operation, reached: Sequence[SSAValue]) -> None:
        wanted = active_operands(op, self._active)
        if isinstance(op, CallLocalOp) and is_per_shard(find_callee(op)):
            return self._through_shards(op, reached, wanted)
        if isinstance(op, RegionOp):
            return self._through_regions(op, reached)
        if isinstance(op, func.CallOp):
            return self._through_call(op, reached, wanted)
        if isinstance(op, PushOp | PopOp):
            return self._through_stack(op)
        if (
            self._nest
            and isinstance(op, trace.ReshapeOp | MarkerOp)
            and op.result not in self._dense
        ):
            return self._pass_on_sparse(op.result, op.operands[wanted[0]])
        if not isinstance(op, Differentiable):
            raise no_gradient(first_obstacle(op, self._active))
        build, (g, mask) = self.build, self._sum(op.results[0])
        # Rows are read from the cotangent before they are cleared in it, so that it needs no copy.
        for number in reversed(wanted) if isinstance(op, trace.ScatterOp) else wanted:
            operand = op.operands[number]
            shortcut = _through_root(build, op, g, number)
            if shortcut is not None and shortcut[0] in self._active:
                operand, cotangent = shortcut
            elif (cotangent := op.masked_vjp(build, g, number, mask)) is None:
                continue
            if isinstance(cotangent, SSAValue) and shape_of(cotangent) != shape_of(operand):
                found = f"has shape {shape_of(cotangent)}, not {shape_of(operand)}"
                raise refuse(op, f"the vjp of {op.name} for operand {number} {found}")
            if operand in self._after_products:
                self._add(operand, cotangent, op.operand_mask(build, g, number, mask))
            else:
                self._add(operand, cotangent)

    def _pass_on_sparse(self, view: SSAValue, operand: SSAValue) -> None:
        """A dense cotangent would cost each trip of a loop the whole table."""
        for cotangent, _ in self._sparse.pop(view):
            self._add(operand, ReshapedCotangent(cotangent, shape_of(view)))

    def _through_stack(self, op: PushOp | PopOp) -> None:
        """A push goes back as a pop, and a pop as a push."""
        cotangents = [self._sum(result)[0] for result in op.results]
        if isinstance(op, PopOp):
            return self._add(op.inputs[0], self.build.value(PushOp, cotangents, STACK))
        types = list(map(cotangent_type, op.inputs))
        pop = self.build.insert(PopOp.create(operands=cotangents, result_types=types))
        for operand, cotangent in zip(op.inputs, pop.results):
            self._add(operand, cotangent)

    def _through_regions(self, op: RegionOp, reached: Sequence[SSAValue]) -> None:
        if op.is_ancestor(self.build.builder.insertion_point.block):
            problem = "a gradient cannot pass through the earlier trips of the loop that it lies in"
            raise refuse(op, f"{problem}; put its trace.variable inside the loop too")
        useful = useful_within(op, self._active, reached)
        if scalars := [value for value in useful if is_scalar(value.type)]:
            items = (x.owner for x in (*scalars, *self._active) if isinstance(x.owner, ItemOp))
            raise no_gradient(next(items, op))
        nest = self._nest or Nest()
        reversal = Reversal(
            op, useful, nest, lambda build, *rest: Sweep(build, self.twins, nest).cotangents(*rest)
        )
        cotangents = [self._sum(result)[0] for result in reversal.results]
        totals: dict[SSAValue, SSAValue] = {}
        for value in reversal.captured:
            is_begun = value in self._dense or value in self._sparse
            if is_begun or not isinstance(op, scf.IfOp):
                if is_stack(value):
                    raise _used_twice(value)
                totals[value] = self._sum(value)[0]
        backward = reversal.emit(self.build, cotangents, totals)
        for value, cotangent in zip((*reversal.operands, *reversal.captured), backward.results):
            self._add(value, cotangent)
        if self._nest is None:
            nest.finish(op, backward)

    def _through_call(
        self, op: func.CallOp, reached: Sequence[SSAValue], wanted: Sequence[int]
    ) -> None:
        """The twin takes the arguments again, and repeats what it needs of the callee."""
        callee, given = find_function(op, op.callee), [op.results.index(x) for x in reached]
        if len(callee.body.blocks) != 1:
            raise no_gradient(op)
        if (twin := self.twins.made.get(key := (callee, tuple(given), tuple(wanted)))) is None:
            twin = self.twins.made[key] = self.twins.copy_of(callee)
            twin.sym_visibility, block = StringAttr("private"), twin.body.block
            *ops, returned = block.ops
            values = [returned.operands[number] for number in given]
            pairs = [(x, block.insert_arg(cotangent_type(x), len(block.args))) for x in values]
            inner = Sweep(builder_before(returned, TraceBuilder), self.twins)
            returned.operands = inner.cotangents(ops, pairs, [block.args[n] for n in wanted])
            twin.update_function_type()
        operands = [*op.operands, *(self._sum(result)[0] for result in reached)]
        call = func.CallOp(twin.sym_name.data, operands, twin.function_type.outputs.data)
        for number, cotangent in zip(wanted, self.build.insert(call).results):
            self._add(op.operands[number], cotangent)

    def _through_shards(
        self, op: CallLocalOp, reached: Sequence[SSAValue], wanted: Sequence[int]
    ) -> None:
        """The new function repeats the old. Once both are inlined, the repeated ops are shared."""
        callee, mesh = find_callee(op), held_as(op.results[0]).mesh
        assert isinstance(callee, func.FuncOp)
        twin = self.twins.copy_of(callee)
        block = twin.body.block
        *ops, returned = block.ops
        inner = TraceBuilder(Builder(InsertPoint.before(returned)), op.location)
        # This sweep's cotangents are conjugated already.
        pairs = [
            (value, _conjugated(inner, block.insert_arg(value.type, len(block.args))))
            for result, value in zip(op.results, returned.operands)
            if result in reached
        ]
        found = Sweep(inner, self.twins).gradients(ops, pairs, [block.args[n] for n in wanted])
        returned.operands = [_conjugated(inner, gradient) for gradient in found]
        twin.update_function_type()
        cotangents = [
            self.build.value(dist.RedistributeOp, [self._narrow_sum(x)], _dual_type(op, x, mesh))
            for x in reached
        ]
        call = CallLocalOp.create(
            operands=[*op.operands, *cotangents],
            result_types=[_dual_type(op, op.operands[number], mesh) for number in wanted],
            properties={"callee": SymbolRefAttr(twin.sym_name)},
        )
        for number, cotangent in zip(wanted, self.build.insert(call).results):
            self._add(op.operands[number], cotangent)
