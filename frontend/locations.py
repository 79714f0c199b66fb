"""Finds the user's own line from inside a NumPy call."""

import os
import sys
from itertools import islice
from types import CodeType, FrameType

import numpy as np

from ..dialects.errors import Location

_LIBRARIES = tuple(os.path.dirname(file) + os.sep for file in (__file__, np.__file__))
_MAX_KNOWN = 1 << 16

# The code object is kept so that its id stays its own.
_known: dict[tuple[int, int], tuple[CodeType, Location]] = {}


def user_location() -> Location | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    if frame is None:
        return None
    code, key = frame.f_code, (id(frame.f_code), frame.f_lasti)
    if (found := _known.get(key)) is None:
        if len(_known) >= _MAX_KNOWN:
            _known.clear()
        line, _, column, _ = next(islice(code.co_positions(), frame.f_lasti // 2, None))
        found = _known[key] = (
            code,
            Location(code.co_filename, line or frame.f_lineno, (column or 0) + 1),
        )
    return found[1]
