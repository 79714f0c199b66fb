"""Turns the recorder's tuples into a module at the `trace` level."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import DictionaryAttr, IntegerAttr, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.ir import Region as IRRegion

from ...dialects.coll import ops as coll
from ...dialects.dist import ops as dist
from ...dialects.registry import Trace
from ...dialects.support.building import OpBuilder, location_attr
from ...dialects.support.in_place import IN_PLACE
from ...dialects.support.mesh import Mesh, same_grid
from ...dialects.support.shaped import Shaped, dist_type, tensor_type
from ...dialects.support.sizes import SIZES_SEEN
from ...dialects.support.syntax import ExtentAttr, ExtentsAttr, NumberAttr, NumbersAttr, WordAttr
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.gradients import PullbackOp, VariableOp
from ...lowering.rewriting import SymbolNames
from ..gufunc.core_ir import CoreCalls
from ..locations import locate
from .generalize import Specialization
from .job import Job
from .nesting import ARGUMENTS, REGION_OPS, Nesting, Region
from .region_ir import RegionOps
from .shard_ir import ShardFunctions
from .steps import OFFSET_OPS, RESULT_OPS, numbers_by_node

_OPS: dict[str, type[Operation]] = {
    op.name.partition(".")[2]: op
    for op in (*Trace.operations, dist.AnnotateOp, dist.RedistributeOp)
} | {
    "position": trace.IotaOp,
    "rank_variable": VariableOp,
    **{op.name: op for op in coll.GROUP_OPS},
}


def _attribute(name: str, value: Any) -> Attribute:
    if isinstance(value, Attribute):
        return value
    if name == "start":
        return ExtentAttr(value)
    if isinstance(value, str):
        return StringAttr(value) if name == "subscripts" else WordAttr(value)
    return NumberAttr(value) if isinstance(value, int) else NumbersAttr(value)


def _name_hint(path: str | None) -> str | None:
    """`p['blocks'][0]['w']` becomes `p.blocks.0.w`."""
    hint = ".".join(re.findall(r"\w+", path or "", re.ASCII))
    return hint if SSAValue.is_valid_name(hint) else None


class _Meshes:
    """Names each grid as it comes, unless the host has declared it."""

    def __init__(self, first: Mesh | None, host: ModuleOp, names: SymbolNames) -> None:
        self.declarations, self._first, self._names = list[dist.MeshOp](), first, names
        self._known = [(op.mesh, op.sym_name.data) for op in dist.declared_meshes(host)]
        if first is not None:
            self.name_of(first)

    def name_of(self, mesh: Mesh | None) -> str:
        """None is the call's own."""
        mesh = mesh or self._first
        assert mesh is not None
        name = next((name for known, name in self._known if same_grid(known, mesh)), None)
        if name is None:
            name = self._names.fresh(f"mesh{len(self._known) or ''}")
            self.declarations.append(dist.MeshOp.of(name, mesh))
            self._known.append((mesh, name))
        return name


class _Main:
    """Builds the body of `@main`."""

    def __init__(
        self, job: Job, pattern: Specialization, kept: Collection[int], host: ModuleOp
    ) -> None:
        names, self.block = SymbolNames(host.ops), Block()
        self.meshes, self.cores = _Meshes(job.structure.mesh, host, names), CoreCalls(names.fresh)
        self.build = TraceBuilder(self.block)
        self.shards = ShardFunctions(self.build, self.meshes.name_of, names.fresh)
        self.values: dict[int, Any] = {}
        """Of a step with several results, all of them."""
        self.arguments: dict[int, int] = {}
        """The position of each input."""
        self._job, self._steps, numbers = job, job.structure.steps, pattern.extents()
        extents, starts = iter(numbers), iter(numbers[len(numbers) - sum(map(len, job.starts)) :])
        self._shapes = [
            tuple(next(extents) if extent is None else extent for extent in op.outline)
            for op, *_ in self._steps
        ]
        self._numbers = numbers_by_node(
            self._steps,
            starts=[tuple(next(starts) for _ in each) for each in job.starts],
            scalars=pattern.scalars,
            inputs=job.input_names,
        )
        nodes = sorted(kept)
        self._add_arguments(nodes)
        nesting = Nesting(job.structure, nodes)
        self._regions = RegionOps(self._steps, nesting, self.values, self._fill)
        self._fill(nesting.top, self.build)

    def _type(self, node: int) -> Attribute:
        op, shape = self._steps[node][0], self._shapes[node]
        settings = dict(op.properties)
        if (placement := settings.get("placement")) is None:
            return tensor_type(shape, op.dtype)
        mesh_name = self.meshes.name_of(settings.get("mesh"))
        return dist_type(Shaped(shape, op.dtype), mesh_name, placement)

    def _add_arguments(self, nodes: list[int]) -> None:
        block, names = self.block, {node: self._steps[node][0].name for node in nodes}
        for node in (node for node in nodes if names[node] == "input"):
            self.arguments[node] = len(block.args)
            self.values[node] = block.insert_arg(self._type(node), len(block.args))
            self.values[node].name_hint = _name_hint(self._numbers[node])
        for node in nodes:
            if names[node] == "constant" and self._numbers[node] is None:
                self.values[node] = block.insert_arg(self._type(node), len(block.args))

    def _fill(self, region: Region, build: TraceBuilder) -> None:
        for node in region.nodes:
            build.location = location_attr(locate(self._job.sites[node]))
            if node not in self.values and self._steps[node][0].name not in ARGUMENTS:
                self.values[node] = self._value(node, build)

    def _value(self, node: int, build: TraceBuilder) -> Any:
        op, *operands = self._steps[node]
        name, settings = op.name, dict(op.properties)
        if name == "constant":
            return build.constant(np.frombuffer(self._numbers[node], op.dtype)[0])
        if name == "trips":
            return build.extent(self._numbers[node][0])
        if name == "pin":
            return self.values[operands[0]]
        if name in REGION_OPS:
            return self._regions.results_of(node, build)
        if name in OFFSET_OPS:
            settings[OFFSET_OPS[name]] = ExtentsAttr(self._numbers[node])
        if settings.pop("placement", None) is not None:
            settings.pop("mesh", None)
        return self._computed(node, [self.values[x] for x in operands], settings, build)

    def _computed(
        self, node: int, operands: list[Any], settings: dict[str, Any], build: OpBuilder
    ) -> Any:
        name, type_ = self._steps[node][0].name, self._type(node)
        mesh, shards = settings.pop("mesh", None), self.shards
        shards.outer = build
        if name in RESULT_OPS:
            return operands[0][settings["number"]]
        if name == "enter":
            return shards.entered(operands[0], type_)
        if name == "leave":
            return shards.call(operands, settings["types"], mesh)
        build, operands = shards.placed(name, operands)
        if name == "vectorize":
            core = settings["core"]
            # The steps of all results follow their call.
            shapes = self._shapes[node + 1 : node + 1 + len(core.dtypes)]
            return self.cores.call(build, core, operands, [*map(tensor_type, shapes, core.dtypes)])
        if name == "op":
            return settings["op"]._built(build, operands).results
        if name == "pullback":
            count = settings["count"]
            lists = [operands[:count], operands[count : 2 * count], operands[2 * count :]]
            types = [variable.type for variable in lists[2]]
            return build.insert(PullbackOp.build(operands=lists, result_types=[types])).results
        if name == "coll.shift":
            return shards.shifted(operands[0], mesh, **settings)
        properties = {key: _attribute(key, value) for key, value in settings.items()}
        if name.startswith("coll."):
            properties["mesh"] = SymbolRefAttr(self.meshes.name_of(mesh))
        return build.value(_OPS[name], operands, type_, **properties)


def build_module(
    job: Job, pattern: Specialization, kept: Collection[int], host: ModuleOp | None = None
) -> ModuleOp:
    """`@main` takes the `kept` inputs, and then the scalars that the pattern leaves open.

    If the ops are to move into a `host`, they use its meshes, and no name that it has.
    """
    structure, main = job.structure, _Main(job, pattern, kept, host or ModuleOp([]))
    block, build, values, arguments = main.block, main.build, main.values, main.arguments
    results = [values[node] for node in structure.outputs]
    build.create(func.ReturnOp, results)
    function = func.FuncOp("main", (block.arg_types, [v.type for v in results]), IRRegion(block))
    function.location = next((op.location for op in block.ops), build.location)
    if any(donor >= 0 for donor in structure.donors):
        positions = tuple(arguments.get(donor, -1) for donor in structure.donors)
        function.attributes[IN_PLACE] = NumbersAttr(positions)
    if seen := job.sizes_seen(pattern):
        sizes = {name: IntegerAttr(size, 64) for name, size in seen.items()}
        function.attributes[SIZES_SEEN] = DictionaryAttr(sizes)
    helpers = [*main.cores.declarations.values(), *main.shards.functions]
    return ModuleOp([*main.meshes.declarations, *helpers, function])


def module_as_seen(job: Job, also: Collection[int] = (), host: ModuleOp | None = None) -> ModuleOp:
    """With every number compiled in. `also` lists inputs to keep although nothing needs them."""
    pattern = Specialization.covering([job.sample])
    return build_module(job, pattern, job.structure.needed() | {*also}, host)
