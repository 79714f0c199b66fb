"""`--verify-diagnostics`: compares errors with the comments that expect them, as MLIR does."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..dialects.support.errors import CompileError, Location
from .source import Source

_COMMENT = re.compile(
    r"expected-(?P<kind>error|warning|remark|note)(?P<regex>-re)?[ \t]*"
    r"(?:@(?P<where>[+-][0-9]{1,9}|above|below|unknown))?[ \t]*\{\{(?P<text>.*)\}\}[ \t]*$"
)


class _Expected(NamedTuple):
    kind: str
    text: str
    pattern: re.Pattern[str]
    line: int | None
    """None stands for an error without a place."""
    comment: Location


def _pattern(text: str, is_regex: bool, comment: Location) -> re.Pattern[str]:
    """With `-re`, what stands between double braces is a regular expression."""
    pieces = re.split(r"\{\{(.*?)\}\}", text) if is_regex else [text]
    if is_regex and any("{{" in piece for piece in pieces[::2]):
        raise CompileError("a regular expression has no closing '}}'", comment)
    try:
        return re.compile(
            "".join(f"(?:{piece})" if n % 2 else re.escape(piece) for n, piece in enumerate(pieces))
        )
    except re.error as error:
        raise CompileError(f"this is no regular expression: {error.msg}", comment) from None


def _expectations(source: Source, piece: tuple[int, int]) -> Iterator[_Expected]:
    first = source.text.count("\n", 0, piece[0]) + 1
    lines = source.text[slice(*piece)].split("\n")
    found = {n: match for n, line in enumerate(lines, first) if (match := _COMMENT.search(line))}
    for number, match in found.items():
        comment, where = Location(source.name, number, match.start() + 1), match["where"] or "0"
        line = None if where == "unknown" else number
        if line is not None and where in ("above", "below"):
            while line in found:
                line += 1 if where == "below" else -1
        elif line is not None:
            line += int(where)
        pattern = _pattern(match["text"], bool(match["regex"]), comment)
        yield _Expected(match["kind"], match["text"], pattern, line, comment)


def mismatches(
    source: Source, piece: tuple[int, int], error: CompileError | None
) -> list[CompileError]:
    """Between the comments of a piece and its error, of which it has at most one."""
    problems: list[CompileError] = []
    is_explained = error is None
    for expected in _expectations(source, piece):
        if error is not None and not is_explained and _meets(error, expected, source):
            is_explained = True
        else:
            message = f'expected {expected.kind} "{expected.text}" was not produced'
            problems.append(CompileError(message, expected.comment))
    if error is not None and not is_explained:
        problems.insert(0, CompileError(f"unexpected error: {error.message}", error.location))
    return problems


def _meets(error: CompileError, expected: _Expected, source: Source) -> bool:
    place = None if expected.line is None else (source.name, expected.line)
    is_there = (error.location and error.location[:2]) == place
    return expected.kind == "error" and is_there and bool(expected.pattern.search(error.message))
