"""Keeps the exceptions of signal handlers, such as Ctrl-C's, out of work that they would break."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T")

LAZY_PACKAGES = {__name__.partition(".")[0], "bytecode", "llvmlite", "ml_dtypes", "numba", "xdsl"}
"""Those that are imported on first use. An import that stops halfway cannot always be repeated."""

_is_deferring = False


def _can_be_interrupted() -> bool:
    return not _is_deferring and threading.current_thread() is threading.main_thread()


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Python's handlers run after the block, which must be short."""
    global _is_deferring
    if not _can_be_interrupted():
        yield
        return
    arrived: dict[int, Any] = {}

    def deliver(number: int, handler: Callable[..., Any]) -> None:
        if number in arrived:
            handler(number, arrived.pop(number))

    with ExitStack() as deliveries, ExitStack() as handlers:
        for number in signal.valid_signals():
            if callable(handler := signal.getsignal(number)):
                deliveries.callback(deliver, number, handler)
                handlers.callback(signal.signal, number, handler)
                signal.signal(number, arrived.__setitem__)
        try:
            _is_deferring = True
            yield
        finally:
            _is_deferring = False


def on_another_thread(work: Callable[[], T]) -> T:
    """For a long call into a library. An interrupt ends the wait, and the work goes on alone."""
    if not _can_be_interrupted() or sys.is_finalizing():
        return work()
    results, errors, done = list[T](), list[BaseException](), threading.Lock()

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        finally:
            done.release()

    done.acquire()
    try:
        with signals_deferred():
            threading.Thread(target=run, name="meshwright", daemon=False).start()
    except RuntimeError:  # Past a limit on threads, or in an exit handler.
        return work()
    while not done.acquire(timeout=0.1):  # The signal may have gone to another thread.
        pass
    if errors:
        raise errors.pop()
    return results[0]


class WholeImports:
    """For `sys.meta_path`: signals wait while one of the `LAZY_PACKAGES` is imported."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in LAZY_PACKAGES or not _can_be_interrupted():
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (x.find_spec(name, path, target) for x in later if hasattr(x, "find_spec"))
        if (spec := next(filter(None, specs), None)) is not None and spec.loader is not None:
            spec.loader = _WholeLoader(spec.loader)  # pyright: ignore[reportAttributeAccessIssue]
        return spec


class _WholeLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        with signals_deferred():
            self._loader.exec_module(module)
