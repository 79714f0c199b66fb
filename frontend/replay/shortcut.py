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
    array_layout,
    itself,
    shortcut,
    the_source,
)
from ...runtime.executable import Scalar
from ..capture.surroundings import read_surroundings
from ..capture.watcher import Watcher
from ..execution import switches
from ..execution.job import Job
from ..execution.open_jobs import OpenExecution
from ..execution.stats import Stats
from .inputs import Inputs
from .recipe import FOUND, SLOTS, Recipe

MOST_PAIRS = 1024
"""Of objects that must be distinct. Each takes a guard, where Python would need just one set."""
STEADY = 8
"""Making a shortcut takes about as long as so many replays in Python."""

Shortcut = Callable[[Callable[..., Any]], Callable[..., Any]]
"""Gives the native function, for the function that takes all other calls."""


class SimpleCall(NamedTuple):
    """What a call did, if that was simple enough."""

    job: Job
    sources: list[int | np.ndarray]
    """For each of the job's inputs, the position where the guards find it, or a constant."""
    recipe: list[Read]
    """It starts from the job's results in the place of the slots."""
    apart: int | None
    """If it writes to arrays of the caller's, the position of the read that must find True."""
    in_place: set[int]
    """The outputs that must be written where their inputs lie."""
    resizing: OpenExecution | None
    size_positions: list[int]
    """If it has symbolic sizes, what makes its jobs, and where the guards find those."""
    sizes: tuple[int, ...] = ()
    layouts: dict[int, Any] | None = None
    """The sizes that the job is for, and by their positions the layouts of arrays that vary."""

    def as_of_now(self, layouts: dict[int, Any]) -> "SimpleCall | None":
        """For the sizes of the last replay, once those have stayed the same for a while."""
        if self.resizing is None:
            return self
        sizes, execution = self.resizing.latest_sizes
        if self.resizing.repeats < STEADY:
            return None
        return self._replace(job=execution.job, sizes=sizes, layouts=layouts)


def _writes_dense_arrays(watcher: Watcher) -> bool:
    """Any other would be copied on its way to native code."""
    guards, written = watcher.guards, watcher.recorder.journal.written
    arrays = (guards.objects[at] for at, slot in guards.slots.items() if slot in written)
    return all(type(x) is np.ndarray and x.flags.c_contiguous and x.flags.aligned for x in arrays)


def _from_results(
    recipe: Recipe, outputs: Sequence[int], numbers: dict[int, int]
) -> list[Read] | None:
    reads: list[Read] = []
    for read in recipe.reads:
        if read.source != SLOTS:
            reads.append(read)
        elif read.reader is operator.getitem and read.key in numbers:
            reads.append(read._replace(source=FOUND, key=numbers[read.key]))
        elif read.reader is operator.getitem and read.key in outputs:
            reads.append(read._replace(key=outputs.index(read.key)))
        else:
            return None
    return reads


def simple_call(watcher: Watcher, recipe: Recipe, inputs: Inputs) -> SimpleCall | None:
    guards, journal = watcher.guards, watcher.recorder.journal
    if len(journal.entries) != 1 or journal.static or journal.indices:
        return None
    (entry,) = journal.entries
    if entry.job is None or entry.job.structure.mesh is not None or entry.may_fail:
        return None
    if entry.job.has_loops and journal.written:  # Python must undo the writes after an interrupt.
        return None
    execution: Any = entry.run
    if not journal.written <= journal.given or (journal.written and guards.outlines):
        return None
    known: dict[int, Any] = {slot: at for at, slot in guards.slots.items()}
    known |= {slot: Scalar(at) for slot, at in inputs.numbers.items()}
    for slot, constant in journal.constants.items():
        if type(constant) is np.ndarray and constant.flags.c_contiguous and constant.flags.aligned:
            known[slot] = constant
    reads = _from_results(recipe, entry.outputs, inputs.numbers)
    if reads is None or not _writes_dense_arrays(watcher) or not known.keys() >= {*entry.inputs}:
        return None
    count, targets = len(entry.job.input_names), execution.targets
    resizing = execution if type(execution) is OpenExecution and execution.sizes else None
    end = len(entry.inputs) - (len(resizing.sizes) if resizing else 0)
    sources = [known[n] for n in (*entry.inputs[:count], *entry.inputs[count + len(targets) : end])]
    in_place, sizes = {target.output for target in targets}, [known[n] for n in entry.inputs[end:]]
    return SimpleCall(entry.job, sources, reads, inputs.apart, in_place, resizing, sizes)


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
    if (bind := call.job.bind_to) is None or not call.in_place <= {*call.job.in_place}:
        return None
    if current.engine == "interpreter" or current.print_traces:
        return None
    if sum(len(group) ** 2 for group in distinct) > 2 * MOST_PAIRS:
        return None
    reads = _on_plain_arguments(guards)
    for group in distinct:
        for first, second in combinations(group, 2):
            reads.append(Read(second, the_source, None, reads[second - 1].kind, OTHER, first))
    for at, layout in (call.layouts or {}).items():
        reads[at - 1] = reads[at - 1]._replace(summarise=array_layout, summary=layout)
    for at, size in zip(call.size_positions, call.sizes):
        reads.append(Read(at, the_source, None, int, itself, size))
    if call.apart is not None:
        reads[call.apart - 1] = reads[call.apart - 1]._replace(summarise=id, summary=id(True))
    alive = [guarded, read_surroundings(reads)]
    program = bind(call.sources)
    return partial(shortcut, reads, program, call.recipe, stats._shortcuts, alive)
