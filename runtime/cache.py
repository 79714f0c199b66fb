"""The disk cache of machine code. It is disposable: any fault in it only costs a compile.

It is on the path of every first call, and so imports little.
"""

import fcntl
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from typing import TypeVar

import llvmlite
import numpy as np

from ..lowering.cpu.host import usable_cores
from .collector import collector_paused
from .native.machine_code import host

MAX_BYTES = 256 * 2**20
_SUFFIX = ".mwcode"
_DIGEST_BYTES = 32
_LONGEST_WAIT_SECONDS = 120
"""For another process's compile. One that has hung then costs only a second compile."""
_FOLDERS = ("dialects", "lowering", "targets", "runtime", "frontend")

T = TypeVar("T")


def _directory() -> str | None:
    """Entries are code that will run, so a directory that others can write is not used."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    directory = os.environ.get("MESHWRIGHT_CACHE_DIR") or os.path.join(home, "meshwright")
    if directory.startswith("~"):  # The user has no home.
        return None
    try:
        os.makedirs(directory, mode=0o700, exist_ok=True)
        status = os.stat(directory)
    except OSError:
        return None
    return directory if status.st_uid == os.getuid() and not status.st_mode & 0o022 else None


def _xdsl_version() -> object:
    """Importing xDSL, or its metadata, would take longer than the rest of a first call."""
    spec = find_spec("xdsl")
    site = os.path.dirname(os.path.dirname((spec and spec.origin) or "."))
    return sorted(name for name in os.listdir(site or ".") if name.startswith("xdsl-"))


@cache
def _compiler_identity() -> bytes:
    versions = (sys.version, np.__version__, llvmlite.__version__, _xdsl_version())
    digest = sha256(repr((versions, host())).encode())
    root = os.path.dirname(os.path.dirname(__file__))
    for folder in _FOLDERS:
        for parent, children, names in os.walk(os.path.join(root, folder)):
            children[:] = sorted(set(children) - {"__pycache__"})
            for name in sorted(name for name in names if name.endswith((".py", ".ll"))):
                with open(os.path.join(parent, name), "rb", buffering=0) as file:
                    digest.update(file.read())
    return digest.digest()


def _load(path: str, name: bytes) -> bytes | None:
    """The name is part of the digest, so an entry in another's place counts as damaged."""
    try:
        with open(path, "rb") as file:
            digest, payload = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    return payload if sha256(name + payload).digest() == digest else None


def _store(path: str, name: bytes, payload: bytes) -> None:
    partial = f"{path}.{os.urandom(8).hex()}{_SUFFIX}"
    with suppress(OSError):
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(sha256(name + payload).digest() + payload)
        os.replace(partial, path)
    with suppress(OSError):
        _evict(os.path.dirname(path))


def _evict(directory: str) -> None:
    entries = [entry for entry in os.scandir(directory) if entry.name.endswith(_SUFFIX)]
    kept = 0
    for entry in sorted(entries, key=lambda entry: -entry.stat().st_mtime):
        kept += entry.stat().st_size
        if kept > MAX_BYTES:
            os.unlink(entry)


@contextmanager
def _in_turn(path: str) -> Iterator[None]:
    """Waits a while for a process that is making the same entry."""
    with ExitStack() as stack:
        with suppress(OSError):
            file = stack.enter_context(open(f"{path}.lock{_SUFFIX}", "ab"))
            for _ in range(_LONGEST_WAIT_SECONDS * 50):
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    stack.callback(fcntl.flock, file, fcntl.LOCK_UN)
                    break
                time.sleep(0.02)
        yield
        with suppress(OSError):
            os.unlink(f"{path}.lock{_SUFFIX}")


def remembered(key: str, make: Callable[[], T], is_contended: bool = False) -> T:
    """What `make` gave for this key, with this compiler, kind of CPU and number of CPUs.

    If other processes want it at the same time, as MPI ranks do, just one makes it.
    """
    if (directory := _directory()) is None:
        with collector_paused():
            return make()
    full_key = f"{usable_cores()} {key}".encode(errors="backslashreplace")
    name = sha256(_compiler_identity() + full_key).digest()
    path = os.path.join(directory, name.hex() + _SUFFIX)
    if (payload := _load(path, name)) is not None:
        return pickle.loads(payload)
    if is_contended:
        with _in_turn(path):
            return remembered(key, make)
    with collector_paused():
        value = make()
    _store(path, name, pickle.dumps(value))
    return value
