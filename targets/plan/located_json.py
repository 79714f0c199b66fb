"""Parses users' JSON files so that each object knows its line, for the errors about it."""

import json
import re
from collections.abc import Callable, Sequence
from json.decoder import JSONObject  # pyright: ignore[reportAttributeAccessIssue]
from json.scanner import py_make_scanner  # pyright: ignore[reportAttributeAccessIssue]
from typing import Any, TypeVar

from ...dialects.support.errors import CompileError, Location
from ...dialects.support.text_files import check_nesting, locator

T = TypeVar("T")

_REQUIRED: Any = object()
_KINDS = {int: "a whole number", str: "a string", bool: "true or false", list: "a list"}


def shown(value: Any) -> str:
    text = "an object" if isinstance(value, Record) else json.dumps(value, default=lambda _: {})
    return text if len(text) <= 40 else text[:37] + "..."


class Record:
    """A JSON object. Its getters refuse what is missing or of the wrong kind."""

    __slots__ = ("fields", "place")

    def __init__(self, fields: dict[str, Any], place: Location) -> None:
        self.fields, self.place = fields, place

    def __contains__(self, key: str) -> bool:
        return key in self.fields

    def refusal(self, message: str) -> CompileError:
        return CompileError(message, self.place)

    def _checked(self, what: str, value: Any, kind: type[T]) -> T:
        if type(value) is not kind:
            wanted = _KINDS.get(kind, "an object")
            raise self.refusal(f"{what} must be {wanted}, not {shown(value)}")
        return value

    def get(self, key: str, kind: type[T], default: Any = _REQUIRED) -> T:
        if key in self.fields:
            return self._checked(f'"{key}"', self.fields[key], kind)
        if default is _REQUIRED:
            raise self.refusal(f'"{key}" is missing')
        return default

    def number(self, key: str, least: int, most: int, default: Any = _REQUIRED) -> int:
        value = self.get(key, int, default)
        if key in self.fields and not least <= value <= most:
            raise self.refusal(f'"{key}" must be from {least} to {most}, not {shown(value)}')
        return value

    def word(self, key: str, choices: tuple[str, ...], default: Any = _REQUIRED) -> str:
        value = self.get(key, str, default)
        if key in self.fields and value not in choices:
            raise self.refusal(f'"{key}" must be one of {", ".join(choices)}, not {shown(value)}')
        return value

    def list_of(self, key: str, kind: type[T], default: Any = _REQUIRED) -> list[T]:
        return [self._checked(f'each of "{key}"', x, kind) for x in self.get(key, list, default)]

    def records(self, key: str, default: Any = _REQUIRED) -> list["Record"]:
        return self.list_of(key, Record, default)

    def _entry(self, key: str, position: int, table: Sequence[T], what: str) -> T:
        if not 0 <= position < len(table):
            raise self.refusal(f'"{key}" has {position}, but there are {len(table)} {what}')
        return table[position]

    def pick(self, key: str, table: Sequence[T], what: str) -> T:
        """The key holds an index into a table of `what`."""
        return self._entry(key, self.get(key, int), table, what)

    def pick_all(self, key: str, table: Sequence[T], what: str) -> list[T]:
        return [self._entry(key, position, table, what) for position in self.list_of(key, int)]

    def check_version(self, latest: int) -> None:
        if (version := self.get("version", int, latest)) > latest:
            raise self.refusal(f"version {version} is from a later release of Meshwright")


def parse_json(text: str, name: str) -> Any:
    """With a `Record` for each object."""
    locate = locator(text, name)
    check_nesting(text, locate)

    def parse_object(at: tuple[str, int], strict: bool, scan: Callable[..., Any], *_: Any) -> Any:
        pairs, end = JSONObject(at, strict, scan, None, list)
        record = Record(dict(pairs), locate(at[1] - 1))
        if len(record.fields) < len(pairs):
            seen = set[str]()
            twice = next(key for key, _ in pairs if key in seen or seen.add(key))
            raise record.refusal(f"{shown(twice)} is given twice")
        return record, end

    decoder: Any = json.JSONDecoder()
    decoder.parse_object = parse_object
    decoder.scan_once = py_make_scanner(decoder)
    try:
        return decoder.decode(text)
    except json.JSONDecodeError as error:
        reason = error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")
        reason = "the text ends too soon" if not text[error.pos :].strip() else reason
        raise CompileError(f"this is not JSON: {reason}", locate(error.pos)) from None
    except ValueError:
        huge = re.search("[0-9]{1000}", text)
        raise CompileError("this number is too long", locate(huge.start() if huge else 0)) from None
