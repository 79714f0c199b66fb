"""Cuts a function on several meshes into functions on one each, with exchanges between them."""

from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects.coll import ops as coll
from ...dialects.coll.exchange import ExchangeOp, LayoutAttr
from ...dialects.dist import ops as dist
from ...dialects.support.building import OpBuilder
from ...dialects.support.layouts import Layout
from ...dialects.support.mesh import joint_mesh, same_grid
from ...dialects.support.shaped import dist_type, held_as, tensor_type
from ..rewriting import SymbolNames, replace_body


def _home(value: SSAValue, op: Operation) -> str:
    return dist.mesh_name(op, held_as(value).mesh)


def _crosses(op: Operation) -> bool:
    return isinstance(op, dist.RedistributeOp) and _home(op.inputs[0], op) != _home(op.result, op)


def _cross_reduced(op: Operation) -> None:
    """Only whole elements pass between meshes."""
    build, value = OpBuilder(Builder(InsertPoint.before(op)), op.location), op.operands[0]
    for tensor, mesh, placement in (held_as(value), held_as(op.results[0])):
        type_ = dist_type(tensor, mesh, placement.reduced())
        if type_ not in (value.type, op.results[0].type):
            value = build.value(dist.RedistributeOp, (value,), type_)
    op.operands = [value]


class _Stages:
    def __init__(self, function: func.FuncOp, module: ModuleOp, meshes: list[str]) -> None:
        self.function, self.module, self.names = function, module, SymbolNames(module.ops)
        self.ranks = joint_mesh(dist.find_mesh(module, name) for name in meshes)
        self.block = Block(arg_types=[self._local(argument) for argument in function.args])
        self.build = OpBuilder(self.block)
        self.values: dict[SSAValue, SSAValue] = dict(zip(function.args, self.block.args))
        self.waiting: dict[str, list[Operation]] = {}
        self.stages: list[tuple[func.FuncOp, str]] = []

    def _local(self, value: SSAValue) -> Attribute:
        return tensor_type(*dist.local_shaped(value.type, self.module, self.ranks))

    def _outline(self, mesh: str, ops: list[Operation]) -> None:
        inside = set(ops)
        inputs = list(dict.fromkeys(x for op in ops for x in op.operands if x.owner not in inside))
        results = [x for op in ops for x in op.results]
        outputs = [x for x in results if any(use.operation not in inside for use in x.uses)]
        if not outputs:
            return
        body = Block(arg_types=[value.type for value in inputs])
        values: dict[SSAValue, SSAValue] = dict(zip(inputs, body.args))
        for old, new in values.items():
            new.name_hint = old.name_hint
        body.add_ops(op.clone(values) for op in ops)
        OpBuilder(body, ops[-1].location).create(func.ReturnOp, [values[x] for x in outputs])
        name = self.names.fresh(f"{self.function.sym_name.data}.{mesh}")
        types = (body.arg_types, [value.type for value in outputs])
        stage = func.FuncOp(name, types, Region(body), "private")
        stage.location = self.build.location = ops[0].location
        self.module.body.block.insert_op_before(stage, self.function)
        self.stages.append((stage, mesh))
        run = coll.RunOp.create(
            operands=[self.values[value] for value in inputs],
            result_types=list(map(self._local, outputs)),
            properties={"callee": SymbolRefAttr(name), "mesh": SymbolRefAttr(mesh)},
        )
        self.values |= zip(outputs, self.build.insert(run).results)

    def _layout(self, value: SSAValue) -> LayoutAttr:
        tensor, name, placement = held_as(value)
        layout = Layout.of(tensor.shape, placement, dist.find_mesh(self.module, name))
        return LayoutAttr.of(layout, held_as(value))

    def add(self, op: Operation) -> None:
        if op.results and not _crosses(op):
            self.waiting.setdefault(_home(op.results[0], op), []).append(op)
            return
        # Other meshes work meanwhile, unless all that they have so far is constants.
        for mesh, ops in list(self.waiting.items()):
            is_needed = any(x.owner in ops for x in op.operands)
            if is_needed or any(x in self.values for own in ops for x in own.operands):
                self._outline(mesh, self.waiting.pop(mesh))
        operands, self.build.location = [self.values[x] for x in op.operands], op.location
        if not op.results:
            self.build.create(func.ReturnOp, operands)
            return
        source, target = self._layout(op.operands[0]), self._layout(op.results[0])
        self.values[op.results[0]] = self.build.value(
            ExchangeOp, operands, self._local(op.results[0]), source=source, target=target
        )

    def ranks_name(self) -> str:
        for declared in dist.declared_meshes(self.module):
            if same_grid(declared.mesh, self.ranks):
                return declared.sym_name.data
        declaration = dist.MeshOp.of(self.names.fresh("all"), self.ranks)
        self.module.body.block.insert_op_after(declaration, dist.declared_meshes(self.module)[-1])
        return declaration.sym_name.data


def split_by_mesh(
    function: func.FuncOp, module: ModuleOp, meshes: list[str]
) -> list[tuple[func.FuncOp, str]]:
    """Make the function a per-rank one that runs the new functions, which are still global."""
    for op in filter(_crosses, list(function.body.ops)):
        _cross_reduced(op)
    stages = _Stages(function, module, meshes)
    for op in function.body.ops:
        stages.add(op)
    function.attributes[dist.SIGNATURE] = function.function_type
    function.attributes[dist.RANKS] = SymbolRefAttr(stages.ranks_name())
    replace_body(function, stages.block)
    return stages.stages
