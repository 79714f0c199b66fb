"""`mw-opt`: parses IR, verifies it, runs passes and prints it or a target."""

import argparse
import dataclasses
import difflib
import io
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr
from xdsl.passes import ModulePass
from xdsl.printer import Printer
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline, parse_spec
from xdsl.utils.exceptions import ArgSpecParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from ..dialects.support.abi import ARGUMENT_NAMES
from ..dialects.support.errors import CompileError
from ..dialects.support.output_files import write_text
from ..dialects.verify import verify_after
from ..frontend.plans.planning import Planning
from ..lowering.levels import check_level
from ..runtime.collector import collector_paused
from .checks import entries_of
from .expectations import mismatches
from .options import add_inputs, add_plugins, add_version
from .plugins import PASS_GROUP, failure_of, installed, load_plugins
from .source import Source, placed_at, run_command
from .universe import UNIVERSE


class _Flags:
    """Takes xDSL's flags, without those that mean nothing here, and with help that is true here."""

    DROPPED = ("--frontend", "--no-implicit-module", "--shrink", "--version")
    HELP = (
        ("input_file", "IR at any level, or a JSON plan (default: standard input)"),
        ("--disable-verify", "Do not verify the input, nor what the passes make of it"),
        ("--passes", "Such as lower-to-coll, or 'kernel-fuse,kernel-tile{cores=4}'"),
        ("--target", "mlir (the default), llvm-ir, asm, plan, manifest or report"),
        ("--time-passes", "Report how long each step took, on standard error"),
        ("--verify-diagnostics", "Succeed if the errors are those of the expected-error comments"),
        ("--parsing-diagnostics", "Print an error in the text as the output, and succeed"),
    )

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self.parser = parser
        parser.set_defaults(frontend=None)

    def add_argument(self, *names: str, **details: Any) -> None:
        if names[-1] == "--passes":
            details |= {"action": "append", "default": []}
        if names[-1] not in self.DROPPED:
            details["help"] = dict(self.HELP).get(names[-1], details.get("help"))
            mlir_spelling = ["--timing"] * (names[-1] == "--time-passes")
            self.parser.add_argument(*names, *mlir_spelling, **details)


class _Timer:
    """For `--timing`: adds up the time of each step, in the order in which the steps first end."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, step: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[step] += time.perf_counter() - started

    def report(self) -> str:
        total = sum(self.seconds.values())
        rows = [*self.seconds.items(), ("total", total)]
        return "\n".join(f"{step}: {took:.3f} s ({took / total:.0%})" for step, took in rows)


class MeshwrightOpt(xDSLOptMain):
    """It works without the installed entry point too, as from a folder on the path."""

    def register_all_dialects(self) -> None:
        super().register_all_dialects()
        for name, dialect in UNIVERSE.all_dialects.items():
            if name not in self.ctx.registered_dialect_names:
                self.ctx.register_dialect(name, dialect)

    def register_all_passes(self) -> None:
        super().register_all_passes()
        self.available_passes = installed(PASS_GROUP) | self.available_passes | UNIVERSE.all_passes

    def register_all_targets(self) -> None:
        """xDSL's others take none of our ops."""
        super().register_all_targets()
        self.available_targets = {"mlir": self.available_targets["mlir"], **UNIVERSE.all_targets}

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(cast(Any, _Flags(arg_parser)))
        arg_parser.prog, add = "mw-opt", arg_parser.add_argument
        arg_parser.epilog = f"Passes, besides xDSL's own: {', '.join(UNIVERSE.all_passes)}."
        repeated: dict[str, Any] = {"action": "append", "default": []}
        machines = "Choose each collective's algorithm for these machines"
        add("--topology", metavar="FILE", help=machines)
        add("--plan", metavar="PLAN.json", help="Use it for the collectives it fits", **repeated)
        check = "Run the module after each pass, and name the first that changes a result"
        add("--check-each", action="store_true", help=check)
        add_plugins(arg_parser)
        add_inputs(arg_parser)
        add_version(arg_parser)

    def setup_pipeline(self) -> None:
        self.available_passes |= load_plugins(self.ctx, self.args.load, self.available_passes)
        self.timer = _Timer()
        try:
            specs = [spec for text in self.args.passes for spec in parse_pipeline(text)]
        except ArgSpecParseError as error:
            example = """as in 'kernel-fuse,my-pass{cores=4 op="trace.add"}'"""
            raise CompileError(f"-p takes passes and their options, {example}\n{error}") from None
        if (target := parse_spec(self.args.target)).parameters and target.name != "mlir":
            raise CompileError(f"the target {target.name} takes no options")
        self.passes = [(spec.name, self._pass(spec)) for spec in specs]

    def _pass(self, spec: ArgSpec) -> ModulePass:
        if spec.name not in self.available_passes:
            raise CompileError(f"there is no pass named {spec.name}{self._advice(spec.name)}")
        kind = self.available_passes[spec.name]()
        try:
            return kind.from_spec(dataclasses.replace(spec, name=kind.name))
        except (ValueError, TypeError) as error:
            options = ", ".join(field.name for field in dataclasses.fields(kind)) or "no options"
            raise CompileError(f"{spec} cannot be run: {error}; it takes {options}") from None

    def _advice(self, name: str) -> str:
        close = difflib.get_close_matches(name, UNIVERSE.all_passes)
        close += (known for known in UNIVERSE.all_passes if name.replace("_", "-") in known)
        close += difflib.get_close_matches(name, self.available_passes)
        best = difflib.get_close_matches(name, self.available_passes, 1, 0.8)
        named = list(dict.fromkeys([*best, *close]))[:3]
        return f"; did you mean {' or '.join(named)}?" if named else "; mw-opt --help lists them"

    def _steps(self, module: ModuleOp) -> Iterator[tuple[str, ModulePass]]:
        """A pipeline stands for its passes. The caller runs one before it asks for the next."""
        for name, step in self.passes:
            if name in UNIVERSE.all_passes:
                check_level(name, module)
            if name in UNIVERSE.all_passes and name.startswith("lower-"):
                yield from ((inner.name, inner) for inner in cast(Any, step).passes_for(module))
            else:
                yield name, step

    def _apply(self, name: str, step: ModulePass, module: ModuleOp) -> None:
        try:
            with self.timer(name), collector_paused():
                step.apply(self.ctx, module)
        except Exception as error:
            if isinstance(error, CompileError | MemoryError) or name in UNIVERSE.all_passes:
                raise
            raise failure_of(name, error) from None
        try:
            if not self.args.disable_verify:
                with self.timer("verifying"):
                    verify_after(name, module)
        except CompileError:
            self._show(name, module, is_broken=True)
            raise

    def _show(self, name: str | None, module: ModuleOp, is_broken: bool = False) -> None:
        if self.args.print_between_passes and name is not None:
            is_generic, text = is_broken or self.args.print_op_generic, io.StringIO()
            printer = Printer(
                text, print_generic_format=is_generic, print_debuginfo=self.args.print_debuginfo
            )
            printer.print_op(module)
            print(f"// IR after {name}\n{text.getvalue()}\n// -----")

    def _transform(self, prog: ModuleOp, source: Source) -> None:
        checks, previous = None, None
        if self.args.check_each:
            from .each_pass import EachPass

            checks = EachPass(prog, dict(self.args.size), self.args.input, source)
        for name, step in self._steps(prog):
            self._show(previous, prog)
            self._apply(previous := name, step, prog)
            if checks is not None:
                checks.after(name, prog)

    def _output(self, source: Source, piece: tuple[int, int], planning: Planning) -> str:
        try:
            with self.timer("parsing"):
                module = source.parse(self.ctx, piece, not self.args.disable_verify)
        except CompileError as error:
            if self.args.parsing_diagnostics:
                return source.report(error) + "\n"
            raise
        with placed_at(module):
            entries = entries_of(module).items()
            fragile = {name: source.fragile_argument_names(entry) for name, entry in entries}
            self._transform(planning.add_to(module), source)
            for name, entry in entries_of(module).items() if any(fragile.values()) else ():
                if names := fragile.get(name):
                    entry.attributes[ARGUMENT_NAMES] = ArrayAttr(list(map(StringAttr, names)))
            try:
                with self.timer("writing"):
                    return self.output_resulting_program(module)
            except (LookupError, AssertionError) as error:
                if self.args.target != "mlir":
                    raise
                # xDSL's printers trust what its verifiers do not check.
                raise failure_of("printing", error) from None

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
        if self.args.time_passes:
            print(self.timer.report(), file=sys.stderr)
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
    except ArgSpecParseError as error:  # Of the target.
        print(f"mw-opt: error: {error}", file=sys.stderr)
        return 2
    return run_command(tool.args.input_file, tool.process)
