"""Makes loops answer Ctrl-C, and notice that another rank has failed.

Every loop polls now and then. Once a function has begun to overwrite an argument, its outermost
loops are *held*: an exception from a signal's handler ends such a loop as if its condition had
failed. The function then stores what the loop kept aside, and returns. So its arguments are left
as after a whole trip. The runtime gives up waiting for a trip that is itself long.
"""

from xdsl.dialects import builtin, llvm
from xdsl.ir import Operation, SSAValue

from ...dialects.support.control_flow import LoopOp
from ..kernel.copies import WRITE_BACK, is_in_loop
from ..llvm.builder import STATUS
from ..rewriting import with_nested
from .converter import BufferConverter
from .overwrites import Overwrite, may_loop

TRIPS_PER_POLL = 256
"""A poll costs about 15 ns, many times a trip on scalars."""

_COUNTDOWN, _TRIPS, _IS_RUNNING = range(3)
"""The words of the frame: the trips until the next poll, which all loops share; the trips that the
runtime has allowed; and 0 once it has refused one."""


class PollingConverter(BufferConverter):
    overwrite: Overwrite | None = None
    _is_holding = False
    _state: SSAValue | None = None
    _ended: Operation | None = None
    """A held loop, from its end until its variables are stored."""

    def _get(self, word: int) -> SSAValue:
        assert self._state is not None
        return self.word(self._state, word)

    def _set(self, word: int, value: SSAValue | int) -> None:
        assert self._state is not None
        stored = self.number(value) if isinstance(value, int) else value
        self.insert(llvm.StoreOp(stored, self.address(self._state, word, builtin.i64)))

    def start_countdown(self) -> None:
        """Before an outermost loop or branch."""
        if self._state is None:
            self._state = self.stack_words(3)
            self._set(_TRIPS, 0)
            self._set(_IS_RUNNING, 1)
        self._set(_COUNTDOWN, TRIPS_PER_POLL)

    def poll_soon(self) -> None:
        """Have the next trip poll, as this one does something that may take any time."""
        if self.preheader is not None:
            self._set(_COUNTDOWN, 0)

    def poll_before(self, op: Operation) -> None:
        """Begin to commit or to hold, or return if a held loop has just been interrupted."""
        if self.overwrite is not None and op is self.overwrite.op:
            self._is_holding = self.overwrite.has_loops
            self.call_checked("mw_hold" if self._is_holding else "mw_commit")
        if self._ended and op.parent is self._ended.parent and WRITE_BACK not in op.attributes:
            is_running = self.compare("ne", self._get(_IS_RUNNING), self.number(0))
            self.return_unless(is_running, self.number(0, STATUS))  # A failure would stop others.
            self._ended = None

    def _is_held(self, loop: Operation) -> bool:
        return self._is_holding and loop.parent is not None and not is_in_loop(loop.parent)

    def _is_due(self) -> SSAValue:
        left = self.binary(llvm.SubOp, self._get(_COUNTDOWN), self.number(1))
        self._set(_COUNTDOWN, left)
        return self.compare("sle", left, self.number(0))

    def _poll(self) -> None:
        self._set(_COUNTDOWN, TRIPS_PER_POLL)
        self.call_checked("mw_poll")

    def count_trip(self, loop: LoopOp) -> None:
        if not self._is_held(loop):
            with self.when(self._is_due()):
                self._poll()

    def goes_on(self, loop: Operation, condition: SSAValue) -> SSAValue:
        """A loop's condition. That of a held loop also asks the runtime.

        Ranks must count alike, and inner loops use up the countdown. Then it asks on every trip.
        """
        if not self._is_held(loop):
            return condition
        self._ended = loop
        _, *inner = with_nested(loop)
        if self.mesh.size > 1 or any(may_loop(op, self.summaries) for op in inner):
            self.poll_soon()
        with self.when(self.binary(llvm.AndOp, condition, self._is_due())):
            self._poll()
            trips = self.binary(llvm.AddOp, self._get(_TRIPS), self.number(1))
            self._set(_TRIPS, trips)
            asked = self.call("mw_may_begin_trip", self.context, trips, result=builtin.i1)
            self._set(_IS_RUNNING, self.cast("zext", asked.results[0], builtin.i64))
        is_running = self.compare("ne", self._get(_IS_RUNNING), self.number(0))
        return self.binary(llvm.AndOp, condition, is_running)
