"""The topology and the plans that a user gives to the compiler."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ...dialects.support.text_files import read_text

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from ...dialects.chunk.topology import Topology

Given = str | os.PathLike[str] | Mapping[str, Any]
"""A JSON file, or what it holds."""


def text_and_name(given: Given, what: str) -> tuple[str, str]:
    if isinstance(given, Mapping):
        return json.dumps(dict(given), indent=1), f"<{what}>"
    if not isinstance(given, str | os.PathLike):
        raise TypeError(f"a {what} is a path or a dict, not {given!r}")
    return read_text(given), os.fspath(given)


def load_topology(given: Given | None) -> Topology:
    from ...dialects.chunk.topology import Topology
    from ...targets.plan.topology_reader import read_topology

    if given is None or isinstance(given, Topology):
        return given or Topology()
    return read_topology(*text_and_name(given, "topology"))


class Planning:
    """It holds only text, which keys the disk cache, and so a hit there needs no xDSL."""

    def __init__(self, topology: Given | None = None, plans: Sequence[Any] = ()) -> None:
        if not isinstance(plans, list | tuple):
            raise TypeError("plans is a list")
        self._topology = None if topology is None else text_and_name(topology, "topology")
        self._plans = [
            (own.ir(), f"<{own.name}>", True)
            if hasattr(own, "ir")
            else (*text_and_name(own, "plan"), False)
            for own in plans
        ]

    @property
    def key(self) -> str:
        return repr((self._topology and self._topology[0], [own[0] for own in self._plans]))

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
