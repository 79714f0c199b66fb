"""Shortens a process's first compile, most of which is the import of xDSL."""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from .native.library import support_addresses
from .signals import signals_deferred


class _LazyFormat:
    """An op's assembly format, which is parsed when the op is first printed or read."""

    def __init__(self, parse_format: Any, *definition: Any) -> None:
        self._parse_format, self._definition = parse_format, definition

    @cached_property
    def _program(self) -> Any:
        return self._parse_format(*self._definition)

    def parse(self, *arguments: Any) -> Any:
        return self._program.parse(*arguments)

    def print(self, *arguments: Any) -> None:
        self._program.print(*arguments)


@contextmanager
def _formats_deferred() -> Iterator[None]:
    """xDSL parses each op's format as the op is defined, which is a fifth of a dialect's import."""
    from xdsl.irdl.declarative_assembly_format import FormatProgram

    program: Any = FormatProgram
    usual = vars(FormatProgram)["from_str"]
    try:
        program.from_str = staticmethod(lambda *definition: _LazyFormat(usual, *definition))
        yield
    finally:
        program.from_str = usual


def _build_support() -> None:
    with suppress(Exception):  # The call that needs it will try again, and raise.
        support_addresses()


@contextmanager
def first_compile() -> Iterator[None]:
    """For a block that imports the compiler. LLVM meanwhile builds the runtime's native code."""
    if "xdsl.dialects.llvm" in sys.modules:
        yield
        return
    with suppress(RuntimeError), signals_deferred():  # There may be no thread to be had.
        threading.Thread(target=_build_support, name="meshwright", daemon=False).start()
    with _formats_deferred():
        yield
    if not gc.get_freeze_count():
        # What was imported lasts. This makes it old, without the two collections that would.
        gc.freeze()
        gc.unfreeze()
