"""`mw-plan`: makes, checks, runs and draws collective plans."""

import argparse
import re
import shlex
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..dialects.chunk import steps
from ..dialects.chunk.ops import COLLECTIVES
from ..dialects.support.dtypes import REDUCTIONS, dtype_named
from ..dialects.support.errors import CompileError, Location
from ..dialects.support.output_files import write_text
from ..frontend.plans.plan import Plan, load_topology, parse_plans
from ..lowering.chunk.algorithms import ALGORITHMS
from ..lowering.chunk.executor_checks import largest_message
from ..lowering.chunk.replicate import POLICIES
from ..targets.plan.writer import plan_text
from .options import add_version
from .source import Source, guarded, run_command

MOST_RUN_BYTES = 1 << 32  # So that a slip in --size cannot exhaust the machine's memory.

_MENDED_BY_SYNCHRONISING = ("race", "edge", "unflushed", "fragile")


def _bytes(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,20}) ?(?:([KMG])(?:i?B)?|B)?", text, re.IGNORECASE)):
        raise argparse.ArgumentTypeError(f"expected bytes, such as 4096 or 16M, not {text!r}")
    return int(match[1]) << 10 * " KMG".index((match[2] or " ").upper())


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")
    return int(text)


def _pair(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+):(\d+)", text)):
        raise argparse.ArgumentTypeError(f"expected SENDER:RECEIVER, not {text!r}")
    return int(match[1]), int(match[2])


def _add_make(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("collective", choices=[name for name in COLLECTIVES if name != "custom"])
    add("--ranks", type=_count, required=True)
    add("--algorithm", choices=list(ALGORITHMS), help="default: the fastest for --size")
    add("--size", type=_bytes, help="of the message to choose for (1M, within --sizes)")
    add("--in-place", action="store_true")
    add("--root", type=int, help="of a broadcast or scatter (0)")
    add("--pairs", type=_pair, nargs="+", metavar="0:1", help="who sends to whom in an exchange")
    add("--nodes", type=_count, help="spread the ranks evenly over this many")
    add("--instances", type=_count, default=1)
    add("--replication", choices=POLICIES, default=POLICIES[0])
    add("--dtype", default="float32")
    add("--reduction", choices=list(REDUCTIONS), default="sum")
    add("--threads", type=_count, default=1024, help="of each block")
    add("--sizes", type=_bytes, nargs=2, metavar=("LEAST", "MOST"), help="the messages to allow")
    add("--name", help="default: one that no other plan has")
    add("--ir", action="store_true", help="write IR, not JSON")


def _arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mw-plan", description="Collective plans for MSCCL++.")
    add_version(parser)
    commands = parser.add_subparsers(dest="command", required=True)
    make, check, run, show = (
        commands.add_parser(name, help=text, description=text)
        for name, text in (
            ("make", "write a proved plan by an algorithm of the library"),
            ("check", "prove plans, and say what is wrong with them"),
            ("run", "run a plan on threads, and compare its result with NumPy's"),
            ("show", "draw a plan's timeline and its predicted time as SVG"),
        )
    )
    _add_make(make)
    what = "a JSON plan or chunk IR, or - for standard input"
    check.add_argument("files", metavar="FILE", nargs="+", help=what)
    check.add_argument("--strict", action="store_true", help="refuse a plan for a warning too")
    for command in (run, show):
        command.add_argument("file", help=what)
    run.add_argument("--size", type=_bytes, help="of the message, rounded up to whole chunks")
    run.add_argument("--dtype", help="default: the plan's, or float32")
    for command in (make, check, show):
        command.add_argument("--topology", metavar="FILE", help="the machines, as JSON")
    for command in (make, show):
        command.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    return parser


def _write(path: str | None, text: str) -> int:
    if path is None or path == "-":
        sys.stdout.write(text)
    else:
        write_text(path, text)
    return 0


def _make(options: argparse.Namespace) -> int:
    topology: Any = options.topology
    if options.nodes is not None:
        if options.ranks % options.nodes:
            raise CompileError(f"{options.ranks} ranks cannot be spread over {options.nodes} nodes")
        topology = load_topology(topology)._replace(ranks_per_node=options.ranks // options.nodes)
    names = "in_place root pairs instances replication dtype reduction threads sizes name".split()
    try:
        plan = Plan.make(
            options.collective,
            options.ranks,
            options.algorithm,
            topology=topology,
            message_bytes=options.size,
            **{name: getattr(options, name) for name in names},
        )
    except ValueError as error:
        raise CompileError(str(error)) from None
    return _write(options.output, plan.ir() if options.ir else plan_text(plan.to_dict()) + "\n")


def _plans(source: Source) -> list[Plan]:
    return parse_plans(source.text, source.name, not source.is_json)


def _summary(plan: Plan) -> str:
    program = plan._program
    blocks = max(len(rank.blocks) for rank in program.ranks)
    is_open = plan.collective == "custom" and not any(rank.expectations for rank in program.ranks)
    most = min(largest_message(program), program.size_range[1])
    return (
        f"{plan.collective}{' with no postcondition' * is_open} on {plan.ranks} ranks, "
        f"{len(steps.all_steps(program))} ops, up to {blocks} blocks a rank, "
        f"for messages of up to {most} bytes in steps of {program.message_step}"
    )


def _check(options: argparse.Namespace, source: Source) -> int:
    status, plans = 0, _plans(source)
    for plan in plans:
        findings = plan.check(options.topology)
        for finding in findings:
            print(finding, file=sys.stderr)
        name = source.name + f" ({plan.name})" * (len(plans) > 1)
        faults = [found.name for found in findings if found.is_error or options.strict]
        warnings = ", ".join(found.name for found in findings if found.name not in faults)
        verdict = f"refused: {', '.join(faults)}" if faults else f"ok: {_summary(plan)}"
        print(f"{name}: {verdict}" + f"; warnings: {warnings}" * bool(warnings))
        if set(faults) & set(_MENDED_BY_SYNCHRONISING):
            command = f"mw-opt {shlex.quote(source.name)} -p chunk-synchronize -t plan"
            print(f"note: `{command}` may add the synchronisation that it lacks", file=sys.stderr)
        status |= bool(faults)
    return status


def _run(options: argparse.Namespace, source: Source) -> int:
    from ..frontend.plans.running import chunk_counts, in_numpy

    for plan in _plans(source):
        program, counts = plan._proved(), chunk_counts(plan._program)
        try:
            dtype = program.dtype.data if options.dtype is None else dtype_named(options.dtype)
        except ValueError as error:
            raise CompileError(str(error)) from None
        chunk_bytes = 1024 if options.size is None else -(-options.size // program.message_chunks)
        length = max(-(-chunk_bytes // dtype.itemsize), 1)
        if length * dtype.itemsize * sum(counts) * plan.ranks > MOST_RUN_BYTES:
            raise CompileError(f"all ranks' buffers together may take {MOST_RUN_BYTES >> 30} GiB")
        # Sums of such numbers are exact in any order, and so must equal NumPy's.
        is_product = program.reduction is not None and program.reduction.data == "prod"
        most = 2 if is_product else 2 ** (4 * min(dtype.itemsize, 5)) // plan.ranks + 1
        drawn = np.random.default_rng(0).integers(0, max(most, 2), (plan.ranks, counts[0] * length))
        inputs, values = drawn.astype(dtype), plan._proof.values
        outputs, expected = plan.run(inputs), in_numpy(program, inputs, values.senders())  # pyright: ignore[reportOptionalMemberAccess]
        if (wrong := np.ma.filled(outputs != expected, False)).any():
            rank, at = np.argwhere(wrong)[0]
            found, wanted = outputs[rank, at], expected[rank, at]
            raise CompileError(f"element {at} of rank {rank} is {found}, but NumPy has {wanted}")
        is_stated = not np.ma.getmaskarray(expected).all()
        outcome = "the result matches NumPy's" if is_stated else "it states no result to compare"
        size = length * dtype.itemsize * program.message_chunks
        print(f"{plan.name}: ran on {plan.ranks} ranks with {size} bytes of {dtype}; {outcome}")
    return 0


def _show(options: argparse.Namespace, source: Source) -> int:
    if (options.output or "").lower().endswith((".png", ".jpg", ".jpeg", ".pdf")):
        raise CompileError(f"the picture is SVG, so it cannot be saved as {options.output}")
    plan, *others = _plans(source)
    if others:
        raise CompileError(f"expected one plan, not {1 + len(others)}", Location(source.name, 1, 1))
    return _write(options.output, plan.svg(options.topology))


def main(arguments: Sequence[str] | None = None) -> int:
    options = _arguments().parse_args(arguments)
    if options.command == "make":
        return guarded("mw-plan", partial(_make, options))
    if options.command == "check":
        return max([run_command(path, partial(_check, options)) for path in options.files])
    return run_command(options.file, partial(_run if options.command == "run" else _show, options))
