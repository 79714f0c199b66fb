"""`mw-opt`: parses IR, verifies it, runs passes and prints it or a target."""

import argparse
import dataclasses
import difflib
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from typing import Any, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from ..dialects.errors import CompileError
from ..dialects.text_files import write_text
from ..dialects.verify import verify_after
from ..frontend.plans.planning import Planning
from ..lowering.levels import check_level
from ..runtime.collector import collector_paused
from .expectations import mismatches
from .options import add_version, size
from .source import Source, placed_at, run_command
from .universe import UNIVERSE

PASS_GROUP = "meshwright.passes"
"""Each entry point of this group gives a class of pass its name on the command line."""


def _plugged_in(entry: EntryPoint) -> type[ModulePass]:
    try:
        found = entry.load()
    except Exception as error:
        raise CompileError(
            f"cannot load the pass {entry.name} from {entry.value}: {error}"
        ) from None
    if not (isinstance(found, type) and issubclass(found, ModulePass)):
        raise CompileError(f"the pass {entry.name} is {found!r}, not a class of xDSL pass")
    return found


class _Flags:
    """Takes xDSL's flags, without those that mean nothing here, and with help that is true here."""

    DROPPED = ("--frontend", "--no-implicit-module", "--shrink", "--version")
    HELP = (
        ("input_file", "IR at any level, or a JSON plan (default: standard input)"),
        ("--passes", "such as lower-to-coll or 'kernel-fuse,kernel-tile{cores=4}'"),
        ("--target", "mlir (the default), llvm-ir, plan, manifest or report"),
        ("--verify-diagnostics", "Succeed if the errors are those of the expected-error comments"),
        ("--parsing-diagnostics", "Print an error in the text as the output, and succeed"),
    )

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self.parser = parser
        parser.set_defaults(frontend=None)

    def add_argument(self, *names: str, **details: Any) -> None:
        if names[-1] not in self.DROPPED:
            details["help"] = dict(self.HELP).get(names[-1], details.get("help"))
            self.parser.add_argument(*names, **details)


class MeshwrightOpt(xDSLOptMain):
    """It works without the installed entry point too, as from a folder on the path."""

    def register_all_dialects(self) -> None:
        super().register_all_dialects()
        for name, dialect in UNIVERSE.all_dialects.items():
            if name not in self.ctx.registered_dialect_names:
                self.ctx.register_dialect(name, dialect)

    def register_all_passes(self) -> None:
        super().register_all_passes()
        self.available_passes |= UNIVERSE.all_passes
        for entry in entry_points(group=PASS_GROUP):
            self.available_passes.setdefault(entry.name, partial(_plugged_in, entry))

    def register_all_targets(self) -> None:
        super().register_all_targets()
        self.available_targets |= UNIVERSE.all_targets

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(_Flags(arg_parser))  # pyright: ignore[reportArgumentType]
        arg_parser.prog = "mw-opt"
        arg_parser.epilog = f"Passes, besides xDSL's own: {', '.join(UNIVERSE.all_passes)}."
        add_version(arg_parser)
        arg_parser.add_argument(
            "--check-each",
            action="store_true",
            help="Run on seeded inputs after each pass, and name the first that changes a result",
        )
        arg_parser.add_argument(
            "--size",
            metavar="N=8",
            type=size,
            action="append",
            default=[],
            help="The value of a symbol, for --check-each",
        )
        arg_parser.add_argument(
            "--topology",
            metavar="FILE",
            help="Choose each collective's algorithm for these machines",
        )
        arg_parser.add_argument(
            "--plan",
            metavar="PLAN.json",
            action="append",
            default=[],
            help="Use this plan for the collectives that it fits",
        )

    def setup_pipeline(self) -> None:
        self.passes: list[ModulePass] = []
        for spec in parse_pipeline(self.args.passes):
            if spec.name not in self.available_passes:
                raise CompileError(f"there is no pass named {spec.name}{self._advice(spec.name)}")
            kind = self.available_passes[spec.name]()
            self.passes.append(kind.from_spec(dataclasses.replace(spec, name=kind.name)))

    def _advice(self, name: str) -> str:
        ours = [own for own in UNIVERSE.all_passes if name.replace("_", "-") in own]
        close = difflib.get_close_matches(name, UNIVERSE.all_passes)
        close += [*ours, *difflib.get_close_matches(name, self.available_passes)]
        named = list(dict.fromkeys(close))[:3]
        return f"; did you mean {' or '.join(named)}?" if named else "; mw-opt --help lists them"

    def _steps(self, module: ModuleOp) -> Iterator[ModulePass]:
        """With each pipeline's own. The caller runs one before it asks for the next."""
        for named in self.passes:
            if named.name in UNIVERSE.all_passes:
                check_level(named.name, module)
            is_pipeline = named.name in UNIVERSE.all_passes and hasattr(named, "passes")
            yield from cast(Any, named).passes() if is_pipeline else [named]

    def apply_passes(self, prog: ModuleOp) -> None:
        checks, previous = None, None
        if self.args.check_each:
            from .checks import EachPass

            checks = EachPass(prog, dict(self.args.size))
        for step in self._steps(prog):
            if self.args.print_between_passes and previous is not None:
                print(f"// IR after {previous.name}\n{prog}\n")
            started, previous = time.perf_counter(), step
            with collector_paused():
                step.apply(self.ctx, prog)
            if self.args.time_passes:
                print(f"{step.name}: {time.perf_counter() - started:.3f} s", file=sys.stderr)
            if not self.args.disable_verify:
                verify_after(step.name, prog)
            if checks is not None:
                checks.after(step, prog)

    def _output(self, source: Source, piece: tuple[int, int], planning: Planning) -> str:
        try:
            module = source.parse(self.ctx, piece, not self.args.disable_verify)
        except CompileError as error:
            if self.args.parsing_diagnostics:
                return source.report(error) + "\n"
            raise
        with placed_at(module):
            self.apply_passes(planning.add_to(module))
            return self.output_resulting_program(module)

    def process(self, source: Source) -> int:
        """Each piece is tried, whatever became of the others."""
        planning = Planning(self.args.topology, self.args.plan)
        outputs, problems = list[str](), list[CompileError]()
        for piece in source.pieces(self.args.split_input_file):
            text, failure = "", None
            try:
                text = self._output(source, piece, planning)
            except CompileError as error:
                failure = error
            outputs.append(text)
            if self.args.verify_diagnostics:
                problems += mismatches(source, piece, failure)
            elif failure is not None:
                problems.append(failure)
        for problem in problems:
            print(source.report(problem), file=sys.stderr)
        if self.args.output_file in (None, "-"):
            sys.stdout.write("// -----\n".join(outputs) if any(outputs) else "")
        elif not problems:
            write_text(self.args.output_file, "// -----\n".join(outputs))
        return int(bool(problems))


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with collector_paused():
            tool = MeshwrightOpt("Parse IR, verify it, run passes and print it.", arguments)
    except CompileError as error:
        print(f"mw-opt: {error}", file=sys.stderr)
        return 1
    except (ArgSpecParseError, ValueError) as error:
        print(f"mw-opt: error: {error}", file=sys.stderr)
        return 2
    return run_command(tool.args.input_file, tool.process)
