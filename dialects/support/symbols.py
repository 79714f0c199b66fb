"""Finds a module's symbols without a search, as that would make many functions slow."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Operation

OpT = TypeVar("OpT", bound=Operation)

_BY_NAME, _BY_KIND = "_symbols_by_name", "_ops_by_kind"
"""Kept on the module itself, so that they go when it does."""


def _name_of(op: Operation) -> str | None:
    name = op.get_attr_or_prop("sym_name")
    return name.data if isinstance(name, StringAttr) else None


def enclosing(op: Operation | None, kind: type[OpT]) -> OpT | None:
    """The nearest op of this kind that is or holds the op."""
    while op is not None and not isinstance(op, kind):
        op = op.parent_op()
    return op


def find_symbol(op: Operation, name: SymbolRefAttr | str) -> Operation | None:
    """In the nearest module that is or holds the op."""
    module = enclosing(op, ModuleOp)
    if module is None or (isinstance(name, SymbolRefAttr) and name.nested_references):
        return None
    name = name if isinstance(name, str) else name.root_reference.data
    found = vars(module).get(_BY_NAME, {}).get(name)
    if found is None or found.parent_op() is not module or _name_of(found) != name:
        table = vars(module)[_BY_NAME] = {_name_of(top): top for top in reversed(_tops(module))}
        return table.get(name)
    return found


def _tops(root: Operation) -> list[Operation]:
    return [op for region in root.regions for block in region.blocks for op in block.ops]


def outermost(op: Operation, kind: type[OpT]) -> list[OpT]:
    """Those directly inside the root that is or holds the op."""
    while (parent := op.parent_op()) is not None:
        op = parent
    known = vars(op).get(_BY_KIND, {})
    if kind not in known:
        known[kind] = [top for top in _tops(op) if isinstance(top, kind)]
    return known[kind]


@contextmanager
def unchanging(root: Operation) -> Iterator[None]:
    """A promise that what `outermost` finds stays the same meanwhile."""
    vars(root)[_BY_KIND] = {}
    try:
        yield
    finally:
        vars(root).pop(_BY_KIND, None)
