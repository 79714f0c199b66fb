"""Removes what no effect depends on: ops, carried values, and arrays that are only written."""

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from .editing import erase, keep_results
from .structure import (
    ALLOC,
    FOR,
    IF,
    LOAD,
    LOOPS,
    STORE,
    WHILE,
    block_of,
    blocks_of,
    body_of,
    carried_of,
    is_loop,
    is_pure,
    maker_of,
    ops_of,
    ops_within,
    parent_of,
    sources_of,
    state_of,
    terminator_of,
)

_TERMINATORS = ("scf.yield", "scf.condition")


class _Liveness:
    """Starts from the effects, so that values which only feed each other are dead."""

    def __init__(self, function: func.FuncOp) -> None:
        self.ops: set[Operation] = {function}
        self.values: set[SSAValue] = set()
        self._waiting: list[SSAValue] = []
        self._stores: dict[SSAValue, list[Operation]] = {}
        """Into allocations. They matter only once something else needs the memory."""
        for op in ops_within(function):
            if op.name == STORE and (memory := _allocation_of(op)) is not None:
                self._stores.setdefault(memory, []).append(op)
            elif not _is_removable(op):
                self._keep(op)
        while self._waiting:
            if (value := self._waiting.pop()) not in self.values:
                self._need(value)

    def _keep(self, op: Operation | None) -> None:
        while op is not None and op not in self.ops:
            self.ops.add(op)
            if op.name == FOR:
                self._waiting += op.operands[:3]
            elif op.name == WHILE and is_loop(op):
                self._waiting.append(terminator_of(body_of(op)).operands[0])
            else:
                self._waiting += op.operands
                if op.regions and op.name != IF:
                    self._waiting += [x for b in blocks_of(op) for x in terminator_of(b).operands]
            if op.name in LOOPS:
                self._keep(state_of(op))
            op = parent_of(op)

    def _need(self, value: SSAValue) -> None:
        self.values.add(value)
        maker = maker_of(value)
        holder = maker or block_of(value).parent_op()
        self._keep(holder)
        for store in self._stores.get(value, ()):
            self._keep(store)
        if holder is None or not holder.regions:
            return
        self._waiting += sources_of(value)
        if is_loop(holder):
            for carried in carried_of(holder):
                if value is carried.argument:
                    self._waiting.append(carried.result)
            if holder.name == WHILE and maker is not None:
                index = tuple(holder.results).index(value)
                self._waiting.append(terminator_of(body_of(holder)).operands[1 + index])


def _allocation_of(store: Operation) -> SSAValue | None:
    view = maker_of(store.operands[0])
    return view.operands[0] if view and maker_of(view.operands[0], ALLOC) else None


def _is_removable(op: Operation) -> bool:
    """An `scf.while` is not, as it might never end."""
    return op.name in (FOR, IF, LOAD, ALLOC, *_TERMINATORS) or is_pure(op)


def remove_dead_code(function: func.FuncOp) -> None:
    live = _Liveness(function)

    def sweep(holder: Operation) -> None:
        for block in blocks_of(holder):
            for op in reversed(ops_of(block)):
                if op not in live.ops:
                    if op.name not in _TERMINATORS:
                        erase(op)
                elif op.regions:
                    sweep(op)
                    kept = [result in live.values for result in op.results]
                    if not all(kept) and (op.name == IF or is_loop(op)):
                        keep_results(op, kept)

    sweep(function)
