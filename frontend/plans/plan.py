"""`mw.Plan`: a chunk program that a user can check, run, draw and save as an MSCCL++ plan."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import StringAttr

from ...dialects.chunk import steps
from ...dialects.chunk.builder import ANY_LENGTH
from ...dialects.chunk.ops import COLLECTIVES, LARGEST_MESSAGE, MOST_RANKS, ROOTED, ProgramOp
from ...dialects.chunk.topology import Topology
from ...dialects.registry import new_context
from ...dialects.support.dtypes import REDUCTIONS, DType, compiles, dtype_named
from ...dialects.support.errors import CompileError, Location
from ...dialects.support.extents import Shape
from ...dialects.support.output_files import write_text
from ...dialects.support.parser import LocatingParser
from ...dialects.support.text_files import locator
from ...dialects.verify import verify_module
from ...lowering.chunk import library
from ...lowering.chunk.executor_checks import executor_findings, largest_message
from ...lowering.chunk.findings import Finding, distinct, raise_first
from ...lowering.chunk.legalize import legalize
from ...lowering.chunk.prove import Proof, examine, programs_of
from ...lowering.chunk.replicate import replicate
from ...lowering.chunk.timing import timing
from ...runtime.collector import collector_paused
from ...targets.plan.reader import MISREADINGS, read_plans
from ...targets.plan.topology_reader import read_topology
from ...targets.plan.writer import plan_of, plan_text, with_unique_name
from ...targets.reports.plan import to_picture
from ...targets.shards import Array
from .files import Given, text_and_name

USUAL_MESSAGE = 1 << 20  # In bytes. At this size both latency and bandwidth count.


def load_topology(given: Given | Topology | None) -> Topology:
    if given is None or isinstance(given, Topology):
        return given or Topology()
    return read_topology(*text_and_name(given, "topology"))


def checked_settings(
    collective: str,
    ranks: int,
    root: int | None,
    dtype: Any,
    reduction: str,
    threads: int,
    sizes: tuple[int, int] | None,
) -> tuple[DType, dict[str, Any]]:
    """Checks the arguments that `Plan.make` and `ChunkProgram` share. Raises ValueError."""
    if collective not in COLLECTIVES:
        raise ValueError(f"{collective!r} is not one of {', '.join(COLLECTIVES)}")
    if not 1 <= ranks <= MOST_RANKS:
        raise ValueError(f"a plan can have 1 to {MOST_RANKS} ranks, not {ranks}")
    if root is not None and collective not in ROOTED:
        raise ValueError(f"only {' and '.join(ROOTED)} have a root")
    if root is not None and not 0 <= root < ranks:
        raise ValueError(f"the root is one of the ranks, from 0 to {ranks - 1}, not {root}")
    if reduction not in REDUCTIONS:
        raise ValueError(f"{reduction!r} is not one of {', '.join(REDUCTIONS)}")
    if threads < 1:
        raise ValueError(f"a block needs one or more threads, not {threads}")
    if sizes is not None and not (len(sizes) == 2 and 0 <= sizes[0] <= sizes[1] <= LARGEST_MESSAGE):
        raise ValueError(f"the sizes are the least and the most bytes of a message, not {sizes}")
    if not compiles(dtype := dtype_named(dtype) if isinstance(dtype, str) else np.dtype(dtype)):
        raise ValueError(f"a plan cannot move {dtype}")
    stated = None if threads == 1024 else threads
    return dtype, {"reduction": reduction, "threads": stated, "sizes": sizes}


def _exchange_lengths(ranks: int, pairs: Iterable[tuple[int, int]]) -> list[tuple[Shape, Shape]]:
    sent = np.zeros((ranks, ranks), bool)
    for sender, receiver in pairs:
        if not (0 <= sender < ranks and 0 <= receiver < ranks):
            raise ValueError(f"{sender} and {receiver} are not both among the {ranks} ranks")
        sent[sender, receiver] = True
    if not sent.any():
        raise ValueError("an exchange needs one or more pairs")
    rows = [[tuple(ANY_LENGTH if x else 0 for x in row) for row in side] for side in (sent, sent.T)]
    return list(zip(*rows))


def _without_idle_flushes(program: ProgramOp, notes: Sequence[Finding]) -> ProgramOp | None:
    """A copy without the flushes that the executor skips, or None if it skips none."""
    idle = {note.ops[0] for note in notes if note.name == "Q3"}
    if not idle:
        return None
    copy = program.clone()
    for old, new in zip(steps.all_steps(program), steps.all_steps(copy)):
        if old in idle:
            new.detach()
    return copy


class Plan:
    """A collective's program for all its ranks.

    It comes from `Plan.load`, `Plan.make` or `ChunkProgram.plan`.
    """

    def __init__(self, program: ProgramOp, notes: Sequence[Finding] | None = None, /) -> None:
        # A plan with `notes` is judged as its file stands, any other as it would be written.
        self._program, self._notes = program, notes
        # A `cached_property` has a lock in Python 3.11, which a forked child could find taken.
        self._known_proof: Proof | None = None
        self._known_legal: ProgramOp | None = None

    @staticmethod
    def load(plan: Given) -> Plan:
        """From a JSON file or a dict, or from a `.mlir` file. It may be faulty: see `check`."""
        text, name = text_and_name(plan, "plan")
        first, *others = parse_plans(text, name, name.endswith(".mlir"))
        if others:
            raise CompileError(f"expected one plan, not {1 + len(others)}", Location(name, 1, 1))
        return first

    @staticmethod
    def make(
        collective: str,
        ranks: int,
        algorithm: str | None = None,
        *,
        in_place: bool = False,
        root: int | None = None,
        pairs: Iterable[tuple[int, int]] | None = None,
        topology: Given | None = None,
        message_bytes: int | None = None,
        instances: int = 1,
        replication: str = "interleaved",
        dtype: Any = "float32",
        reduction: str = "sum",
        threads: int = 1024,
        sizes: tuple[int, int] | None = None,
        name: str | None = None,
    ) -> Plan:
        """By an algorithm of the library, or the fastest for `message_bytes` on the topology.

        That is by default 1 MiB, or the nearest of the `sizes`. `pairs` are the senders and
        receivers of an exchange.
        """
        dtype, settings = checked_settings(
            collective, ranks, root, dtype, reduction, threads, sizes
        )
        if pairs is not None and collective != "exchange":
            raise ValueError("only an exchange takes pairs")
        least, most = sizes or (0, LARGEST_MESSAGE)
        size = min(max(USUAL_MESSAGE, least), most) if message_bytes is None else message_bytes
        if not isinstance(size, int | np.integer) or not least <= size <= most:
            raise ValueError(f"the message must have from {least} to {most} bytes, not {size!r}")
        machines = load_topology(topology)
        root = (root or 0) if collective in ROOTED else None
        nodes = machines.nodes_of([range(ranks)])
        problem = library.Problem(collective, ranks, in_place, root, nodes)
        with collector_paused():
            algorithm = algorithm or library.fastest(problem, machines, dtype, size)
            if (reason := library.unsuitable(algorithm, problem)) is not None:
                raise ValueError(reason)
            stem = f"{collective}_{algorithm}_{ranks}ranks".replace("-", "_")
            lengths = None if pairs is None else _exchange_lengths(ranks, pairs)
            program = library.build(algorithm, problem, name or stem, dtype, lengths, **settings)
            replicate(program, instances, replication)
            plan = Plan(program)
            plan._known_legal, plan._known_proof = program, legalize(program)
            plan._proved()
            if size > (largest := largest_message(program)):
                raise ValueError(f"with {algorithm}, MSCCL++ can take at most {largest} bytes")
            if name is None:
                program.sym_name = StringAttr(with_unique_name(plan_of(program), stem)["name"])
        return plan

    @property
    def name(self) -> str:
        """The name that its JSON and its IR have."""
        return self._program.sym_name.data

    @property
    def collective(self) -> str:
        """Such as "allreduce"."""
        return self._program.collective.data

    @property
    def ranks(self) -> int:
        """How many ranks it has."""
        return len(self._program.ranks)

    def __repr__(self) -> str:
        return f"<Plan {self.name!r}: {self.collective} on {self.ranks} ranks>"

    @property
    def _proof(self) -> Proof:
        if self._known_proof is None:
            with collector_paused():
                self._known_proof = examine(self._program)
        return self._known_proof

    @property
    def _legal(self) -> ProgramOp:
        """The program as it is written to JSON. Both it and the original must pass the proof."""
        if self._known_legal is None:
            with collector_paused():
                raise_first(legalize(program := self._proved().clone()).findings)
            self._known_legal = program
        return self._known_legal

    def _proved(self) -> ProgramOp:
        """The program, if its proof holds. MSCCL++ may still be unable to run it."""
        misread = (note for note in self._notes or () if note.name in MISREADINGS)
        raise_first([*misread, *self._proof.findings])
        return self._program

    def check(self, topology: Given | None = None) -> list[Finding]:
        """Prove it, and give the first of each kind of finding, errors first.

        Each has `name`, `is_error` and `message`, and prints with its place.
        """
        nodes = load_topology(topology).nodes_of([range(self.ranks)])
        if self._notes is None:
            limits = executor_findings(self._legal, nodes) if self._proof.holds else ()
            return distinct([*self._proof.findings, *limits])
        findings = [*self._proof.findings, *self._notes, *executor_findings(self._program, nodes)]
        if self._proof.holds and (real := _without_idle_flushes(self._program, self._notes)):
            why = "\n  this is without the flushes that do nothing (Q3)"
            findings += (x._replace(message=x.message + why) for x in examine(real).findings)
        return distinct(findings)

    def ir(self) -> str:
        """Text that `mw-opt` reads."""
        return str(self._program) + "\n"

    def to_dict(self) -> dict[str, Any]:
        """A portable MSCCL++ plan, ready for `json.dump`. Raises CompileError if there is none."""
        raise_first(executor_findings(self._legal))
        return plan_of(self._legal)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_dict()` as a JSON file."""
        write_text(path, plan_text(self.to_dict()) + "\n")

    def run(self, inputs: Any) -> Array:
        """Run it on threads. The inputs and the outputs have a row for each rank."""
        from .running import run_program

        if not compiles((array := np.asarray(inputs)).dtype.newbyteorder("=")):
            raise TypeError(f"a plan cannot move {array.dtype}")
        native = array.astype(array.dtype.newbyteorder("="), copy=False)
        return run_program(self._proved(), self._proof, native)

    def seconds(self, message_bytes: int, topology: Given | None = None) -> float:
        """The time for a message of this size, as the topology's model predicts it."""
        self._proved()
        return timing(self._proof.schedule, load_topology(topology)).seconds(message_bytes)

    def svg(self, topology: Given | None = None) -> str:
        """A timeline with the gravest error marked, and the predicted time by message size."""
        return to_picture(self._proof.schedule, self.check(topology), load_topology(topology))

    def _repr_svg_(self) -> str:
        return self.svg()


def parse_plans(text: str, name: str, is_ir: bool) -> list[Plan]:
    with collector_paused():
        if not is_ir:
            return [Plan(*read) for read in read_plans(text, name)]
        parser = LocatingParser(new_context(), text, locator(text, name))
        verify_module(module := parser.parse_whole(), parser.places.get)
    if not (programs := programs_of(module)):
        raise CompileError("there is no chunk.program; run lower-to-chunk", Location(name, 1, 1))
    return list(map(Plan, programs))
