"""Reads IR text, and reports every fault in it as `file:line:column: error: ...`."""

import io
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import DiagnosticException

from ..dialects.support.abi import ARGUMENT_NAMES
from ..dialects.support.errors import CompileError, describe, location_of
from ..dialects.support.parser import LocatingParser
from ..dialects.support.text_files import locator, read_stream, read_text
from ..dialects.verify import verify_module
from ..runtime.collector import collector_paused
from .plugins import blaming_plugins


class Source:
    """The text of a file or of standard input, however an editor saved it."""

    def __init__(self, path: str | None) -> None:
        is_piped = path in (None, "-")
        # The name goes into locations, which are text, though a file's name need not be.
        self.name = "<stdin>" if is_piped else os.fsencode(str(path)).decode(errors="replace")
        if is_piped and sys.stdin is None:
            raise CompileError("standard input is closed")
        self.text = read_stream(sys.stdin.buffer, self.name) if is_piped else read_text(str(path))
        self.locate = locator(self.text, self.name)
        self._names: dict[SSAValue, str] = {}

    def argument_names(self, function: Operation) -> list[str]:
        """Of a function that can be run, in the last module that was parsed."""
        if isinstance(stated := function.attributes.get(ARGUMENT_NAMES), ArrayAttr):
            return [name.data if isinstance(name, StringAttr) else "" for name in stated]
        arguments = function.args if isinstance(function, func.FuncOp) else ()
        return [self._names.get(argument, "") for argument in arguments]

    def fragile_argument_names(self, function: Operation) -> list[str] | None:
        """If they would not be printed as they are. xDSL numbers suffixes such as `_1` afresh."""
        names = self.argument_names(function)
        hints = [x.name_hint for x in function.args] if isinstance(function, func.FuncOp) else []
        is_kept = all(name == hint or name.isdecimal() for name, hint in zip(names, hints))
        return None if is_kept else names

    def pieces(self, split: bool) -> list[tuple[int, int]]:
        """The ranges between `// -----` lines, or the whole text."""
        marks = re.finditer(r"(?m)^[ \t]*// -----+[ \t]*$", self.text) if split else ()
        edges = [0, *(edge for mark in marks for edge in mark.span()), len(self.text)]
        return list(zip(edges[::2], edges[1::2]))

    @property
    def is_json(self) -> bool:
        """IR can begin with neither a bracket, nor a brace other than that of its metadata."""
        return re.match(r"\s*(\[|\{(?!-#))", self.text) is not None or (
            self.name.endswith(".json") and "chunk.program" not in self.text
        )

    def parse(
        self, context: Context, piece: tuple[int, int] | None = None, verify: bool = True
    ) -> ModuleOp:
        if self.is_json:
            from ..targets.plan.reader import plans_as_module

            return plans_as_module(self.text, self.name)
        begin, end = piece or (0, len(self.text))
        parser = LocatingParser(context, self.text[begin:end], lambda at: self.locate(begin + at))
        with collector_paused():
            module, self._names = parser.parse_whole(), parser.names
            if verify:
                verify_module(module, parser.places.get)
        return module

    def report(self, error: CompileError) -> str:
        place = error.location
        if place is None:
            return f"{self.name}: error: {error.message}"
        lines = self.text.split("\n") if place.file == self.name else []
        line = lines[place.line - 1] if 0 < place.line <= len(lines) else None
        return describe(error.message, place, line)


@contextmanager
def placed_at(op: Operation) -> Iterator[None]:
    """Gives an error that has no place that of the op."""
    try:
        with blaming_plugins():
            yield
    except CompileError as error:
        raise CompileError(error.message, error.location or location_of(op)) from None
    except RecursionError:
        raise CompileError("a function calls itself, or calls nest too deeply", op) from None


def run_command(path: str | None, command: Callable[[Source], int]) -> int:
    def on_source() -> int:
        source = Source(path)
        try:
            return command(source)
        except CompileError as error:
            print(source.report(error), file=sys.stderr)
            return 1

    return guarded(path or "<stdin>", on_source)


def guarded(name: str, command: Callable[[], int]) -> int:
    """Turn each failure into a message and exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # IR is UTF-8, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        status = command()
        sys.stdout.flush()
        return status
    except CompileError as error:
        message = str(error)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python complains last.
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except RecursionError:
        message = f"{name}: error: its aliases, calls or expressions nest too deeply"
    except Exception as error:
        if os.environ.get("MESHWRIGHT_TRACEBACK"):
            raise
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        if not isinstance(error, DiagnosticException | MemoryError | OSError):
            advice = "set MESHWRIGHT_TRACEBACK=1 to see where"
            reason = f"internal fault ({type(error).__name__}: {reason}); {advice}"
        message = f"{name}: error: {reason}"
    print(message, file=sys.stderr)
    return 1
