from collections import defaultdict
from dataclasses import dataclass

from xdsl.builder import Builder
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import dist, trace
from ...dialects.building import OpBuilder
from ...dialects.extents import estimate
from ...dialects.mesh import Entry, Mesh, Placement
from ...dialects.trace_composites import CompositeOp
from ...dialects.shaped import DistTensorType, dist_type, shaped, tensor_type
from ..rewriting import unexpected
from .splits import (
    allows,
    global_functions,
    operand_entry,
    operand_placements,
    result_entry,
    result_placement,
    split_factor,
)


def _stated(value: SSAValue) -> Placement | None:
    return value.type.data.placement if isinstance(value.type, DistTensorType) else None


def _reduced(placement: Placement) -> Placement:
    return Placement(tuple(e if isinstance(e, int) else None for e in placement.entries))


def _traffic(value: SSAValue, old: Entry, new: Entry, ranks: int) -> float:
    """Roughly the bytes that a rank receives when one axis changes its entry."""
    if old == new or old is None:
        return 0
    size = estimate(shaped(value).bytes)
    if isinstance(old, str):
        return size if isinstance(new, int) else 2 * size
    return size / ranks if isinstance(new, int) else size


class _Propagation:
    def __init__(self, function: func.FuncOp, mesh_name: str, mesh: Mesh) -> None:
        self.function, self.mesh_name, self.mesh = function, mesh_name, mesh
        self.axes = range(len(mesh.shape))
        self._annotate_stated_results()
        self.ops = list(function.body.ops)
        self.rules = {op: op.rules() for op in self.ops if isinstance(op, trace.FactoredOp)}
        self.splits: dict[Operation, list[int | None]] = {}
        self.placements = {arg: _stated(arg) or Placement.replicated(mesh) for arg in self._args()}
        self.hints: dict[tuple[SSAValue, int], int] = {}
        self.uses: dict[SSAValue, list[Placement]] = defaultdict(list)
        self.sealed: set[SSAValue] = set()

    def _args(self) -> list[SSAValue]:
        return list(self.function.args)

    def _annotate_stated_results(self) -> None:
        for op in list(self.function.body.ops):
            if isinstance(op, CompositeOp):
                raise unexpected(op, PropagatePass.name, "trace-decompose")
            if not isinstance(op, trace.FactoredOp | dist.PlacingOp | func.ReturnOp):
                raise unexpected(op, PropagatePass.name)
            for result in op.results if isinstance(op, trace.FactoredOp) else ():
                if _stated(result) is not None:
                    build = OpBuilder(Builder(InsertPoint.after(op)), op.location)
                    annotation = build.create(dist.AnnotateOp, (), result.type)
                    result.replace_all_uses_with(annotation.result)
                    plain = tensor_type(*shaped(result))
                    annotation.operands = [Rewriter.replace_value_with_new_type(result, plain)]

    def gather_hints(self) -> None:
        """Backwards: the splits that later annotations would like, to settle conflicts."""
        for op in reversed(self.ops):
            for axis in self.axes:
                if isinstance(op, dist.AnnotateOp):
                    entry = op.result.type.data.placement.entries[axis]
                    wished = [entry]
                elif isinstance(op, trace.FactoredOp):
                    rule = self.rules[op][0]
                    factor = split_factor(rule.result, self.hints.get((op.results[0], axis)))
                    wished = [operand_entry(factors, factor) for factors in rule.operands]
                else:
                    continue
                for operand, entry in zip(op.operands, wished):
                    if isinstance(entry, int):
                        self.hints.setdefault((operand, axis), entry)

    def forward(self) -> None:
        """Each op follows the split of an operand, the cheapest one if they disagree."""
        for op in self.ops:
            if isinstance(op, dist.PlacingOp):
                self.placements[op.result] = op.result.type.data.placement
            elif isinstance(op, trace.FactoredOp):
                split = self.splits[op] = [None for _ in self.axes]
                for axis in self.axes:
                    split[axis] = self._cheapest(op, axis)
                self._place_results(op)

    def _place_results(self, op: trace.FactoredOp) -> None:
        for result, rule in zip(op.results, self.rules[op]):
            self.placements[result] = result_placement(rule, self.splits[op])

    def _cheapest(self, op: trace.FactoredOp, axis: int) -> int | None:
        rule, ranks = self.rules[op][0], self.mesh.shape[axis]
        entries = [_reduced(self.placements[operand]).entries[axis] for operand in op.operands]
        candidates = [
            factor
            for factor in dict.fromkeys(map(split_factor, rule.operands, entries))
            if factor is not None and allows(rule, self.splits[op], axis, factor, self.mesh)
        ]
        if len(candidates) < 2:
            return next(iter(candidates), None)

        def cost(factor: int) -> float:
            moves = sum(
                _traffic(operand, entry, operand_entry(factors, factor), ranks)
                for operand, entry, factors in zip(op.operands, entries, rule.operands)
            )
            for result, own in zip(op.results, self.rules[op]):
                entry = result_entry(own, factor)
                wanted = self.hints.get((result, axis), entry if isinstance(entry, int) else None)
                moves += _traffic(result, entry, wanted, ranks)
            return moves

        return min(candidates, key=cost)

    def backward(self) -> None:
        """Split replicated work whose users all want one same split. This never adds traffic."""
        for op in reversed(self.ops):
            if isinstance(op, trace.FactoredOp):
                self._narrow(op)
            elif isinstance(op, dist.RedistributeOp):
                self.sealed.add(op.inputs[0])
            for operand, placement in zip(op.operands, self._wanted(op)):
                self.uses[operand].append(placement)
        for arg in self._args():
            for axis in self.axes if _stated(arg) is None else ():
                dim = self._agreed_split(arg, axis)
                self.placements[arg] = self.placements[arg].with_entry([axis], dim)

    def _narrow(self, op: trace.FactoredOp) -> None:
        rules, split = self.rules[op], self.splits[op]
        for axis in self.axes:
            if any(isinstance(self.placements[v].entries[axis], int) for v in op.operands):
                continue
            factor, *others = {
                split_factor(rule.result, self._agreed_split(result, axis))
                for result, rule in zip(op.results, rules)
            }
            if factor is not None and not others and allows(rules[0], split, axis, factor, self.mesh):
                split[axis] = factor
                self._place_results(op)

    def _agreed_split(self, value: SSAValue, axis: int) -> int | None:
        uses = self.uses[value]
        dim = uses[0].entries[axis] if uses and value not in self.sealed else None
        if not isinstance(dim, int):
            return None
        # The split must cut the present shard further, and be a step towards every use.
        axes = (*self.placements[value].axes_of(dim), axis)
        return dim if all(use.axes_of(dim)[: len(axes)] == axes for use in uses) else None

    def _wanted(self, op: Operation) -> list[Placement]:
        if isinstance(op, trace.FactoredOp):
            return operand_placements(self.rules[op][0], self.splits[op])
        if isinstance(op, dist.PlacingOp):
            return [op.result.type.data.placement]
        return [_stated(value) or _reduced(self.placements[value]) for value in op.operands]

    def rewrite(self) -> None:
        """State every placement in a type, and every move in a `dist.redistribute`."""
        plan = [(op, list(op.operands), self._wanted(op)) for op in self.ops]
        copies: dict[SSAValue, dict[Placement, SSAValue]] = {}

        def place(value: SSAValue) -> None:
            placement = self.placements[value]
            type_ = dist_type(shaped(value), self.mesh_name, placement)
            copies[value] = {placement: Rewriter.replace_value_with_new_type(value, type_)}

        def moved(value: SSAValue, target: Placement, build: OpBuilder) -> SSAValue:
            if target not in copies[value]:
                source = self.placements[value]
                shared = _reduced(source)
                if len(set(self.uses[value])) > 1 and target not in (shared, source):
                    source = shared  # Reduce once for all uses.
                type_ = dist_type(shaped(value), self.mesh_name, target)
                operand = moved(value, source, build)
                copies[value][target] = build.value(dist.RedistributeOp, (operand,), type_)
            return copies[value][target]

        for arg in self._args():
            place(arg)
        for op, operands, placements in plan:
            build = OpBuilder(Builder(InsertPoint.before(op)), op.location)
            op.operands = [moved(v, p, build) for v, p in zip(operands, placements)]
            if isinstance(op, dist.PlacingOp):
                copies[op.result] = {placements[0]: op.operands[0]}
                Rewriter.replace_op(op, (), op.operands)
            elif isinstance(op, trace.FactoredOp):
                for result in list(op.results):
                    place(result)
        self.function.update_function_type()


@dataclass(frozen=True)
class PropagatePass(ModulePass):
    """Gives every value of a function on a mesh a placement, working in both directions.

    Stated placements are kept. Afterwards each trace op can run on its operands' shards as they
    are, and all movement is in `dist.redistribute` ops. Composites must be decomposed.
    """

    name = "dist-propagate"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function, mesh_name, mesh in global_functions(op):
            propagation = _Propagation(function, mesh_name, mesh)
            propagation.gather_hints()
            propagation.forward()
            propagation.backward()
            propagation.rewrite()
