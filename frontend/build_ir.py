"""Turns the recorder's tuples into a module at the `trace` level."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ..dialects import dist, trace
from ..dialects.building import OpBuilder, location_attr
from ..dialects.literal import LiteralAttr
from ..dialects.shaped import Shaped, dist_type, tensor_type
from ..dialects.syntax import ExtentsAttr, NumberAttr, NumbersAttr, WordAttr
from .generalize import Pattern
from .segment import Structure

MESH_NAME = "mesh"

_OPS: dict[str, type[Operation]] = {
    op.name.partition(".")[2]: op
    for op in (*trace.Trace.operations, dist.AnnotateOp, dist.RedistributeOp)
}


def _attribute(name: str, value: Any) -> Attribute:
    if isinstance(value, str):
        return StringAttr(value) if name == "subscripts" else WordAttr(value)
    return NumberAttr(value) if isinstance(value, int) else NumbersAttr(value)


def _name_hint(path: str | None) -> str | None:
    """`p['blocks'][0]['w']` becomes `p.blocks.0.w`."""
    hint = ".".join(re.findall(r"\w+", path or "", re.ASCII))
    return hint if SSAValue.is_valid_name(hint) else None


def build_module(
    structure: Structure, pattern: Pattern, kept: Collection[int], input_names: Sequence[str | None]
) -> ModuleOp:
    """`@main` takes the `kept` inputs, and then the scalars that the pattern leaves open."""
    block = Block()
    build = OpBuilder(block)
    extents, scalars, names = iter(pattern.extents()), iter(pattern.scalars), iter(input_names)
    values: dict[int, SSAValue] = {}
    input_count = 0
    for node, step in enumerate(structure.steps):
        shape = tuple(next(extents) if extent is None else extent for extent in step.shape)
        settings = dict(step.properties)
        placement = settings.pop("placement", None)
        properties = {name: _attribute(name, value) for name, value in settings.items()}
        if step.name == "slice":
            properties["starts"] = ExtentsAttr(tuple(next(extents) for _ in shape))
        scalar = next(scalars) if step.name == "constant" else None
        name = next(names) if step.name == "input" else None
        if node not in kept:
            continue
        type_ = tensor_type(shape, step.dtype)
        if placement is not None:
            type_ = dist_type(Shaped(shape, step.dtype), MESH_NAME, placement)
        if step.name == "input":
            values[node] = block.insert_arg(type_, input_count)
            values[node].name_hint = _name_hint(name)
            input_count += 1
        elif step.name == "constant" and scalar is None:
            values[node] = block.insert_arg(type_, len(block.args))
        else:
            if scalar is not None:
                properties["value"] = LiteralAttr.of(np.frombuffer(scalar, step.dtype)[0])
            build.location = location_attr(step.location)
            operands = [values[operand] for operand in step.operands]
            values[node] = build.value(_OPS[step.name], operands, type_, **properties)
    results = [values[node] for node in structure.outputs]
    build.create(func.ReturnOp, results)
    function = func.FuncOp("main", (block.arg_types, [v.type for v in results]), Region(block))
    function.location = next((op.location for op in block.ops), build.location)
    mesh = [] if structure.mesh is None else [dist.MeshOp.of(MESH_NAME, structure.mesh)]
    return ModuleOp([*mesh, function])
