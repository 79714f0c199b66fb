"""The topology and the plans that a user gives to the compiler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .files import Given, text_and_name

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp


class Planning:
    """It holds only text, which keys the disk cache, and so a hit there needs no xDSL."""

    def __init__(self, topology: Given | None = None, plans: Sequence[Any] = ()) -> None:
        if not isinstance(plans, list | tuple):
            raise TypeError("plans is a list")
        self._topology = None if topology is None else text_and_name(topology, "topology")
        self._plans = [
            (plan.ir(), f"<{plan.name}>", True)
            if hasattr(plan, "ir")
            else (*text_and_name(plan, "plan"), False)
            for plan in plans
        ]

    @property
    def key(self) -> str:
        return repr((self._topology and self._topology[0], [text for text, *_ in self._plans]))

    def add_to(self, module: ModuleOp) -> ModuleOp:
        if self._topology is None and not self._plans:
            return module
        from xdsl.dialects.builtin import StringAttr, UnitAttr

        from ...dialects.chunk.ops import PREFERRED
        from ...dialects.chunk.topology import TopologyOp
        from ...lowering.rewriting import SymbolNames
        from ...targets.plan.topology_reader import read_topology
        from .plan import parse_plans

        names, block = SymbolNames(module.ops), module.body.block
        if self._topology is not None:
            for stated in [op for op in module.ops if isinstance(op, TopologyOp)]:
                stated.detach()
            block.add_op(TopologyOp.of(read_topology(*self._topology)))
        for text, name, is_ir in self._plans:
            for plan in parse_plans(text, name, is_ir):
                program = plan._proved().clone()
                program.sym_name = StringAttr(names.fresh(f"plan.{program.sym_name.data}"))
                program.attributes[PREFERRED] = UnitAttr()
                block.add_op(program)
        return module
