"""The error that refuses a program, and the place it points at."""

import linecache
import os
import sys
from typing import Any, NamedTuple

LONGEST_SHOWN_LINE = 400
"""A plan may be all on one line."""


class Location(NamedTuple):
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


def location_of(given: Any) -> Location | None:
    """The place of an op or a location attribute, or else of the nearest op around it with one."""
    if given is None:
        return None
    # Whoever has an op has imported xDSL. Nothing else here may, as a cache hit never does.
    from xdsl.dialects.builtin import FileLineColLoc
    from xdsl.ir import Attribute, Operation

    if isinstance(given, Operation):
        return location_of(given.location) or location_of(given.parent_op())
    if not isinstance(given, Attribute):
        raise TypeError(f"the place of an error is an op or its location, not {given!r}")
    if not isinstance(given, FileLineColLoc):
        return None
    return Location(given.filename.data, given.line.data, given.column.data)


def line_at(location: Location) -> str:
    """IR can name any file as a place, so a device or a pipe is not read."""
    is_special = os.path.exists(location.file) and not os.path.isfile(location.file)
    try:
        return "" if is_special else linecache.getline(location.file, location.line)
    except ValueError:  # No file can have such a name.
        return ""


def caller_location() -> Location:
    """The nearest line on the stack that is not Meshwright's."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("meshwright."):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno, 1)


def describe(message: str, location: Location | None, source_line: str | None = None) -> str:
    """Format `file:line:column: error: message`, then the source line and a caret."""
    if location is None:
        return f"error: {message}"
    if source_line is None:
        source_line = line_at(location)
    text = f"{location}: error: {message}"
    source_line = source_line.rstrip()
    if not source_line or len(source_line) > LONGEST_SHOWN_LINE:
        return text
    source_line = "".join(c if c.isprintable() or c == "\t" else "\ufffd" for c in source_line)
    indent = "".join(c if c == "\t" else " " for c in source_line[: location.column - 1])
    return f"{text}\n{source_line}\n{indent}^"


class CompileError(Exception):
    """A program that Meshwright refuses, with the place in the user's source.

    A pass may give the xDSL op at fault, or that op's `location`, as the place.
    """

    def __init__(self, message: str, location: Any = None) -> None:
        if location is not None and not isinstance(location, Location):
            location = location_of(location)
        super().__init__(message, location)
        self.message = message
        self.location: Location | None = location

    def __str__(self) -> str:
        return describe(self.message, self.location)


class MeshError(CompileError, ValueError):
    """Operands that lie on different meshes. Like a wrong placement, it is a ValueError."""


class UnfitError(CompileError, ValueError):
    """Too large a thing, or a type that does not compile. Whoever catches it knows the place."""

    def __str__(self) -> str:
        return self.message


def fault(kind: type[Exception], message: str, location: Location | None) -> Exception:
    """The exception that NumPy would raise, carrying the place of the op that caused it."""
    return kind(CompileError(message, location))


def located_cause(error: Exception) -> CompileError | None:
    """What a `fault` or a core's exception carries, or None for any other exception."""
    causes = (*error.args[:1], error.__cause__)
    return next((cause for cause in causes if isinstance(cause, CompileError)), None)
