"""`mw-opt`: parses IR, verifies it, runs passes and prints it or a target."""

import difflib
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from ..dialects.errors import CompileError
from ..dialects.registry import DIALECTS
from ..dialects.verify import verify_module
from ..lowering.pipelines import PASSES, Pipeline
from ..targets.llvm_ir import LLVMIRTarget
from ..targets.plan import PlanTarget
from ..targets.report import ReportTarget
from .source import Source, run_command


class MeshwrightOpt(xDSLOptMain):
    def register_all_dialects(self) -> None:
        super().register_all_dialects()
        for dialect in DIALECTS:
            self.ctx.load_dialect(dialect)

    def register_all_passes(self) -> None:
        super().register_all_passes()
        for pass_type in PASSES:
            self.register_pass(pass_type.name, lambda pass_type=pass_type: pass_type)

    def register_all_targets(self) -> None:
        super().register_all_targets()
        self.available_targets[LLVMIRTarget.name] = lambda: LLVMIRTarget
        self.available_targets[PlanTarget.name] = lambda: PlanTarget
        self.available_targets[ReportTarget.name] = lambda: ReportTarget

    def setup_pipeline(self) -> None:
        self.passes: list[ModulePass] = []
        for spec in parse_pipeline(self.args.passes):
            if spec.name not in self.available_passes:
                close = difflib.get_close_matches(spec.name, self.available_passes)
                advice = f"; did you mean {' or '.join(close)}?" if close else ""
                raise CompileError(f"there is no pass named {spec.name}{advice}")
            step = self.available_passes[spec.name]().from_spec(spec)
            self.passes += step.passes() if isinstance(step, Pipeline) else [step]

    def apply_passes(self, prog: ModuleOp) -> None:
        for step in self.passes:
            started = time.perf_counter()
            step.apply(self.ctx, prog)
            if self.args.time_passes:
                print(f"{step.name}: {time.perf_counter() - started:.3f} s", file=sys.stderr)
            if not self.args.disable_verify:
                verify_module(prog)
            if self.args.print_between_passes and step is not self.passes[-1]:
                print(f"// IR after {step.name}\n{prog}\n")

    def process(self, source: Source) -> int:
        """With `--verify-diagnostics`, an error is the output of its piece and not a failure."""
        outputs: list[str] = []
        for piece in source.pieces(self.args.split_input_file):
            try:
                module = source.parse(self.ctx, piece, not self.args.disable_verify)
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
            Path(self.args.output_file).write_text(text, encoding="utf-8")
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
