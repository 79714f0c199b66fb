"""The machines that collectives are planned for: a model of GPU nodes, or MPI's hosts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute
from xdsl.irdl import IRDLOperation, irdl_op_definition, opt_prop_def, prop_def

from ..support.building import refuse
from ..support.syntax import NumberAttr, NumbersAttr, ValidatedOp

ROUTES = ("local", "memory", "port", "switch")


def _common_nodes(
    groups: Iterable[Iterable[int]], node_of: Callable[[int], int]
) -> tuple[int, ...] | None:
    """The node of each member of groups that run one program, or None if all share one.

    Two members count as sharing a node only if they do in every group.
    """
    members = list(zip(*(map(node_of, group) for group in groups)))
    numbers = {nodes: number for number, nodes in enumerate(dict.fromkeys(members))}
    return tuple(map(numbers.__getitem__, members)) if len(numbers) > 1 else None


class Speed(NamedTuple):
    nanoseconds: int
    megabytes_per_second: int  # Of each rank, in each direction.


class Topology(NamedTuple):
    """The defaults are round numbers for one node of GPUs, and are not measurements."""

    ranks_per_node: int | None = None
    local: Speed = Speed(100, 1_000_000)
    memory: Speed = Speed(1_000, 250_000)
    port: Speed = Speed(5_000, 40_000)
    switch: Speed | None = None

    def nodes_of(self, groups: Iterable[Iterable[int]]) -> tuple[int, ...] | None:
        size = self.ranks_per_node
        return _common_nodes(groups, lambda device: device // size) if size else None


@irdl_op_definition
class TopologyOp(ValidatedOp):
    """Makes the compiler choose each algorithm by a model. A route has `[ns, MB/s]`."""

    name = "chunk.topology"
    ranks_per_node = opt_prop_def(NumberAttr)
    local = prop_def(NumbersAttr)
    memory = prop_def(NumbersAttr)
    port = prop_def(NumbersAttr)
    switch = opt_prop_def(NumbersAttr)
    assembly_format = (
        "(`ranks_per_node` $ranks_per_node^)? `local` $local `memory` $memory `port` $port "
        "(`switch` $switch^)? attr-dict"
    )

    @staticmethod
    def of(topology: Topology) -> TopologyOp:
        properties: dict[str, Attribute] = {
            name: NumberAttr(value) if isinstance(value, int) else NumbersAttr(tuple(value))
            for name, value in topology._asdict().items()
            if value is not None
        }
        return TopologyOp.create(properties=properties)

    @property
    def topology(self) -> Topology:
        local, memory, port = (Speed(*route.data) for route in (self.local, self.memory, self.port))
        size = self.ranks_per_node and self.ranks_per_node.data
        return Topology(size, local, memory, port, self.switch and Speed(*self.switch.data))

    def validate(self) -> None:
        if self.ranks_per_node is not None and self.ranks_per_node.data < 1:
            raise ValueError("a node has one rank or more")
        for route in (self.local, self.memory, self.port, self.switch):
            if route and (len(route.data) != 2 or route.data[0] < 0 or route.data[1] < 1):
                raise ValueError("expected [nanoseconds, megabytes per second] for each route")


@irdl_op_definition
class HostsOp(IRDLOperation):
    """The host of each device, for MPI ranks. Only those of one host share memory."""

    name = "chunk.hosts"
    hosts = prop_def(NumbersAttr)
    assembly_format = "$hosts attr-dict"

    def nodes_of(self, groups: Iterable[Iterable[int]]) -> tuple[int, ...] | None:
        try:
            return _common_nodes(groups, self.hosts.data.__getitem__)
        except IndexError:
            raise refuse(self, "a mesh has a device that is not listed here") from None


def hosts_of(module: ModuleOp) -> HostsOp | None:
    return next((op for op in module.ops if isinstance(op, HostsOp)), None)
