"""Turns the recorder's tuples into a module at the `trace` level."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ...dialects import dist, trace
from ...dialects.building import OpBuilder, location_attr
from ...dialects.dtypes import part_dtype
from ...dialects.in_place import IN_PLACE
from ...dialects.literal import LiteralAttr
from ...dialects.registry import Trace
from ...dialects.shaped import Shaped, dist_type, tensor_type
from ...dialects.syntax import ExtentAttr, ExtentsAttr, NumberAttr, NumbersAttr, WordAttr
from ..vectorizing.core_ir import CoreCalls
from .generalize import Pattern
from .job import Job
from .locations import locate
from .segment import WINDOW_OPS

MESH_NAME = "mesh"

_OPS: dict[str, type[Operation]] = {
    op.name.partition(".")[2]: op
    for op in (*Trace.operations, dist.AnnotateOp, dist.RedistributeOp)
}


def _attribute(name: str, value: Any) -> Attribute:
    if name == "start":
        return ExtentAttr(value)
    if isinstance(value, str):
        return StringAttr(value) if name == "subscripts" else WordAttr(value)
    return NumberAttr(value) if isinstance(value, int) else NumbersAttr(value)


def _name_hint(path: str | None) -> str | None:
    """`p['blocks'][0]['w']` becomes `p.blocks.0.w`."""
    hint = ".".join(re.findall(r"\w+", path or "", re.ASCII))
    return hint if SSAValue.is_valid_name(hint) else None


def _constant(build: OpBuilder, number: Any) -> SSAValue:
    type_ = tensor_type((), number.dtype)
    if part_dtype(number.dtype) == number.dtype:
        return build.value(trace.ConstantOp, (), type_, value=LiteralAttr.of(number))
    parts = [_constant(build, part) for part in (number.real, number.imag)]
    return build.value(trace.ComplexOp, parts, type_)


def build_module(job: Job, pattern: Pattern, kept: Collection[int]) -> ModuleOp:
    """`@main` takes the `kept` inputs, and then the scalars that the pattern leaves open."""
    structure, block = job.structure, Block()
    build, numbers = OpBuilder(block), pattern.extents()
    extents, starts = iter(numbers), iter(numbers[len(numbers) - sum(map(len, job.starts)) :])
    scalars, names = iter(pattern.scalars), iter(job.input_names)
    values: dict[int, SSAValue] = {}
    arguments: dict[int, int] = {}
    calling: Any = None
    cores, result_types = CoreCalls(), list[Attribute]()
    for node, (op, *operands) in enumerate(structure.steps):
        shape = tuple(next(extents) if extent is None else extent for extent in op.pattern)
        settings = dict(op.properties)
        placement, core = settings.pop("placement", None), settings.pop("core", None)
        properties = {name: _attribute(name, value) for name, value in settings.items()}
        if op.name in WINDOW_OPS:
            properties[WINDOW_OPS[op.name]] = ExtentsAttr(tuple(next(starts) for _ in shape))
        scalar = next(scalars) if op.name == "constant" else None
        name = next(names) if op.name == "input" else None
        type_ = tensor_type(shape, op.dtype)
        if op.name == "vectorize":
            calling, result_types = core, []
        elif op.name == "result" and operands[0] in kept:
            # The steps of all results follow their call.
            result_types.append(type_)
            if len(result_types) == len(calling.dtypes):
                build.location = location_attr(locate(job.sites[node]))
                inputs = [values[operand] for operand in structure.steps[operands[0]][1:]]
                values.update(
                    enumerate(cores.call(build, calling, inputs, result_types), operands[0] + 1)
                )
        if node not in kept or op.name in ("vectorize", "result"):
            continue
        if placement is not None:
            type_ = dist_type(Shaped(shape, op.dtype), MESH_NAME, placement)
        build.location = location_attr(locate(job.sites[node]))
        if op.name == "input":
            arguments[node] = len(arguments)
            values[node] = block.insert_arg(type_, arguments[node])
            values[node].name_hint = _name_hint(name)
        elif scalar is not None:
            values[node] = _constant(build, np.frombuffer(scalar, op.dtype)[0])
        elif op.name == "constant":
            values[node] = block.insert_arg(type_, len(block.args))
        else:
            inputs = [values[operand] for operand in operands]
            values[node] = build.value(_OPS[op.name], inputs, type_, **properties)
    results = [values[node] for node in structure.outputs]
    build.create(func.ReturnOp, results)
    function = func.FuncOp("main", (block.arg_types, [v.type for v in results]), Region(block))
    function.location = next((op.location for op in block.ops), build.location)
    if any(home >= 0 for home in structure.homes):
        function.attributes[IN_PLACE] = NumbersAttr(
            tuple(arguments.get(n, -1) for n in structure.homes)
        )
    mesh = [] if structure.mesh is None else [dist.MeshOp.of(MESH_NAME, structure.mesh)]
    return ModuleOp([*mesh, *cores.declarations.values(), function])


def module_as_seen(job: Job, also: Collection[int] = ()) -> ModuleOp:
    """With every number compiled in. `also` lists inputs to keep although nothing needs them."""
    return build_module(job, Pattern.covering([job.sample]), job.structure.needed() | {*also})
