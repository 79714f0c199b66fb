"""Says how a whole program launches its plans: in which order, on which ranks, with what data.

A launch in a loop, a branch or a called function has the key `within`, which lists the ops around
it from the outermost inwards. It runs as often as they run it, and is listed once for each call.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from ...dialects.chunk.ops import LaunchOp, ProgramOp
from ...dialects.dist.ops import find_mesh
from ...dialects.kernel.functions import EnterOp
from ...dialects.support.building import find_function, refuse
from ...dialects.support.control_flow import RegionOp, nested_ops
from ...dialects.support.errors import location_of
from ...dialects.support.extents import Extent, substitute, total
from ...dialects.support.mesh import coordinate_values, device_groups, rank_groups
from ...lowering.dist.control_flow import trip_count
from ...lowering.rewriting import entry_functions
from .writer import FORMAT_VERSION, Json, plan_text, plans_by_symbol

MOST_NESTED_LAUNCHES = 100_000
"""Calls within calls multiply the entries, and this many already take tens of megabytes."""


class _Scope(NamedTuple):
    """A region of a loop or a branch, or else a call."""

    op: Operation
    region: str | None = None


class _Entry(NamedTuple):
    launch: LaunchOp
    function: func.FuncOp
    scopes: tuple[_Scope, ...] = ()


def _is_listed_at_call(call: EnterOp) -> bool:
    """A function that one of several meshes runs just once is listed by itself instead."""
    return call.mesh is None or not isinstance(call.parent_op(), func.FuncOp)


def _entries(module: ModuleOp) -> list[_Entry]:
    def of_block(block: Block, function: func.FuncOp) -> Iterator[_Entry]:
        for op in block.ops:
            if isinstance(op, LaunchOp):
                yield _Entry(op, function)
            elif isinstance(op, EnterOp) and _is_listed_at_call(op):
                if (callee := find_function(op, op.callee)) in unfinished:
                    raise refuse(op, f"this call of {op.callee} is recursive; write a loop")
                entries = of_function(callee)
                if len(entries) > MOST_NESTED_LAUNCHES:
                    raise refuse(op, f"a manifest cannot list a call's {len(entries)} launches")
                yield from (e._replace(scopes=(_Scope(op), *e.scopes)) for e in entries)
            elif isinstance(op, RegionOp):
                for (name, _), region in zip(op.get_irdl_definition().regions, op.regions):
                    scope = _Scope(op, name.removesuffix("_region"))
                    entries = (e for inner in region.blocks for e in of_block(inner, function))
                    yield from (e._replace(scopes=(scope, *e.scopes)) for e in entries)

    @cache
    def of_function(function: func.FuncOp) -> list[_Entry]:
        unfinished.add(function)
        entries = list(of_block(function.body.block, function))
        unfinished.remove(function)
        return entries

    functions, unfinished = list(entry_functions(module)), set[func.FuncOp]()
    calls = [op for f in functions for op in nested_ops(f.body.block) if isinstance(op, EnterOp)]
    inner = {call.callee.root_reference for call in calls if _is_listed_at_call(call)}
    inner -= {call.callee.root_reference for call in calls if not _is_listed_at_call(call)}
    return [e for f in functions if f.sym_name not in inner for e in of_function(f)]


def _within(scopes: tuple[_Scope, ...], ids: dict[object, int]) -> Iterator[Json]:
    """Launches in one loop, branch or call have the same `id` for it."""
    for depth, (op, region) in enumerate(scopes):
        number, place = ids.setdefault((scopes[:depth], op), len(ids)), location_of(op)
        entry: Json = {"op": op.name, "id": number, "location": place and str(place)}
        entry |= {} if region is None else {"region": region}
        yield entry | {"trips": trip_count(op)} if isinstance(op, scf.ForOp) else entry


def _member(launch: LaunchOp, legal: ProgramOp, number: int, place: tuple[int, ...]) -> Json:
    def value(extent: Extent) -> int | str:
        known = substitute(extent, coordinate_values(place))
        return known if isinstance(known, int) else str(known)

    entry, rank, padded_rank = Json(), launch.find_program().ranks[number], legal.ranks[number]
    for buffer, name, stated in (("i", "input", launch.sent), ("o", "output", launch.received)):
        lengths = rank.lengths(buffer) if stated is None else stated.data
        padded = padded_rank.lengths(buffer)
        entry[f"{name}_elements"] = list(map(value, lengths))
        entry[f"{name}_stride"] = value(total(padded[: len(padded) // max(len(lengths), 1)]))
        entry[f"{name}_bytes"] = value(total(padded) * legal.dtype.data.itemsize)
    return entry


def _launch(launch: LaunchOp, legal: ProgramOp, plan: Json) -> Json:
    mesh, axes = find_mesh(launch, launch.mesh.string_value()), launch.axes.data
    return {
        "location": (place := location_of(launch)) and str(place),
        "plan": plan["name"],
        "collective": legal.collective.data,
        "dtype": str(legal.dtype.data),
        "in_place": plan["inplace"],
        "groups": [
            [
                {"device": device, **_member(launch, legal, number, member)}
                for number, (device, member) in enumerate(zip(devices, members))
            ]
            for devices, members in zip(device_groups(mesh, axes), rank_groups(mesh, axes))
        ],
    }


def to_manifest(module: ModuleOp) -> Json:
    plans, launches, ids = plans_by_symbol(module), list[Json](), dict[object, int]()
    for launch, function, scopes in _entries(module):
        entry: Json = {"function": function.sym_name.data}
        entry |= {"within": list(_within(scopes, ids))} if scopes else {}
        launches.append(entry | _launch(launch, *plans[launch.program.string_value()]))
    return {"version": FORMAT_VERSION, "launches": launches}


def manifest_text(module: ModuleOp) -> str:
    return plan_text(to_manifest(module)) + "\n"
