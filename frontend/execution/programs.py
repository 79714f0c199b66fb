"""Chooses between machine code and the interpreter for a job, and runs it."""

import copy
import itertools
import sys
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from time import perf_counter
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from ...dialects.support.errors import CompileError, Location
from ...dialects.support.extents import evaluate_all
from ...runtime import cache
from ...runtime.callbacks import Callbacks
from ...runtime.collector import collector_paused
from ...runtime.entry_point import Artifact, EntryPoint
from ...runtime.executable import Executable, executable_on
from ...runtime.locks import RECORDING_LOCK
from ...runtime.sharded import with_private_shards
from ..locations import locate
from ..plans.planning import Planning
from . import switches
from .budget import HOT_RUNS, CompileBudget, Usage
from .generalize import Sample, Specialization
from .interpret import Schedule, interpret
from .job import Job, Runner
from .stats import Stats
from .steps import Data, StepList, Structure, complex_bits, float_bits, nodes_named

MAX_STRUCTURES, MAX_VARIANTS, MAX_JOBS = 256, 8, 4
"""The sizes of caches, which only bound memory: a loop seldom alternates between more."""
PAIRS_A_COMPILE = 16
"""An exchange of unknown sizes among this many pairs of ranks takes as long as one compile."""
MOST_PAIRS = 256
"""With symbolic sizes, each pair of ranks gets code for an exchange. More get fixed sizes."""

OUTGROWN_WORK, OUTGROWN_RATIO = 2**26, 256
"""A long job gets code of its own if it is so many times the job that the code was tuned for."""

LONG_TRACES = ((100_000_000, 200), (2_000_000_000, 50))
"""Pairs of an amount of work and a ratio. With more of both, copying what is written is cheap."""

_COMPLEX = frozenset({complex, np.complex64, np.complex128})

K = TypeVar("K")
V = TypeVar("V")


def recall(table: OrderedDict[K, V], key: K, make: Callable[[], V], most: int) -> V:
    """The table's entry, made if need be. The least recently used is evicted for it."""
    if (value := table.pop(key, None)) is None:
        value = make()
    table[key] = value
    if len(table) > most:
        table.popitem(last=False)
    return value


RECORDED = "recorded"
"""In the place of a pass's name, for the IR before all of them."""


class Altered(NamedTuple):
    """What a user's transforms and executors have made of a trace."""

    module: Any
    history: list[tuple[str, str]]
    callbacks: Callbacks


Alter = Callable[[Any], Altered]
"""Changes a module in place."""


class Compile(NamedTuple):
    job: Job
    pattern: Specialization
    altered: Altered | None


class _Built(NamedTuple):
    artifact: Artifact
    gathers: list[tuple[int, str]]
    """The steps at which a whole tensor is gathered, and from which placement."""


class _Variant(NamedTuple):
    """Machine code for the jobs that match a pattern, with the inputs and scalars that it takes."""

    pattern: Specialization
    executable: EntryPoint
    inputs: list[int]
    scalars: list[int]
    tuned_work: int | None
    """That of the job whose sizes it was tuned for, if it has symbols and was told their sizes."""

    def suits(self, job: Job) -> bool:
        work, tuned = job.work, self.tuned_work
        is_outgrown = tuned is not None and work > max(OUTGROWN_WORK, OUTGROWN_RATIO * tuned)
        return not is_outgrown and self.pattern.matches(job.sample)

    def bound_to(self, job: Job) -> tuple[Runner, Callable[[Sequence[Any]], Runner] | None]:
        symbols = self.pattern.sizes_in(job.sample)
        # Each scalar is a constant of the job's, or else has a position after its inputs.
        later = itertools.count(len(job.input_names))
        scalars = [next(later) if scalar is None else scalar for scalar in job.scalars]
        taken = [*self.inputs, *(scalars[position] for position in self.scalars)]

        def chosen(given: Sequence[Any]) -> list[Any]:
            return [given[x] if type(x) is int else x for x in taken]

        if job.structure.mesh is None and isinstance(alone := self.executable, Executable):

            def bind_to(sources: Sequence[Any]) -> Runner:
                return alone.bind_alone(symbols, chosen(sources))

            return bind_to(range(next(later))), bind_to
        run, specs = self.executable.bind(symbols), self.executable.signature.outputs
        layouts = [
            (evaluate_all(spec.shape, symbols), self.executable.mesh_of(spec), spec.placement)
            for spec in specs
        ]

        def call(inputs: Sequence[Data]) -> list[Any]:
            results = run(chosen(inputs))
            return [
                with_private_shards(shards, *layout) for shards, layout in zip(results, layouts)
            ]

        return call, None


class Family:
    """The cache entry of one structure: the sizes seen, and the variants compiled for them."""

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self.jobs: OrderedDict[Any, Job] = OrderedDict()
        self.samples: list[Sample] = []
        self.variants: list[_Variant] = []
        self.usage = Usage()
        self.is_refused = False
        self.needs_code = structure.mesh is not None or not structure.has_meaning()
        self.gathers: list[tuple[str, Location | None]] = []
        is_spread = structure.mesh is not None and structure.mesh._world is not None
        self.by_thread = threading.local() if is_spread else None
        self._twins: WeakKeyDictionary[Job, Job] = WeakKeyDictionary()

    def in_this_thread(self, job: Job) -> tuple["Family", Job]:
        """For MPI ranks, which must all choose the same variant.

        That depends on the sizes seen so far, and only within a thread is their order the same.
        """
        assert self.by_thread is not None
        if (family := getattr(self.by_thread, "family", None)) is None:
            family = self.by_thread.family = Family(self.structure)
        if (twin := family._twins.get(job)) is None:
            twin = family._twins[job] = copy.copy(job)
        return family, twin

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.structure)

    def compile(
        self, job: Job, alter: Alter | None, planning: Planning | None
    ) -> tuple[_Variant, Compile]:
        groups = job.start_groups() if len(self.variants) >= 2 else ()
        pattern = Specialization.covering([*self.samples, job.sample], groups)
        if job.has_loops:  # Another number of trips needs no compile.
            pattern = pattern.leaving_open(job.trip_counts(), job.loop_bounds())
        needed, as_seen = self.structure.needed(), Specialization.covering([job.sample]).numbers

        def used(name: str) -> list[int]:
            nodes = nodes_named(self.structure.steps, name)
            return [position for position, node in enumerate(nodes) if node in needed]

        # Until many sizes have come, compiling for each is quicker than a wide exchange for all.
        most_pairs = min(PAIRS_A_COMPILE * len(self.samples), MOST_PAIRS)
        if alter is None:
            altered = None
            while (built := _built(job, pattern, needed, most_pairs, planning)) is None:
                pattern = pattern._replace(numbers=as_seen)
        else:
            # NumPy code needs shapes, and there is no key for what Python code will do.
            pattern = pattern._replace(numbers=as_seen)
            altered, built = _built_altered(job, pattern, needed, alter, planning)
        callbacks = altered and altered.callbacks
        executable = executable_on(self.structure.mesh, built.artifact, callbacks)
        self.gathers = [(held, locate(job.sites[node])) for node, held in built.gathers]
        scalars = [position for position in used("constant") if pattern.scalars[position] is None]
        self.samples.append(job.sample)
        tuned = job.work if job.sizes_seen(pattern) else None
        variant = _Variant(pattern, executable, used("input"), scalars, tuned)
        self.variants = [*self.variants, variant][-MAX_VARIANTS:]
        self._twins.clear()
        return variant, Compile(job, pattern, altered)


def _is_long_for_its_writes(job: Job) -> bool:
    """A program cannot be interrupted once it writes in place, so a long one had better not."""
    donors = job.structure.donors
    if max(donors, default=-1) < 0 or job.has_loops or job.work < LONG_TRACES[0][0]:
        return False
    written = sum(job.types[at].size for at in donors if at >= 0)
    return any(job.work > max(least, times * written) for least, times in LONG_TRACES)


def _hosts(structure: Structure) -> tuple[int, ...] | None:
    """That of each rank under MPI. None for threads."""
    world = structure.mesh and structure.mesh._world
    return None if world is None else world.hosts


def _compiled(
    job: Job, module: Any, most_pairs: int, externals: Collection[str], planning: Planning | None
) -> _Built | None:
    """None if symbols would leave it open for too many pairs of ranks what they exchange."""
    from ...runtime.compiler import compile_module, partition

    fastmath = job.structure.fastmath
    gathers, open_pairs = partition(module, fastmath)
    if open_pairs > most_pairs:
        return None
    if planning is not None:
        planning.add_to(module)
    # The same trace may come from other lines another time, so steps stand for them.
    nodes = {locate(site): node for node, site in enumerate(job.sites if gathers else ())}
    artifact = compile_module(
        module, fastmath=fastmath, level="coll", externals=externals, hosts=_hosts(job.structure)
    )
    return _Built(artifact, [(nodes.get(place, 0), held) for place, held in gathers])


def _built_altered(
    job: Job, pattern: Specialization, needed: set[int], alter: Alter, planning: Planning | None
) -> tuple[Altered, _Built]:
    from .build_ir import build_module

    altered = alter(build_module(job, pattern, needed))
    with collector_paused():
        module, externals = altered.module.clone(), altered.callbacks.addresses
        built = _compiled(job, module, MOST_PAIRS, externals, planning)
    assert built is not None
    return altered, built


def _built(
    job: Job, pattern: Specialization, needed: set[int], most_pairs: int, planning: Planning | None
) -> _Built | None:
    def build() -> _Built | None:
        from .build_ir import build_module

        return _compiled(job, build_module(job, pattern, needed), most_pairs, (), planning)

    # The rough sizes of the symbols decide placements, tiles and vectors.
    scales = [size.bit_length() for size in job.sizes_seen(pattern).values()]
    tuning, hosts = scales and (scales, most_pairs), _hosts(job.structure)
    key = (job.structure, pattern, tuning, planning and planning.key, hosts)
    return cache.remembered(repr(key), build, is_contended=hosts is not None)


def trace_text(job: Job) -> str:
    from .build_ir import module_as_seen

    return str(module_as_seen(job))


class Programs:
    """The traces of one function, or of all lazy arrays."""

    def __init__(self, shared: "Programs | None" = None) -> None:
        """It may use the machine code and the budget of another, with statistics of its own."""
        self.stats, self.budget = Stats(), shared.budget if shared else CompileBudget()
        self.alter: Alter | None = None
        self.planning: Planning | None = None
        self.last_compile: Compile | None = None
        self.branchy_loops: set[Any] = set()
        """Those that have too many paths to be rolled, which is slow to find out."""
        self._families: OrderedDict[Structure, Family] = (
            shared._families if shared else OrderedDict()
        )

    @property
    def is_altered(self) -> bool:
        return self.alter is not None

    def job_for(self, structure: Structure, segment: StepList) -> tuple[Family, Job]:
        family = recall(self._families, structure, lambda: Family(structure), MAX_STRUCTURES)
        # The zeros are equal but not the same, as parts too, and NaN is the reverse.
        scalars = [
            complex_bits(x) if type(x) in _COMPLEX else x if x and x == x else float_bits(x)
            for x in segment.scalars
        ]
        key = (tuple(segment.types), tuple(segment.starts), tuple(scalars))
        job = recall(family.jobs, key, lambda: Job(family.structure, segment), MAX_JOBS)
        if _is_long_for_its_writes(job):
            return self.job_for(structure._replace(donors=(-1,) * len(structure.donors)), segment)
        return family, job

    def runner(self, family: Family, job: Job, urgency: str) -> Runner:
        """Machine code is `required`, `wanted` at once, or `optional`."""
        engine = switches.current.engine
        if switches.current.print_traces:
            print(trace_text(job), file=sys.stderr)
        if family.by_thread is not None:
            family, job = family.in_this_thread(job)
        needs_code = family.needs_code or self.alter is not None or engine == "compiler"
        if needs_code or engine == "auto":
            if job.compiled is not None:
                self.stats._hits += 1
                return job.compiled
            with RECORDING_LOCK:
                self._find_code(family, job, "required" if needs_code else urgency)
            if job.compiled is not None:
                return job.compiled
        self.stats.interpreted += 1
        return partial(interpret, job, family.schedule)

    def timed(self, runner: Runner, inputs: Sequence[Data]) -> list[Any]:
        started = perf_counter()
        results = runner(inputs)
        self.stats._run_seconds += perf_counter() - started
        return results

    def _affords(self, family: Family, job: Job) -> bool:
        return self.budget.affords(len(family.structure.steps), job.interpreted_time, family.usage)

    def _find_code(self, family: Family, job: Job, urgency: str) -> None:
        variant = next((v for v in family.variants if v.suits(job)), None)
        if variant is not None:
            self.stats._hits += 1
        elif family.is_refused and urgency != "required":
            return
        elif urgency == "optional" and not self._affords(family, job):
            # What has changed so far will change again, so the first code should allow for it.
            if not family.variants:
                family.samples = [*family.samples[-HOT_RUNS:], job.sample]
            return
        else:
            started = perf_counter()
            try:
                variant, self.last_compile = family.compile(job, self.alter, self.planning)
            except CompileError as error:
                if urgency == "required":
                    raise
                family.is_refused = True
                self.stats._refused[error.message, error.location] += 1
                return
            finally:
                self.stats.compile_seconds += perf_counter() - started
            self.stats.compiles += 1
            self.stats._gathers |= Counter((f"from '{held}'", at) for held, at in family.gathers)
        job.in_place = dict(variant.executable.signature.in_place).keys()
        job.compiled, job.bind_to = variant.bound_to(job)
