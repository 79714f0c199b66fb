"""Records a loop's plan, and gives Python the variables that the loop leaves behind.

Mostly the loop then waits in the segment like any other step. It runs at once if Python needs a
number from it, or must be told which way it has ended. That is no graph break: a replay runs it at
the same point, and requires the same way out.
"""

from __future__ import annotations

from functools import partial
from types import CellType
from typing import Any

import numpy as np

from ...dialects.support.dtypes import BOOL, INT64
from ...runtime.sharded import gathered
from ..capture import attributes, containers
from ..capture.watcher import Watcher
from ..execution.steps import typed_op
from ..execution.symbolic import pinned
from ..flow.fragments import Departure
from ..numpy.python_numbers import carried_number
from ..numpy.values import Value, as_scalar, cast, reshaped
from ..recording.journal import Entry
from ..recording.recorder import ONLY_LOWERING, Recorder
from ..recording.tape import Tape
from ..recording.traced import Traced, is_traced, original_of, pick
from .appending import length_of
from .graph import evaluated
from .joining import OUTCOME, Joined
from .knowledge import Abandoned, Cell, Place
from .paths import Outcome, Paths, to_operand
from .plan import Plan
from .state import Array, Assembly, Scalar, Slot, forms_in
from .trip import home_of, recording_at
from .watcher import TripWatcher


def can_run(recorder: Recorder) -> bool:
    return recorder.trip is None and recorder.forbids_breaks not in ONLY_LOWERING


def _as_numbers(count: int, arrays: list[Any]) -> list[Any]:
    return gathered(arrays[0]).reshape(-1)[:count].tolist()


class Results:
    def __init__(self, watcher: Watcher, paths: Paths, joined: Joined) -> None:
        self._watcher, self._recorder = watcher, watcher.recorder
        self._paths, self._known, self._joined = paths, paths.known, joined
        self._site = paths.body.loop.site
        self._roots: dict[Slot, Traced] = {}
        outcomes = [outcome for outcome in joined.outcomes if outcome is not None]
        forms = [form for outcome in outcomes for _, form in outcome.signature]
        self._forms = [*forms_in([*forms, *paths.appends.forms.values()])]
        numbers = [x.slot for x in self._forms if isinstance(x, Scalar) and x.is_python]
        numbers += map(length_of, paths.appends.forms)
        results = joined.results
        self.numbers = {x: evaluated(results[x], {}) if x in results else None for x in numbers}
        """Python's, with their values if those are known without running the loop."""

    @property
    def computes_numbers(self) -> bool:
        return any(number is None for number in self.numbers.values())

    def kept_traced(self) -> set[int]:
        """The older roots that the loop writes, or leaves views of."""
        viewed = (x.older for x in self._forms if isinstance(x, Array) and x.older is not None)
        return {id(root.value) for root in (*self._known.written, *viewed)}

    def record(self, plan: Plan, copied: set[int]) -> None:
        """The roots that are to be `copied` will be plain arrays again."""
        recorder, results = self._recorder, self._joined.results
        with recording_at(recorder, self._site):
            values = [
                recorder.snapshot(x._memory) if id(x) in copied else to_operand(x)
                for x in self._joined.operands.values()
            ]
            operands, segment = list(map(recorder.node, values)), recorder.segment
            tapes = [tape for tape in recorder.tapes if type(tape) is Tape]
            varying = [[tape.origin(x) is not None for x in values] for tape in tapes]
            if recorder.trip is None:
                nodes = dict(enumerate(plan.expand(segment, operands)))
                outputs = [nodes[at] for at in plan.outputs]
                steps = [*nodes.items()][plan.parameter_count :]
            else:
                typed = typed_op("rolled", (), INT64, (("plan", plan),))
                types = [(x.type.shape, x.type.dtype) for x in results.values()]
                outputs = segment.add_call(typed, self._site, operands, types)
                steps = [*zip(plan.outputs, outputs)]
            segment.has_loops = True
            for tape, flags in zip(tapes, varying):
                # It would take all results of a loop to vary if any does.
                passed = plan.varying([at for at, varies in enumerate(flags) if varies])
                tape.ignore([node for at, node in steps if at not in passed])
            self._roots = dict(zip(results, map(recorder.pending, outputs)))

    def _numbers_in(self, root: Traced, count: int = 1) -> list[Any]:
        """Its first elements, as numbers that a replay computes again."""
        journal, values = self._recorder.journal, _as_numbers(count, [root._memory])
        slots = [journal.new_slot() for _ in values]
        journal.add(Entry(partial(_as_numbers, count), [root._slot], slots, frozenset()))
        return list(map(journal.number_in, slots, values))

    def _outcome(self) -> Outcome:
        recorder, outcomes = self._recorder, self._joined.outcomes
        number = as_scalar(self._roots.pop(OUTCOME))
        if can_run(recorder) and len(outcomes) > 1:
            recorder.flush(None)
            if (outcome := outcomes[pinned(self._numbers_in(number)[0])]) is None:
                raise Abandoned("a trip fails a check, or takes a path that raises")
            return outcome
        if None in outcomes:
            self._require(number != outcomes.index(None))
        *others, last = [outcome for outcome in outcomes if outcome is not None]
        return next((x for x in others if number == outcomes.index(x)), last)

    def _require(self, condition: Value) -> None:
        recorder = self._recorder
        with recording_at(recorder, self._site):
            if recorder.trip is not None:
                return recorder.trip.require(condition)
            # Only a lookup can fail within a trace.
            operands = [reshaped(condition, (1,)), cast(np.logical_not(condition), INT64)]
            recorder.may_fail(recorder.record("take", operands, (), BOOL, axis=0))

    def _number_in(self, slot: Slot) -> Any:
        if (number := self.numbers[slot]) is not None:
            return number
        root = self._roots[slot]
        return self._numbers_in(root)[0] if can_run(self._recorder) else carried_number(root)

    def _rows(self, count: int, form: Scalar) -> list[Any]:
        history = self._roots[self._paths.appends.history_of(form.slot)]
        if form.is_python:
            return self._numbers_in(history, count)
        picks = tuple([(dim, 1, n) for dim, n in enumerate(history.shape) if dim])
        rows = (pick(history, (at, *[0] * len(picks)), picks) for at in range(count))
        return list(map(as_scalar, rows))

    def _write_back(self) -> None:
        recorder = self._recorder
        with recording_at(recorder, self._site):
            for root in self._known.written:
                recorder.write(root.value, self._roots.pop(home_of(root.value)))

    def departure(self) -> Departure:
        recorder, known, appends = self._recorder, self._known, self._paths.appends
        for slot in (slot for slot, number in self.numbers.items() if number is not None):
            del self._roots[slot]
        outcome, numbers = self._outcome(), dict[Slot, Any]()
        forms = forms_in(form for _, form in outcome.signature)
        slots = [form.slot for form in forms if isinstance(form, Scalar) and form.is_python]
        slots += (lengths := list(map(length_of, appends.forms)))
        steering = [
            x for x in slots if (x.dtype == BOOL or x in lengths) and self.numbers[x] is None
        ]
        if steering and can_run(recorder):  # A replay checks them before it writes anything.
            recorder.flush(None)
            numbers = {slot: pinned(self._number_in(slot)) for slot in steering}
        self._write_back()
        if can_run(recorder) and any(
            self.numbers[x] is None for x in self.numbers.keys() - numbers
        ):
            recorder.flush(None)
        numbers |= {slot: self._number_in(slot) for slot in slots if slot not in numbers}
        assembly = Assembly(self._roots.__getitem__, numbers.__getitem__)
        places: dict[Place, Any] = assembly.places(outcome.signature)
        for slot in known.blurred & assembly.roots.keys():  # A write might be lost.
            assembly.roots[slot]._is_read_only = True
        for cell in (cell for cell in known.cells if cell in places):
            self._store(cell, places[cell])
        for name, form in appends.forms.items():
            items = appends.items(
                form, partial(self._rows, numbers[length_of(name)]), assembly.roots
            )
            self._watcher.call(known.entry[name].extend, items)
        variables = {place: value for place, value in places.items() if isinstance(place, str)}
        variables |= {name: known.entry[name] for name in known.appended}
        return self._paths.body.departure(outcome.exit, variables)

    def _store(self, cell: Cell, value: Any) -> None:
        watcher, holder, owner = self._watcher, cell.holder.value, self._known.owners[cell.holder]
        if cell in self._known.entry and original_of(value) is original_of(self._known.entry[cell]):
            return
        if type(holder) is not CellType and owner is None:
            containers.set_item(watcher, holder, cell.key, value)
        elif type(holder) is not CellType:
            attributes.set_attribute(watcher, owner, cell.key, value, object.__setattr__)
        elif type(watcher) is TripWatcher:
            watcher.keep_contents(holder)
            holder.cell_contents = value
        else:
            if id(holder) in watcher.cells or not watcher.guards.is_complete:
                watcher.side_effect("assigns a nonlocal variable in a loop")
                watcher.escapes.add(holder)
                value = value if is_traced(value) else pinned(value)
            holder.cell_contents = value
