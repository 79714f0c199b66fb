"""Reads users' text files, however an editor saved them."""

import bisect
import codecs
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .errors import CompileError, Location


def decoded(raw: bytes) -> str:
    """Bytes that are not UTF-8 are harmless in a comment, and an error anywhere else."""
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return re.sub(r"\r\n?", "\n", raw.decode("utf-16" if wide else "utf-8-sig", "replace"))


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        return decoded(Path(path).read_bytes())
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None


def locator(text: str, name: str) -> Callable[[int], Location]:
    """From a position in the text to its place."""
    starts, end = [0, *(match.end() for match in re.finditer("\n", text))], len(text.rstrip("\n"))

    def locate(position: int) -> Location:
        line = bisect.bisect_right(starts, position := min(position, end))
        return Location(name, line, position - starts[line - 1] + 1)

    return locate


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """A failure leaves an existing file as it was."""
    target = Path(os.path.realpath(path))
    partial = target.parent / f".{os.urandom(8).hex()}.partial"
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # Such as a pipe, or a terminal.
            Path(path).write_text(text, encoding="utf-8")
            return
        partial.write_text(text, encoding="utf-8")
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise CompileError(f"cannot write {path}: {error.strerror}") from None
