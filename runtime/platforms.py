"""The Pythons and platforms that Meshwright serves. `pyproject.toml` tells installers."""

import os
import platform
import sys

OLDEST_PYTHON, NEWEST_PYTHON = (3, 11), (3, 14)
"""Each version has its own bytecode and object layout."""


def check_python() -> None:
    """Raises RuntimeError, with the name of what is not served."""
    name, version = platform.python_implementation(), sys.version_info[:2]
    if name != "CPython" or not OLDEST_PYTHON <= version <= NEWEST_PYTHON:
        needed = "CPython {}.{} to {}.{}".format(*OLDEST_PYTHON, *NEWEST_PYTHON)
        raise RuntimeError(
            f"Meshwright needs {needed}, and this is {name} {version[0]}.{version[1]}"
        )


def check_platform() -> None:
    """The runtime is written for POSIX threads and 64-bit pointers."""
    if os.name != "posix" or sys.maxsize < 2**32 or sys.byteorder != "little":
        found = f"{platform.system()} on {platform.machine()}"
        raise RuntimeError(f"Meshwright needs a 64-bit little-endian Unix, and this is {found}")
