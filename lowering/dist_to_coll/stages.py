"""Cuts a function on several meshes into *stages* on one mesh each, with exchanges in between."""

from xdsl.dialects import arith, builtin, func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.traits import is_side_effect_free

from ...dialects.coll import ops as coll
from ...dialects.coll.exchange import ExchangeOp, LayoutAttr
from ...dialects.dist import ops as dist
from ...dialects.support.building import OpBuilder
from ...dialects.support.control_flow import is_scalar, used_values
from ...dialects.support.layouts import Layout
from ...dialects.support.mesh import Placement, joint_mesh, same_grid
from ...dialects.support.shaped import Shaped, dist_type, dtype_of_element, held_as, tensor_type
from ...dialects.support.sizes import inherit_sizes
from ...dialects.trace.scalars import FromScalarOp, ItemOp
from ..dist.meshes import assign_meshes
from ..rewriting import SymbolNames, builder_before


def _crosses(op: Operation) -> bool:
    values = (op.inputs[0], op.result) if isinstance(op, dist.RedistributeOp) else ()
    return len({dist.mesh_name(op, held_as(value).mesh) for value in values}) > 1


def _cross_reduced(op: Operation) -> None:
    """Reduce a partial value before it leaves a mesh. One is made partial after it arrives."""
    build, value = builder_before(op, OpBuilder), op.operands[0]
    for tensor, mesh, placement in (held_as(value), held_as(op.results[0])):
        type_ = dist_type(tensor, mesh, placement.reduced())
        if type_ not in (value.type, op.results[0].type):
            value = build.value(dist.RedistributeOp, (value,), type_)
    op.operands = [value]


def _cast(build: OpBuilder, scalar: SSAValue, type_: Attribute) -> SSAValue:
    return scalar if scalar.type == type_ else build.insert(arith.IndexCastOp(scalar, type_)).result


def _element_type(scalar: SSAValue) -> Attribute:
    return builtin.i64 if isinstance(scalar.type, builtin.IndexType) else scalar.type


class _Stages:
    def __init__(
        self, function: func.FuncOp, module: ModuleOp, meshes: list[str], names: SymbolNames
    ) -> None:
        self.function, self.module, self.names = function, module, names
        self.ranks = joint_mesh(dist.find_mesh(module, name) for name in meshes)
        self.mesh_names = assign_meshes(function, meshes)
        self.block = Block(arg_types=[self._local(argument) for argument in function.args])
        self.build = OpBuilder(self.block)
        self.values: dict[SSAValue, SSAValue] = dict(zip(function.args, self.block.args))
        self.waiting: dict[str, list[Operation]] = {}
        self.stages: list[tuple[func.FuncOp, str]] = []

    def _passed_as(self, value: SSAValue) -> Attribute:
        """A scalar passes from one stage to the next as a replicated tensor."""
        if not is_scalar(value.type):
            return value.type
        mesh, tensor = self.mesh_names[value], Shaped((), dtype_of_element(_element_type(value)))
        return dist_type(tensor, mesh, Placement.replicated(dist.find_mesh(self.module, mesh)))

    def _local(self, value: SSAValue) -> Attribute:
        return tensor_type(*dist.local_shaped(self._passed_as(value), self.module, self.ranks))

    def _outline(self, mesh: str, ops: list[Operation]) -> None:
        inside, block = set(ops), self.function.body.block
        used = dict.fromkeys(x for op in ops for x in used_values(op) if x.owner not in inside)
        # Constants are copied, so that loops keep their constant bounds.
        constants = [x.owner for x in used if isinstance(x.owner, arith.ConstantOp)]
        inputs = [x for x in used if not isinstance(x.owner, arith.ConstantOp)]
        outputs = [
            x
            for op in ops
            for x in op.results
            if not isinstance(op, arith.ConstantOp)
            and any(block.find_ancestor_op_in_block(use.operation) not in inside for use in x.uses)
        ]
        if not outputs and all(map(is_side_effect_free, ops)):
            return
        body = Block(arg_types=list(map(self._passed_as, inputs)))
        build, values = OpBuilder(body, ops[0].location), dict[SSAValue, SSAValue]()
        for old, new in zip(inputs, body.args):
            new.name_hint, values[old] = old.name_hint, new
            if is_scalar(old.type):
                values[old] = _cast(build, build.value(ItemOp, [new], _element_type(old)), old.type)
        body.add_ops(op.clone(values) for op in (*constants, *ops))
        build.location = ops[-1].location
        for old in outputs:
            if is_scalar(old.type):
                element = _cast(build, values[old], _element_type(old))
                values[old] = build.value(FromScalarOp, [element], self._passed_as(old))
        build.create(func.ReturnOp, [values[x] for x in outputs])
        name = self.names.fresh(f"{self.function.sym_name.data}.{mesh}")
        types = (body.arg_types, list(map(self._passed_as, outputs)))
        stage = func.FuncOp(name, types, Region(body), "private")
        stage.location = self.build.location = ops[0].location
        inherit_sizes(stage, self.function)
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
        if not isinstance(op, func.ReturnOp) and not _crosses(op):
            self.waiting.setdefault(self.mesh_names[op], []).append(op)
            return
        # Other meshes work meanwhile, unless all that they have so far is constants.
        for mesh, ops in list(self.waiting.items()):
            is_needed = isinstance(op, func.ReturnOp) or any(x.owner in ops for x in op.operands)
            if is_needed or any(x in self.values for member in ops for x in used_values(member)):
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
    function: func.FuncOp, module: ModuleOp, meshes: list[str], names: SymbolNames
) -> list[tuple[func.FuncOp, str]]:
    """Make the function a per-rank one that runs the new functions, which are still global."""
    for op in filter(_crosses, list(function.body.ops)):
        _cross_reduced(op)
    stages = _Stages(function, module, meshes, names)
    for op in function.body.ops:
        stages.add(op)
    function.attributes[dist.SIGNATURE] = function.function_type
    function.attributes[dist.RANKS] = SymbolRefAttr(stages.ranks_name())
    for old, new in zip(function.args, stages.block.args):
        new.name_hint = old.name_hint
    function.detach_region(function.body).erase()
    function.add_region(Region(stages.block))
    function.update_function_type()
    return stages.stages
