"""Tells a person how a program lies on its meshes, and what that costs."""

from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from itertools import chain
from os.path import basename
from textwrap import indent
from typing import Any

from xdsl.context import Context
from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass, PassPipeline
from xdsl.printer import Printer

from ...dialects.coll import ops as coll
from ...dialects.coll.exchange import ExchangeOp
from ...dialects.dist import ops as dist
from ...dialects.support.control_flow import RegionOp, nested_ops
from ...dialects.support.errors import line_at, location_of
from ...dialects.support.extents import evaluate_all, symbol, symbols_of
from ...dialects.support.mesh import Mesh
from ...dialects.support.shaped import DistTensorType, held_as, is_shaped, shape_of
from ...dialects.support.sizes import ranges_at
from ...dialects.support.syntax import ExtentsAttr
from ...dialects.verify import function_mesh
from ...lowering.coll import cost
from ...lowering.coll.memory import Memory, memory
from ...lowering.coll.merge import MergePass
from ...lowering.dist.control_flow import call_tree, defined_values, tensors_in, trip_count
from ...lowering.dist.meshes import global_functions, whole_gathers
from ...lowering.pipelines import steps
from ...lowering.rewriting import entry_functions
from .placement import listed_devices, picture

MOST_GROUPS = 16  # Rows of ranks with equal figures, so that the table fits on a screen.
MOST_SOURCE = 72  # Characters of a quoted line, so that a row does not wrap.


def _table(title: str, heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    listed = [heads, *rows]
    cells = [[f"{x:,}" if isinstance(x, int) else str(x) for x in row] for row in listed]
    widths = [max(map(len, column)) for column in zip(*cells)]
    aligns = [str.rjust if isinstance(x, int) else str.ljust for x in listed[-1]]
    lines = (
        "  ".join(f(text, n) for f, text, n in zip(aligns, row, widths)).rstrip() for row in cells
    )
    return f"{title}\n" + indent("\n".join(lines) if listed[1:] else "none", "  ")


def _line(op: Operation, with_source: bool = True) -> str:
    if (place := location_of(op)) is None:
        return ""
    source = line_at(place).strip() if with_source else ""
    shown = source if len(source) <= MOST_SOURCE else source[: MOST_SOURCE - 3] + "..."
    return f"{basename(place.file)}:{place.line}  {shown}"


def _ops(function: func.FuncOp) -> list[Operation]:
    """It and each function that it calls, with the ops inside them."""
    return [op for callee in call_tree(function) for op in (callee, *nested_ops(callee.body.block))]


def _names(function: func.FuncOp) -> dict[SSAValue, str]:
    """As the `dist` level prints them. Those in a callee follow its name."""
    names: dict[SSAValue, str] = {}
    for callee in call_tree(function):
        printer = Printer(StringIO())
        prefix = "" if callee is function else f"@{callee.sym_name.data} "
        for op in (callee, *nested_ops(callee.body.block)):
            names |= {x: f"{prefix}%{printer.print_ssa_value(x)}" for x in defined_values(op)}
    return names


def _placements(function: func.FuncOp, meshes: Sequence[str]) -> Iterator[str]:
    names = _names(function)

    def described(value: SSAValue) -> tuple[str, ...]:
        tensor, mesh, placement = held_as(value)
        return names[value], str(tensor), f"{placement}" + f" on @{mesh}" * (len(meshes) > 1)

    rows: list[tuple[str, ...]] = []
    for op in _ops(function):
        origin = ("argument", "") if isinstance(op, func.FuncOp) else (op.name, _line(op, False))
        rows += ((*described(x), *origin) for x in defined_values(op) if is_shaped(x.type))
    yield _table("Placements", ("value", "type", "placement", "op", "line"), rows)

    gathers = [(*described(op.inputs[0]), _line(op)) for op in whole_gathers(function)]
    yield _table("Whole tensors that are gathered", ("value", "type", "from", "line"), gathers)


def _pictures(function: func.FuncOp, sizes: cost.SymbolValues) -> Iterator[str]:
    """One for all arguments and results of a type."""
    names, terminator = _names(function), function.body.block.last_op
    assert terminator is not None
    labels: dict[DistTensorType, list[str]] = {}
    results = ((f"result {number}", value) for number, value in enumerate(terminator.operands))
    for label, value in (*((names[argument], argument) for argument in function.args), *results):
        labels.setdefault(DistTensorType(held_as(value)), []).append(label)
    for type_, listed in labels.items():
        tensor, mesh, placement = type_.data
        if placement.split_axes:
            who = ", ".join(listed[:4]) + f" and {len(listed) - 4} more" * (len(listed) > 4)
            shape = evaluate_all(tensor.shape, sizes)
            drawn = picture(shape, placement, dist.find_mesh(function, mesh))
            yield f"{who}: {tensor}, {placement}\n{indent(drawn, '  ')}"


def _group(op: coll.CollectiveOp) -> str:
    if isinstance(op, ExchangeOp) and dist.spanned_mesh(op) is not None:
        return f"@{op.source.data.tensor.mesh} to @{op.target.data.tensor.mesh}"
    names = dist.find_mesh(op, op.mesh_name()).names
    return ", ".join(names[axis] if names else f"axis {axis}" for axis in op.group_axes())


def _collectives(function: func.FuncOp, mesh: Mesh, sizes: cost.SymbolValues) -> str:
    collectives = list(cost.received(function, mesh, sizes))
    repeats = any(runs != 1 for *_, runs in collectives)
    rows = [
        (
            " ".join(filter(None, (op.name.removeprefix("coll."), op.reduction_name()))),
            _group(op),
            round(max(received.values())),
            *[runs] * repeats,
            _line(op),
        )
        for op, received, runs in collectives
    ]
    title = "Collectives, with the most bytes that a rank receives"
    return _table(title, ("kind", "over", "bytes", *["times"] * repeats, "line"), rows)


def _assumptions(function: func.FuncOp) -> Iterator[str]:
    rows = [
        (op.name, "both arms run" if isinstance(op, scf.IfOp) else "one trip", _line(op))
        for op in _ops(function)
        if isinstance(op, RegionOp) and (isinstance(op, scf.IfOp) or trip_count(op) is None)
    ]
    if rows:
        yield _table("What the figures assume", ("op", "assumed", "line"), rows)


def _ranks(
    per_rank: func.FuncOp, on_buffers: func.FuncOp, mesh: Mesh, sizes: cost.SymbolValues
) -> str:
    figures = zip(
        cost.traffic(per_rank, mesh, sizes),
        cost.flops(per_rank, mesh, sizes),
        memory(on_buffers, mesh, sizes),
    )
    alike: dict[tuple[int, int, Memory], list[int]] = {}
    for figure, device in zip(figures, mesh.devices):
        alike.setdefault(figure, []).append(device)
    rows: list[tuple[Any, ...]] = [
        (listed_devices(devices), *used, sum(used), received, flops)
        for (received, flops, used), devices in alike.items()
    ]
    if len(rows) > MOST_GROUPS:
        most = (max(column) for column in list(zip(*rows))[1:])
        rows[MOST_GROUPS - 1 :] = [("at most", *most)]
    heads = ("device", "arguments", "results", "intermediates", "memory", "received", "flops")
    return _table("Bytes and matrix-product operations of each rank", heads, rows)


def _typical_sizes(function: func.FuncOp) -> dict[str, int]:
    shapes = [shape_of(x) for callee in call_tree(function) for x in tensors_in(callee)]
    stated = (attribute for op in _ops(function) for attribute in op.properties.values())
    shapes += (attribute.data for attribute in stated if isinstance(attribute, ExtentsAttr))
    names = sorted(symbols_of(*chain(*shapes)))
    return {name: ranges_at(function).typical(symbol(name)) for name in names}


def _lowered(module: ModuleOp, passes: Iterable[ModulePass]) -> ModuleOp:
    copy = module.clone()
    PassPipeline(tuple(passes)).apply(Context(), copy)
    return copy


def to_report(module: ModuleOp) -> str:
    """Of a module at the `dist` level."""
    # Before merging, each collective has the one line that causes it.
    per_rank = _lowered(module, (step for step in steps("coll") if not isinstance(step, MergePass)))
    levels = [
        {function.sym_name.data: function for function in entry_functions(lowered)}
        for lowered in (per_rank, _lowered(per_rank, steps("kernel")))
    ]
    parts: list[str] = []
    for function, meshes in global_functions(module):
        name, sizes = function.sym_name.data, _typical_sizes(function)
        on_shards, on_buffers = (level[name] for level in levels)
        found = function_mesh(on_shards)
        assert found is not None
        listed = " and ".join(f"@{mesh} = {dist.find_mesh(module, mesh)}" for mesh in meshes)
        assumed = "".join(f", with {name} = {size}" for name, size in sizes.items())
        placements, gathers = _placements(function, meshes)
        parts.append(f"@{name} on {listed}{assumed}")
        parts += [_collectives(on_shards, found[1], sizes), gathers]
        parts += [_ranks(on_shards, on_buffers, found[1], sizes), *_assumptions(function)]
        parts += [*_pictures(function, sizes), placements]
    return "\n\n".join(parts or ["No function is in global view on a mesh."]) + "\n"


def placed_report(module: ModuleOp) -> str:
    """Places the module if it is not placed yet."""
    return to_report(_lowered(module, steps("dist")))
