"""The `.npy` and `.npz` files of `mw-run`."""

import io
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

import numpy as np

from ..dialects.support.errors import CompileError
from ..dialects.support.output_files import replacing
from ..runtime.memory_limit import check_memory_limit
from ..targets.shards import Array


@dataclass(frozen=True, eq=False)
class Stored:
    array: Array
    origin: str
    name: str | None = None


def _read(file: IO[bytes]) -> Array:
    with warnings.catch_warnings(action="ignore"):  # NumPy remarks on old or damaged headers.
        return np.lib.format.read_array(file, allow_pickle=False)


def _members(file: IO[bytes], path: str) -> Iterator[Stored]:
    with zipfile.ZipFile(file) as archive:
        check_memory_limit(sum(member.file_size for member in archive.infolist()), path)
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as inner:
                yield Stored(_read(inner), f"{name} in {path}", name)


def read_arrays(path: str) -> list[Stored]:
    """The file's contents tell its format, whatever its name is."""
    try:
        with open(path, "rb") as opened:
            file = opened if opened.seekable() else io.BytesIO(opened.read())
            is_archive = file.read(2) == b"PK"
            file.seek(0)
            return list(_members(file, path)) if is_archive else [Stored(_read(file), path)]
    except Exception as error:  # NumPy, zipfile and the decompressors each have several kinds.
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.strerror):
            reason = getattr(error, "strerror", error)
            raise CompileError(f"cannot read {path}: {reason}") from None
        reason = "it holds pickled objects" if "allow_pickle" in str(error) else error
        raise CompileError(
            f"{path} is not a whole .npy or .npz file of numbers: {reason}"
        ) from None


def is_archive(paths: Sequence[str]) -> bool:
    return len(paths) == 1 and paths[0].lower().endswith(".npz")


def write_arrays(paths: Sequence[str], arrays: Sequence[Array]) -> None:
    """No file is replaced until all are written."""
    with ExitStack() as stack:
        for number, path in enumerate(paths):
            file = stack.enter_context(replacing(path))
            sink = file if file.seekable() else io.BytesIO()
            if is_archive(paths):
                np.savez(sink, *arrays)
            else:
                np.save(sink, arrays[number])
            file.write(sink.getvalue() if isinstance(sink, io.BytesIO) else b"")
            file.flush()
