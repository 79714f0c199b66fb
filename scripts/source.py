"""Reads IR text, and reports every fault in it as `file:line:column: error: ...`."""

import bisect
import codecs
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import DiagnosticException

from ..dialects.errors import CompileError, Location, describe
from ..dialects.parser import LocatingParser
from ..dialects.verify import verify_module


class Source:
    """The text of a file or of standard input, however an editor saved it."""

    def __init__(self, path: str | None) -> None:
        self.name = "<stdin>" if path in (None, "-") else str(path)
        try:
            raw = sys.stdin.buffer.read() if path in (None, "-") else Path(self.name).read_bytes()
        except OSError as error:
            raise CompileError(f"cannot read {self.name}: {error.strerror}") from None
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        # Bytes that are not UTF-8 are harmless in a comment, and an error anywhere else.
        self.text = re.sub(r"\r\n?", "\n", raw.decode("utf-16" if wide else "utf-8-sig", "replace"))
        self._end = len(self.text.rstrip("\n"))
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", self.text))]

    def locate(self, position: int) -> Location:
        position = min(position, self._end)
        line = bisect.bisect_right(self._line_starts, position)
        return Location(self.name, line, position - self._line_starts[line - 1] + 1)

    def pieces(self, split: bool) -> list[tuple[int, int]]:
        """The ranges between `// -----` lines, or the whole text."""
        marks = re.finditer(r"(?m)^// -----+ *$", self.text) if split else ()
        edges = [0, *(edge for mark in marks for edge in mark.span()), len(self.text)]
        return list(zip(edges[::2], edges[1::2]))

    def parse(
        self, context: Context, piece: tuple[int, int] | None = None, verify: bool = True
    ) -> ModuleOp:
        begin, end = piece or (0, len(self.text))
        parser = LocatingParser(context, self.text[begin:end], lambda at: self.locate(begin + at))
        module = parser.parse_whole()
        if verify:
            verify_module(module, parser.places.get)
        return module

    def report(self, error: CompileError) -> str:
        place = error.location
        if place is None:
            return f"{self.name}: error: {error.message}"
        own = place.file == self.name and 0 < place.line <= len(self._line_starts)
        line = self.text[self._line_starts[place.line - 1] :].partition("\n")[0] if own else None
        return describe(error.message, place, line)


def run_command(path: str | None, command: Callable[[Source], int]) -> int:
    """Run a command on a source, and turn each failure into a message and exit status 1."""
    source = None
    try:
        source = Source(path)
        return command(source)
    except CompileError as error:
        message = str(error) if source is None else source.report(error)
    except BrokenPipeError:
        return 1
    except Exception as error:
        if os.environ.get("MESHWRIGHT_TRACEBACK"):
            raise
        reason = str(error).strip().partition("\n")[0]
        known = isinstance(error, DiagnosticException | MemoryError | OSError)
        message = f"{path or '<stdin>'}: error: " + (
            reason
            if known
            else f"internal fault ({type(error).__name__}: {reason}); "
            "set MESHWRIGHT_TRACEBACK=1 to see where"
        )
    print(message, file=sys.stderr)
    return 1
