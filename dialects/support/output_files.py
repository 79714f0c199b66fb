"""Writes a file whole or not at all, and otherwise as `open` would.

A new file is written beside the old one, and takes its place, mode, owner and access list. What
cannot be replaced so, such as a pipe or a device, is written to directly.
"""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from .errors import CompileError

Path = str | os.PathLike[str]


def _names_a_descriptor(path: str) -> bool:
    """As `/dev/stdout` does. Whoever has it open would not see a file that took its place."""
    while os.path.islink(path):
        folder = os.path.realpath(os.path.dirname(path))
        if folder.startswith("/proc/"):
            return True
        path = os.path.join(folder, os.readlink(path))
    return False


def begin_replacement(path: Path) -> str | None:
    """The name of a new, empty file, or None if the path itself must be written to."""
    path = os.fsdecode(path)
    try:
        if not stat.S_ISREG(os.stat(path).st_mode) or _names_a_descriptor(path):
            return None
        os.close(os.open(path, os.O_WRONLY))  # A rename would not ask whether it is protected.
        exists = True
    except FileNotFoundError:
        exists = False
    if not os.path.basename(path):
        return None
    folder = os.path.dirname(os.path.realpath(path))
    partial = os.path.join(folder, f".{os.urandom(8).hex()}.partial")
    try:
        os.close(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if exists else 0o666))
    except OSError as error:
        if exists and error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            return None
        raise OSError(error.errno, error.strerror, path) from None
    return partial


def _copy_access(source: str, target: str) -> None:
    old, new = os.stat(source), os.stat(target)
    if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        os.chown(target, old.st_uid, old.st_gid)
    with suppress(OSError):  # Not every file system has attributes.
        for name in os.listxattr(source):
            with suppress(OSError):
                os.setxattr(target, name, os.getxattr(source, name))
    if old.st_mode != os.stat(target).st_mode:
        os.chmod(target, stat.S_IMODE(old.st_mode))


def finish_replacement(partial: str, path: Path) -> None:
    target = os.path.realpath(os.fsdecode(path))
    try:
        with suppress(FileNotFoundError):
            _copy_access(target, partial)
        os.replace(partial, target)
    except OSError as error:
        # It is another user's, or is mounted by itself, as in a container.
        if error.errno not in (errno.EPERM, errno.EACCES, errno.EINVAL, errno.EBUSY):
            raise
        shutil.copyfile(partial, target)
        os.unlink(partial)


def abandon_replacement(partial: str | None) -> None:
    if partial is not None:
        with suppress(OSError):
            os.unlink(partial)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of this one only if the block succeeds."""
    partial = None
    try:
        partial = begin_replacement(path)
        with open(partial or path, "wb") as file:
            yield file
        if partial is not None:
            finish_replacement(partial, path)
    except OSError as error:
        raise CompileError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        abandon_replacement(partial)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))
