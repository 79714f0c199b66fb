"""Says how a whole program launches its plans: in which order, on which ranks, with what data."""

from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.target import Target

from ...dialects.chunk.ops import LaunchOp, ProgramOp, launches_of
from ...dialects.dist.ops import find_mesh
from ...dialects.support.building import location_of
from ...dialects.support.extents import Extent, substitute, total
from ...dialects.support.mesh import coordinate_values, device_groups, rank_groups
from .writer import FORMAT_VERSION, Json, plan_text, plans_by_symbol


def _member(launch: LaunchOp, legal: ProgramOp, number: int, place: tuple[int, ...]) -> Json:
    def value(extent: Extent) -> int | str:
        known = substitute(extent, coordinate_values(place))
        return known if isinstance(known, int) else str(known)

    entry, own, padded = Json(), launch.find_program().ranks[number], legal.ranks[number]
    for buffer, name, stated in (("i", "input", launch.sent), ("o", "output", launch.received)):
        lengths, room = (
            own.lengths(buffer) if stated is None else stated.data,
            padded.lengths(buffer),
        )
        entry[f"{name}_elements"] = list(map(value, lengths))
        entry[f"{name}_stride"] = value(total(room[: len(room) // max(len(lengths), 1)]))
        entry[f"{name}_bytes"] = value(total(room) * legal.dtype.data.itemsize)
    return entry


def _launch(launch: LaunchOp, legal: ProgramOp, plan: Json) -> Json:
    mesh, axes = find_mesh(launch, launch.mesh.string_value()), launch.axes.data
    function, place = launch.parent_op(), location_of(launch)
    return {
        "function": function and function.properties["sym_name"].data,  # pyright: ignore[reportAttributeAccessIssue]
        "location": place and str(place),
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
    plans = plans_by_symbol(module)
    launches = [_launch(op, *plans[op.program.string_value()]) for op in launches_of(module)]
    return {"version": FORMAT_VERSION, "launches": launches}


@dataclass(frozen=True)
class ManifestTarget(Target):
    name = "manifest"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        print(plan_text(to_manifest(module)), file=output)
