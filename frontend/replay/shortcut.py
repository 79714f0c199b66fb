"""The shortcut: the usual replay as one native call, of the guards, one program and its results.

Each step in Python would take as long as the whole of a small program.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ...runtime.cpython.reads import (
    OTHER,
    Read,
    dict_entry,
    itself,
    nothing,
    shortcut,
    the_key,
    the_source,
)
from ..capture.watcher import Watcher
from ..execution import switches
from ..execution.job import Job
from ..execution.stats import Stats
from ..numpy.active import state
from ..recording.errstate import errstate_read, filters_read
from ..recording.traced import is_traced

MOST_PAIRS = 1024
"""Of objects that must be distinct. Each takes a guard, where Python would need just one set."""

Shortcut = Callable[[Callable[..., Any]], Callable[..., Any]]
"""Gives the native function, for the function that takes all other calls."""


class SimpleCall(NamedTuple):
    """What a call did, if that was simple enough."""

    job: Job
    sources: list[int | np.ndarray]
    """For each of the job's inputs, the position where the guards find it, or a constant."""
    picks: list[tuple[int, bool]]
    """For each result, its position among the job's, and whether it is a scalar."""
    is_tuple: bool


def simple_call(watcher: Watcher, result: Any) -> SimpleCall | None:
    guards, journal = watcher.guards, watcher.recorder.journal
    if len(journal.entries) != 1 or journal.static or journal.indices or journal.written:
        return None
    (entry,), is_tuple = journal.entries, type(result) is tuple
    results = result if is_tuple else (result,)
    if entry.job is None or entry.job.structure.mesh is not None or entry.may_fail or not results:
        return None
    if not all(is_traced(x) and x._base is None and x._slot in entry.outputs for x in results):
        return None
    known: dict[int, Any] = {slot: at for at, slot in guards.slots.items()}
    for slot, constant in journal.constants.items():
        if type(constant) is np.ndarray and constant.flags.c_contiguous and constant.flags.aligned:
            known[slot] = constant
    if not known.keys() >= {*entry.inputs}:
        return None
    picks = [(entry.outputs.index(x._slot), x._is_scalar) for x in results]
    return SimpleCall(entry.job, [known[slot] for slot in entry.inputs], picks, is_tuple)


def _on_plain_arguments(reads: Sequence[Read]) -> list[Read]:
    """The reads start from a tuple that has the arguments' count before them."""

    def is_argument(read: Read) -> bool:
        return read.source == 0 and read.reader is operator.getitem

    return [
        Read(0, the_source, None, tuple, len, sum(map(is_argument, reads[1:]))),
        *(read._replace(key=read.key - 1) if is_argument(read) else read for read in reads[1:]),
    ]


def make_shortcut(
    call: SimpleCall,
    guards: Sequence[Read],
    guarded: object,
    distinct: Sequence[Sequence[int]],
    stats: Stats,
) -> Shortcut | None:
    """It also requires the thread's state to be what it is now. It keeps `guarded` alive."""
    current = switches.current
    if (bind := call.job.bind_to) is None:
        return None
    if current.engine == "interpreter" or current.print_traces:
        return None
    if sum(len(group) ** 2 for group in distinct) > 2 * MOST_PAIRS:
        return None
    reads = _on_plain_arguments(guards)
    for group in distinct:
        for first, second in combinations(group, 2):
            reads.append(Read(second, the_source, None, reads[second - 1].kind, OTHER, first))
    surroundings = [
        (state, getattr, "watcher"),
        (vars(switches), dict_entry, "current"),
        errstate_read(),
    ]
    alive: list[Any] = [guarded]
    for holder, reader, key in surroundings:
        alive.append(value := reader(holder, key))
        reads.append(Read(0, the_key, holder, type(holder), nothing, None))
        reads.append(Read(len(reads), reader, key, type(value), id, id(value)))
    holder, reader, key = filters_read()
    reads.append(Read(0, the_key, holder, type(holder), nothing, None))
    reads.append(Read(len(reads), reader, key, list, itself, [*reader(holder, key)]))
    program = bind(call.sources)
    return partial(shortcut, reads, program, call.picks, call.is_tuple, stats._shortcuts, alive)
