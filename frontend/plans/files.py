"""A plan or a topology as a user gives it. Reading its text needs no xDSL."""

import json
import os
from collections.abc import Mapping
from typing import Any

from ...dialects.support.text_files import read_text

Given = str | os.PathLike[str] | Mapping[str, Any]
"""A JSON file, or what it holds."""


def text_and_name(given: Given, what: str) -> tuple[str, str]:
    if isinstance(given, Mapping):
        return json.dumps(dict(given), indent=1), f"<{what}>"
    if not isinstance(given, str | os.PathLike):
        raise TypeError(f"a {what} is a path or a dict, not {given!r}")
    return read_text(given), os.fspath(given)
