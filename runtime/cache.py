"""The disk cache of machine code. It is disposable: any fault in it only costs a compile."""

import hashlib
import os
import pickle
import tempfile
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from .executable import Artifact
from .native import host

MAX_BYTES = 256 * 2**20
_SUFFIX = ".mwcode"
_DIGEST_BYTES = 32


def _directory() -> Path | None:
    """Entries are code that will run, so a directory that others can write is not used."""
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        directory = Path(os.environ.get("MESHWRIGHT_CACHE_DIR") or home / "meshwright")
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = directory.stat()
    except (OSError, RuntimeError):
        return None
    return directory if status.st_uid == os.getuid() and not status.st_mode & 0o022 else None


@cache
def _compiler_identity() -> str:
    root = Path(__file__).parents[1]
    folders = ("dialects", "lowering", "targets", "runtime", "frontend")
    files = sorted(p for f in folders for p in (root / f).rglob("*") if p.suffix in (".py", ".ll"))
    sources = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
    return repr((sources, version("xdsl"), version("llvmlite"), host()))


def _name(key: str) -> str:
    return (
        hashlib.sha256((_compiler_identity() + key).encode(errors="replace")).hexdigest() + _SUFFIX
    )


def load(key: str) -> Artifact | None:
    if (directory := _directory()) is None:
        return None
    path = directory / _name(key)
    try:
        stored = path.read_bytes()
        path.touch()
    except OSError:
        return None
    digest, payload = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return pickle.loads(payload) if hashlib.sha256(payload).digest() == digest else None


def store(key: str, artifact: Artifact) -> None:
    if (directory := _directory()) is None:
        return
    payload = pickle.dumps(artifact)
    with suppress(OSError):
        with tempfile.NamedTemporaryFile(dir=directory, suffix=_SUFFIX, delete=False) as file:
            file.write(hashlib.sha256(payload).digest() + payload)
        os.replace(file.name, directory / _name(key))
        _evict(directory)


def _evict(directory: Path) -> None:
    entries = [(path.stat(), path) for path in directory.glob(f"*{_SUFFIX}")]
    kept = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        kept += status.st_size
        if kept > MAX_BYTES:
            path.unlink(missing_ok=True)
