"""Finds the user's own line from inside a NumPy call."""

import contextlib
import os
import sys
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType

import numpy as np

from ..dialects.support.errors import Location, describe

CallSite = tuple[CodeType, int] | None
"""An instruction. Turning it into a line and column is slow, and seldom needed."""

FRONTEND = os.path.dirname(__file__) + os.sep
NUMPY = os.path.dirname(np.__file__) + os.sep
_INTERNAL = (FRONTEND, NUMPY, contextlib.__file__)


def user_site(frame: FrameType | None = None) -> CallSite:
    """Searching from a given frame saves making objects for those within it."""
    frame = frame or sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_INTERNAL):
        frame = frame.f_back
    return None if frame is None else (frame.f_code, frame.f_lasti)


@lru_cache(maxsize=1 << 14)
def _position(code: CodeType, offset: int) -> tuple[int, int]:
    line, _, column, _ = next(islice(code.co_positions(), offset // 2, None))
    return line or code.co_firstlineno, (column or 0) + 1


def locate(site: CallSite) -> Location | None:
    return None if site is None else Location(site[0].co_filename, *_position(*site))


def user_location() -> Location | None:
    return locate(user_site())


def user_error(kind: type[Exception], message: str) -> Exception:
    """With the user's line in its message."""
    return kind(describe(message, user_location()))
