"""Runs code that nothing can check, such as raw pointers, in a process that may crash."""

import ctypes
import faulthandler
import os
import pickle
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import NoReturn, TypeVar

from ..dialects.support.errors import CompileError, Location

T = TypeVar("T")

_SET_PARENT_DEATH_SIGNAL = 1

_CAUSES = {
    signal.SIGSEGV: "it touched memory that is not its own",
    signal.SIGBUS: "it touched memory that is not its own",
    signal.SIGFPE: "it divided an integer by zero",
    signal.SIGALRM: "it seems never to end",
    signal.SIGKILL: "memory may have run out",
}


def _answer(action: Callable[[], object], pipe: int) -> NoReturn:
    try:
        faulthandler.disable()
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL))
        try:
            outcome = action(), None
        except CompileError as error:
            outcome = None, error
        except Exception as error:
            error.add_note(traceback.format_exc())
            outcome = None, error
        with open(pipe, "wb") as file:
            pickle.dump(outcome, file, pickle.HIGHEST_PROTOCOL)
        ctypes.CDLL(None).fflush(None)  # What an external kernel has printed.
        os._exit(0)
    finally:
        os._exit(1)


def end_after(seconds: float) -> None:
    """For an isolated action, whose process ends unless it has finished by then."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)


def isolated(action: Callable[[], T], name: str, place: Location | None) -> T:
    """The action's result or exception. If it crashes, an error that calls it `name`."""
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # The child starts threads of its own.
        child = os.fork()
    if not child:
        _answer(action, writing)
    os.close(writing)
    try:
        with open(reading, "rb") as file:
            answer = file.read()
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        ending = signal.Signals(-status)
        cause = _CAUSES.get(ending, "its low-level code is faulty")
        raise CompileError(f"{name} was stopped by {ending.name}: {cause}", place)
    if status or not answer:
        raise CompileError(f"{name} ended its process, with status {status}", place)
    result, error = pickle.loads(answer)
    if error is not None:
        raise error
    return result
