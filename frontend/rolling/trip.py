"""Records one way through a trip, into a segment of its own, and then undoes all that it did."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ...dialects.support.dtypes import BOOL
from ...dialects.support.errors import Location
from ...runtime.locks import RECORDING_LOCK
from ..execution.steps import Unsupported, typed_op
from ..locations import CallSite, user_location, user_site
from ..numpy.active import state
from ..numpy.creation import MOST_PLAIN
from ..numpy.values import cast, reshaped
from ..recording.recorder import PER_SHARD, Recorder
from ..recording.segment import Segment
from ..recording.tape import Origin, Tape
from ..recording.traced import Traced
from ..recording.trips import A_LOOP
from .keys import Ref
from .knowledge import Abandoned, Knowledge
from .state import Slot
from .watcher import TripWatcher

MOST_STEPS = 4096
"""Of one trip. It is the length of the longest trace."""
MOST_BRANCHES = 200
"""On one path, with its requirements. More come of an inner loop that is being unrolled."""

_SETTINGS = ("segment", "trip", "tapes", "forbids_breaks", "checks_at_once", "touches_elements")
_ALSO_RESTORED = ("refusal", "site", "has_other_meshes")


class Branch(NamedTuple):
    condition: int
    is_taken: bool
    is_required: bool
    position: int
    """How many steps came before it."""


class _OuterTape(Tape):
    """Stands for the tapes around the loop. What varies may differ by trip, so all is taken to."""

    def __init__(self, trip: TripRecording) -> None:
        self._trip, self.forbade_breaks = trip, A_LOOP

    def origin(self, value: Traced) -> Origin:
        return Origin(0, 0)

    def ignore(self, nodes: Any) -> NoReturn:
        self.end_piece()

    def end_piece(self) -> NoReturn:
        self._trip.abandon("it calls a function that has a gradient rule, or is recomputed")

    def recompute(self, change: int) -> NoReturn:
        self.end_piece()


@contextmanager
def recording_at(recorder: Recorder, site: CallSite) -> Iterator[None]:
    """For steps of the loop's own, which NumPy cannot compute in their place."""
    outer = recorder.site
    with RECORDING_LOCK:
        try:
            recorder.site = site
            yield
        except (Unsupported, OverflowError):
            raise Abandoned("it carries a value that cannot be compiled") from None
        finally:
            recorder.site = outer


def home_of(root: Traced, key: Any = None) -> Slot:
    """The slot of an array from outside, while no variable's slot has it."""
    return Slot.of((".home", Ref(root) if key is None else key), root)


class TripRecording:
    def __init__(self, watcher: TripWatcher, known: Knowledge, choices: Sequence[bool]) -> None:
        """The first branches go as `choices` says, and all later ones are taken."""
        self._watcher, self._recorder, self._known = watcher, watcher.recorder, known
        self._choices, self._truths = choices, dict[int, bool]()
        self.segment, self.branches = Segment(MOST_STEPS), list[Branch]()
        self.lent: dict[Ref, Slot] = {}
        self.abandoned: tuple[str, Location | None] | None = None
        """Why and where. That counts even if the user's code has caught the exception."""
        self._entered: list[tuple[Traced, int, tuple[Any, int, int]]] = []
        """Each with its node here, and its state outside."""
        self._outer_trip = watcher.recorder.trip

    def run(self, record: Callable[[], Any]) -> Any:
        """It is no context manager, as an interrupt could come before that has begun to exit."""
        recorder, outer = self._recorder, state.watcher
        before = {name: getattr(recorder, name) for name in (*_SETTINGS, *_ALSO_RESTORED)}
        tapes = [_OuterTape(self)] if recorder.tapes else []
        self._watcher.start_trip()
        try:
            vars(recorder).update(zip(_SETTINGS, (self.segment, self, tapes, A_LOOP, False, False)))
            state.watcher = self._watcher
            return record()
        finally:
            try:
                self._restore(outer, before)
            except BaseException:  # A signal's handler has raised meanwhile.
                self._restore(outer, before)
                raise

    def _restore(self, watcher: Any, settings: dict[str, Any]) -> None:
        state.watcher = watcher
        vars(self._recorder).update(settings)
        for root, _, outside in self._entered:
            root._segment, root._node, root._entry = outside
        self._watcher.undo_changes()

    def parameter(self, slot: Slot) -> int:
        segment = self.segment
        node = segment.add(typed_op("input", slot.shape, slot.dtype), None)
        segment.inputs.append(slot)  # pyright: ignore[reportArgumentType]
        segment.input_names.append(None)
        segment.input_slots.append(-1)
        return node

    def is_older(self, root: Traced) -> bool | None:
        """None for a plain array that may as well have been made in the trip."""
        known = self._known
        if known.is_older(root):
            return True
        if root._is_operand or (root._memory is None and root._segment is self.segment):
            return False
        journal = self._recorder.journal
        slot = journal.origins.get(root._slot, root._slot)
        if root._is_static and slot >= known.first_slot and slot not in journal.given:
            return None
        known.note_older(root)
        return True

    def entered(self) -> Iterator[tuple[Traced, bool]]:
        """The roots from outside that it has used, and whether it has written to each."""
        return ((root, root._node != node) for root, node, _ in self._entered)

    # What the recorder asks

    def enter(self, root: Traced) -> int:
        if root._segment is None and root._error is not None:
            raise root._error
        if (slot := self.lent.get(Ref(root))) is None:
            memory, key = root._memory, None
            if not self.is_older(root) and type(memory) is np.ndarray and root.size <= MOST_PLAIN:
                key = memory.tobytes()  # Each path has made its own, and they are to be one.
            self._known.roots.setdefault(slot := home_of(root, key), root)
        node, is_in_memory = self.parameter(slot), root._is_in_memory()
        self._entered.append((root, node, (root._segment, root._node, root._entry)))
        root._segment, root._node, root._entry = self.segment, node, node if is_in_memory else -1
        return node

    def may_read(self, root: Traced) -> bool:
        known, key = self._known, Ref(root)
        if key in known.written or key in self.lent:
            return False
        if self._outer_trip is not None and not self._outer_trip.may_read(root):
            return False
        known.read_in_python.add(key)
        return True

    def _truth(self, condition: Traced, is_required: bool) -> bool:
        recorder = self._recorder
        if recorder.forbids_breaks == PER_SHARD:
            self.abandon("it has a branch or a check in a per-shard function")
        with recording_at(recorder, recorder.site or user_site()):
            value = recorder.node(condition)
            if value in self._truths and (self._truths[value] or not is_required):
                return self._truths[value]
            node = recorder.node(cast(reshaped(condition, ()), BOOL))
        if len(self.branches) >= MOST_BRANCHES:
            self.abandon("a trip has too many branches")
        at = len(self.branches)
        is_taken = self._truths[value] = at >= len(self._choices) or self._choices[at]
        self.branches.append(Branch(node, is_taken, is_required, len(self.segment.steps)))
        return is_taken

    def decide(self, condition: Traced) -> bool:
        if condition.size != 1 or condition.dtype.kind == "c":
            self.abandon("a branch on an array that is not one real number")
        return self._truth(condition, is_required=False)

    def require(self, condition: Traced) -> None:
        self._truth(condition, is_required=True)

    def abandon(self, reason: str) -> NoReturn:
        self.abandoned = self.abandoned or (reason, user_location())
        raise Abandoned(*self.abandoned)
