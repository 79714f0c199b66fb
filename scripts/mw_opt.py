"""`mw-opt`: parses IR, verifies it, runs passes and prints it or a target."""

import argparse
import dataclasses
import difflib
import sys
import time
from collections.abc import Sequence
from functools import partial
from importlib.metadata import EntryPoint, entry_points

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from ..dialects.errors import CompileError
from ..dialects.text_files import write_text
from ..dialects.verify import verify_after
from ..frontend.plans.planning import Planning
from ..lowering.pipelines import Pipeline
from .checks import EachPass, size
from .source import Source, run_command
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


class MeshwrightOpt(xDSLOptMain):
    """It works without the installed entry point too, as from a folder on the path."""

    def register_all_dialects(self) -> None:
        super().register_all_dialects()
        for name, dialect in UNIVERSE.all_dialects.items():
            if name not in self.ctx.registered_dialect_names:
                self.ctx.register_dialect(name, dialect)
            self.ctx.load_registered_dialect(name)

    def register_all_passes(self) -> None:
        super().register_all_passes()
        self.available_passes |= UNIVERSE.all_passes
        for entry in entry_points(group=PASS_GROUP):
            self.available_passes.setdefault(entry.name, partial(_plugged_in, entry))

    def register_all_targets(self) -> None:
        super().register_all_targets()
        self.available_targets |= UNIVERSE.all_targets

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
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
                close = difflib.get_close_matches(spec.name, self.available_passes)
                advice = f"; did you mean {' or '.join(close)}?" if close else ""
                raise CompileError(f"there is no pass named {spec.name}{advice}")
            kind = self.available_passes[spec.name]()
            step = kind.from_spec(dataclasses.replace(spec, name=kind.name))
            self.passes += step.passes() if isinstance(step, Pipeline) else [step]

    def apply_passes(self, prog: ModuleOp) -> None:
        checks = EachPass(prog, dict(self.args.size)) if self.args.check_each else None
        for step in self.passes:
            started = time.perf_counter()
            step.apply(self.ctx, prog)
            if self.args.time_passes:
                print(f"{step.name}: {time.perf_counter() - started:.3f} s", file=sys.stderr)
            if not self.args.disable_verify:
                verify_after(step.name, prog)
            if checks is not None:
                checks.after(step, prog)
            if self.args.print_between_passes and step is not self.passes[-1]:
                print(f"// IR after {step.name}\n{prog}\n")

    def process(self, source: Source) -> int:
        """With `--verify-diagnostics`, an error is the output of its piece and not a failure."""
        outputs, planning = list[str](), Planning(self.args.topology, self.args.plan)
        for piece in source.pieces(self.args.split_input_file):
            try:
                module = source.parse(self.ctx, piece, not self.args.disable_verify)
                planning.add_to(module)
                self.apply_passes(module)
                outputs.append(self.output_resulting_program(module))
            except CompileError as error:
                if not (self.args.verify_diagnostics or self.args.parsing_diagnostics):
                    raise
                outputs.append(source.report(error) + "\n")
        # Nothing is written until everything has succeeded.
        text = "// -----\n".join(outputs)
        if self.args.output_file in (None, "-"):
            sys.stdout.write(text)
        else:
            write_text(self.args.output_file, text)
        return 0


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        tool = MeshwrightOpt("Meshwright's optimiser driver", arguments)
    except CompileError as error:
        print(f"mw-opt: {error}", file=sys.stderr)
        return 1
    except (ArgSpecParseError, ValueError) as error:
        print(f"mw-opt: error: {error}", file=sys.stderr)
        return 2
    return run_command(tool.args.input_file, tool.process)
