"""Whatever happens to one rank, the others must not wait for ever, and must be told why."""

import os
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn

from mpi4py import MPI

from ..exits import after_exit_handlers
from .threading_level import may_call

DEFAULT_TIMEOUT = 1800.0
"""Long, as a sound rank may compile, load data or save a checkpoint while the others wait."""
ROLL_CALL_SECONDS = 2.0
"""For waiting ranks to answer. They look every 20 ms, so even those on a crowded CPU make it."""
LAST_WORDS_SECONDS = 0.3
"""For the launcher to pass on a rank's output, and for others to write theirs."""

_FAILED, _LEFT, _ASKING, _WAITING = range(4)

_WATCHDOG = """trap '' INT TERM
read -r word
[ -n "$word" ] || echo "meshwright: rank $0 (process $PPID) was killed or has crashed" >&2
[ "$word" = finished ] || rm -f -- "$@"
"""


def listed(ranks: Any) -> str:
    first, *others = sorted(ranks)
    more = "".join(f", {rank}" for rank in others[:7]) + ", ..." * (len(others) > 7)
    return f"rank{'s' * bool(others)} {first}{more}"


def _timeout_from_environment() -> float:
    text = os.environ.get("MESHWRIGHT_TIMEOUT", "").strip()
    with suppress(ValueError):
        if (seconds := float(text or DEFAULT_TIMEOUT)) > 0:
            return seconds
    raise ValueError(f"MESHWRIGHT_TIMEOUT must be a positive number of seconds, not {text!r}")


class Notices:
    """What the ranks of one communicator tell each other, apart from their calls."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm, self.timeout = comm, _timeout_from_environment()
        self.failure: str | None = None
        """After one, signals and messages are astray, and the ranks can do no more together."""
        self.left: dict[int, int] = {}
        """The ranks whose programs have ended, and after how many calls."""
        self._others = set(range(comm.size)) - {comm.rank}
        self._sending: list[MPI.Request] = []
        self._waiting: set[int] = set()
        self._asked_at: float | None = None

    def _tell(self, ranks: Any, kind: int, content: Any = None) -> None:
        self._sending += [self._comm.isend(content, rank, kind) for rank in ranks]

    def fail(self, error: BaseException) -> None:
        if self.failure is None:
            words = f"{type(error).__name__}: {error}".removesuffix(": ")[:2000]
            self.failure = f"rank {self._comm.rank} failed with {words}"
            self._tell(self._others, _FAILED, self.failure)

    def leave(self, calls: int) -> None:
        self._tell(self._others, _LEFT, calls)

    def free(self) -> None:
        """Only once all have left, or a late notice could reach a later communicator."""
        self._comm.Free()

    def read(self, is_waiting: bool) -> None:
        status = MPI.Status()
        while (message := self._comm.improbe(status=status)) is not None:
            content, sender = message.recv(), status.source
            if status.tag == _FAILED:
                self.failure = self.failure or content
            elif status.tag == _LEFT:
                self.left[sender] = content
            elif status.tag == _WAITING:
                self._waiting.add(sender)
            elif is_waiting:
                self._tell([sender], _WAITING)
        self._sending = [request for request in self._sending if not request.Test()]

    @property
    def have_all_left(self) -> bool:
        return len(self.left) == len(self._others) and not self._sending

    def check(self, calls: int, waited: float) -> None:
        """Raises unless a rank in this call may go on. One in a long loop has waited for 0 s."""
        self.read(is_waiting=waited > 0)
        if self.failure is not None:
            raise RuntimeError(self.failure)
        if gone := [rank for rank, made in self.left.items() if made < calls]:
            raise RuntimeError(
                f"{listed(gone)} ended without making this call; all ranks must make each call on "
                "the mesh, and gather each sharded array, together"
            )
        if waited < self.timeout:
            self._asked_at = None
        elif self._asked_at is None:
            # The rank that this one waits for may itself be waiting, so all are asked.
            self._asked_at, self._waiting = time.monotonic(), set()
            self._tell(self._others, _ASKING)
        elif time.monotonic() - self._asked_at > ROLL_CALL_SECONDS:
            stalled = self._others - self._waiting - self.left.keys()
            raise TimeoutError(
                f"rank {self._comm.rank} has waited for {self.timeout:g} s; "
                + (f"stalled: {listed(stalled)}" if stalled else "so have all the others")
            )


class Supervisor:
    """Ends the job after an uncaught exception, and speaks for the process if it is killed."""

    def __init__(self) -> None:
        self.worlds: list[Any] = []
        self._parting: deque[Notices] = deque()
        """Those of freed communicators, which some ranks have yet to leave."""
        self._rank, self._has_left = MPI.COMM_WORLD.rank, False
        self._watchdog = self._start_watchdog()
        self._hooks = sys.excepthook, threading.excepthook
        sys.excepthook, threading.excepthook = self._on_exception, self._on_threads_exception
        after_exit_handlers(self._leave)  # One of them may save a checkpoint.
        # This runs first thing in MPI_Finalize, if the program calls that itself.
        self._key = MPI.Comm.Create_keyval(delete_fn=lambda *_: self._leave())
        MPI.COMM_SELF.Set_attr(self._key, True)
        os.register_at_fork(after_in_child=self._after_fork)

    def _start_watchdog(self) -> int | None:
        """MPICH's launcher names no rank, and leaves MPICH's own files behind.

        It kills the others as soon as a rank's connection closes, so the watchdog holds that open.
        """
        with suppress(OSError, ValueError), open("/proc/self/maps") as maps:
            files = {line.split()[-1] for line in maps if " /dev/shm/mpich_" in line}
            files.discard("(deleted)")
            held = [int(os.environ["PMI_FD"])] if "PMI_FD" in os.environ else []
            reading, writing = os.pipe()
            command = ["/bin/sh", "-c", _WATCHDOG, str(self._rank), *files]
            self._child = subprocess.Popen(command, stdin=reading, pass_fds=held, close_fds=True)
            os.close(reading)
            return writing
        return None

    def _dismiss_watchdog(self, word: bytes) -> None:
        if (watchdog := self._watchdog) is not None:
            self._watchdog = None
            with suppress(OSError, subprocess.TimeoutExpired):
                os.write(watchdog, word + b"\n")
                self._child.wait(1)

    def _after_fork(self) -> None:
        if self._watchdog is not None:
            os.close(self._watchdog)
        self._watchdog, self._has_left = None, True
        for world in self.worlds:
            world.forsake()

    def release(self, world: Any) -> None:
        """Its communicator is being freed, which does not wait for the other ranks."""
        if not self._has_left:
            world.leave()
            world.free()
            self._parting.append(world.notices)
            self.worlds = [other for other in self.worlds if other is not world]
            self.free_parted()

    def free_parted(self) -> None:
        for _ in range(len(self._parting)):
            with suppress(IndexError):  # Another thread is doing the same.
                (notices := self._parting.popleft()).read(is_waiting=False)
                if notices.have_all_left and notices.failure is None:
                    notices.free()
                else:
                    self._parting.append(notices)

    def abort(self, reason: str) -> NoReturn:
        with suppress(Exception):
            sys.stdout.flush()
        with suppress(Exception):
            sys.stderr.write(f"meshwright: {reason}; ending the job\n")
            sys.stderr.flush()
        try:
            self._dismiss_watchdog(b"aborted")
            time.sleep(LAST_WORDS_SECONDS)
        finally:
            if may_call():
                MPI.COMM_WORLD.Abort(1)
            os._exit(1)  # The launcher ends the others.

    def _ends_job(self, error: BaseException | None) -> None:
        if not self._has_left:
            failures = (world.notices.failure for world in self.worlds if world.notices.failure)
            reason = next(
                failures, f"rank {self._rank} failed with {type(error).__name__}: {error}"
            )
            self.abort(reason.partition("\n")[0].removesuffix(": "))

    def _on_exception(self, kind: Any, error: BaseException, traceback: Any) -> None:
        try:
            self._hooks[0](kind, error, traceback)
        finally:
            self._ends_job(error)

    def _on_threads_exception(self, details: Any) -> None:
        self._hooks[1](details)
        if details.exc_type is not SystemExit:
            self._ends_job(details.exc_value)

    def _leave(self) -> None:
        """MPI would wait for the others too, but without a word to those that wait for this."""
        if self._has_left:
            return
        self._has_left = True
        try:
            for world in self.worlds:
                world.leave()
            everyone = [*(world.notices for world in self.worlds), *self._parting]
            while True:
                for notices in everyone:
                    notices.read(is_waiting=False)
                    if notices.failure is not None:
                        self.abort(notices.failure.partition("\n")[0])
                if all(notices.have_all_left for notices in everyone):
                    break
                time.sleep(0.002)
        except KeyboardInterrupt:
            self.abort(f"rank {self._rank} was interrupted")
        self._dismiss_watchdog(b"finished")


@cache
def supervisor() -> Supervisor:
    return Supervisor()
