"""Reads users' text files however an editor saved them."""

import bisect
import codecs
import os
import re
from collections.abc import Callable
from typing import BinaryIO

from .errors import CompileError, Location
from .limits import MOST_FILE_BYTES, MOST_NESTING

_BRACKETS = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|//.*|->|[<>]=|([(\[{<])|([)\]}>])')
"""Those outside strings and comments are its groups."""


def read_stream(stream: BinaryIO, name: str) -> str:
    """Bytes that are not UTF-8 are harmless in a comment, and an error anywhere else."""
    raw = stream.read(MOST_FILE_BYTES + 1)
    if len(raw) > MOST_FILE_BYTES:
        raise CompileError(f"{name} is larger than the limit of {MOST_FILE_BYTES >> 20} MiB")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return re.sub(r"\r\n?", "\n", raw.decode("utf-16" if wide else "utf-8-sig", "replace"))


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as file:
            return read_stream(file, os.fspath(path))
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None


def locator(text: str, name: str) -> Callable[[int], Location]:
    """From a position in the text to its place."""
    starts, end = [0, *(match.end() for match in re.finditer("\n", text))], len(text.rstrip("\n"))

    def locate(position: int) -> Location:
        line = bisect.bisect_right(starts, position := min(position, end))
        return Location(name, line, position - starts[line - 1] + 1)

    return locate


def check_nesting(text: str, locate: Callable[[int], Location]) -> None:
    """Of IR or JSON, whose readers recurse."""
    depth = 0
    for match in _BRACKETS.finditer(text):
        if match.lastindex == 2:
            depth = max(depth - 1, 0)
        elif match.lastindex == 1 and (depth := depth + 1) > MOST_NESTING:
            message = f"brackets nest deeper than the limit of {MOST_NESTING}"
            raise CompileError(message, locate(match.start()))
