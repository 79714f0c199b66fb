"""Learns whether a loop of plain code is worth entering, by timing its visits both ways.

No estimate can tell, as a `while` may end at once and a `for` may break. So the time from one visit
to the next is taken with the hook, and then without it. The quicker way is kept for a while.
"""

from __future__ import annotations

import sys
from threading import get_ident
from time import perf_counter, thread_time

from ...runtime.cpython.entries import Gate

TRIAL_VISITS, TRIAL_SECONDS = 16, 1e-3
"""A trial ends with the first of these. Fewer visits would differ too much among themselves."""
WARMING_VISITS = 4
"""They come before a trial, as the hook takes several times as long with cold caches."""
PAYBACK = 100
"""The quicker way is kept for so many times the time that the trial of the other has lost."""
LEAST_SECONDS, MOST_SECONDS = 0.01, 1.0
"""Of that. The first is two ticks of the gate's clock; the second bounds what an error costs."""
WORTHY_NANOSECONDS = 3000
"""Python takes longer than the hook for a run that is so long, unless that copies lists."""
MOST_TRIPS_SKIPPED = 1024
"""After so many trips, one more look costs next to nothing."""

_KEEPING, _WITH_HOOK, _WITHOUT_HOOK, _SHUT = range(4)


class EntryGate(Gate):
    def __init__(self, least_trips: int) -> None:
        super().__init__(least_trips)
        self._period = 0.0
        """From one visit to the next, with the hook."""
        self.restart()

    def restart(self, seconds: float = 0) -> None:
        """After a pause that would spoil a trial. The next one begins no sooner than this."""
        self._begin(_KEEPING, 0)
        self._until = perf_counter() + seconds

    def _begin(self, phase: int, calls: int) -> None:
        self._phase, self._calls, self._visits = phase, calls, 0
        self._thread, self._started = get_ident(), thread_time()
        self.nanoseconds = self._most_trips = 0
        """Of the runs in this phase, and of its visits."""

    def admits(self, trips: int, calls: int) -> bool:
        """For each visit that passes.

        `calls` counts those of the function, if a shut gate could turn away a loop of any length.
        """
        self._visits += 1
        if trips > self._most_trips:
            self._most_trips = trips
        if self._phase == _KEEPING:
            if self._visits > WARMING_VISITS and perf_counter() > self._until:
                self._begin(_WITH_HOOK, calls)
        elif self._phase == _SHUT:
            if perf_counter() > self._until:
                self.open()
                self.restart()
        elif get_ident() != self._thread:
            self.open()
            self.restart(LEAST_SECONDS)
        else:
            return self._is_admitted_in_trial(calls)
        return True

    def _is_admitted_in_trial(self, calls: int) -> bool:
        seconds, visits, most = thread_time() - self._started, self._visits, self._most_trips
        if self._phase == _WITH_HOOK:
            if visits < TRIAL_VISITS and (seconds < TRIAL_SECONDS or visits < 2):
                return True
            # A loop that is visited once in a call may be all of the next call's work.
            if self.nanoseconds > visits * WORTHY_NANOSECONDS or calls - self._calls > visits / 2:
                self.restart(LEAST_SECONDS)
                return True
            self._period = seconds / visits
            self.shut(TRIAL_VISITS - 1, LEAST_SECONDS, 2 * most)
            self._begin(_WITHOUT_HOOK, calls)
            self._most_trips = most
            return False
        gain = self._period * (TRIAL_VISITS - self.open()) - seconds
        kept = min(max(PAYBACK * abs(gain), LEAST_SECONDS), MOST_SECONDS)
        self.restart(kept)
        if gain > 0:
            self._phase = _SHUT
            self.shut(sys.maxsize, kept, 2 * most)
        return True


class TripGate(Gate):
    """For a loop in whose middle Python has gone on, and which may be entered again at any trip."""

    def __init__(self) -> None:
        super().__init__(0)
        self._skipped = 0

    def note(self, has_run: bool) -> None:
        self._skipped = 0 if has_run else min(2 * self._skipped + 1, MOST_TRIPS_SKIPPED)
        self.shut(self._skipped, MOST_SECONDS, sys.maxsize)
