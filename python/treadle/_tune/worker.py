"""An object that lives in a process of its own, so that a crash or a hang there ends only one call."""

import contextlib
import os
import resource
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from treadle import _core


@dataclass(frozen=True)
class Failure:
    """What a call gives in place of its result."""

    outcome: str
    reason: str


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Ends the worker if it is exceeded. That needs no Python code to run, nor a tuner that is still alive."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


class Worker:
    """The process starts at the first call, and again after one that it did not survive."""

    def __init__(self, make: Callable[[], object], environment: Mapping[str, str]) -> None:
        self._make = make
        folders = os.pathsep.join(each for each in sys.path if isinstance(each, str))  # as imports skip the rest
        self._environment = {**environment, "PYTHONPATH": folders, "OPENBLAS_NUM_THREADS": "1"}
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._is_stopped = False

    def call(self, method: str, *arguments: object) -> Any:
        """One thread at a time may call."""
        try:
            if not self._process:
                if not self._start():
                    return Failure("lost", "the search has ended")
                self._connection.send(self._make)
            self._connection.send((method, arguments))
            result = self._connection.recv()
        except (EOFError, OSError):
            if not self._process:
                raise
            return self._bury()
        if isinstance(result, Failure) and result.outcome == "crashed":  # a fault may have spoilt the device's context
            self._process.kill()  # type: ignore[union-attr]
            self._bury()
        return result

    def interrupt(self) -> None:
        """Ends the call that another thread is making, and refuses later ones."""
        with self._lock:
            self._is_stopped = True
            if self._process:
                self._process.kill()

    def close(self) -> None:
        self.interrupt()
        if self._process:
            self._bury()

    def _start(self) -> bool:
        with self._lock:
            if self._is_stopped:
                return False
            ours, theirs = socket.socketpair()
            self._connection = Connection(ours.detach())
            self._output = tempfile.TemporaryFile()  # noqa: SIM115
            with theirs:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=self._output,
                    pass_fds=[theirs.fileno()],
                    env=self._environment,
                    process_group=0,  # Ctrl-C is for the tuner
                )
            return True

    def _bury(self) -> Failure:
        assert self._process
        self._connection.close()
        code = self._process.wait()
        with self._lock:
            self._process = None
        with self._output:
            self._output.seek(0)
            last_words = self._output.read().decode(errors="replace").strip().splitlines()[-1:]
        if code == -signal.SIGALRM:
            return Failure("hung", "it ran out of time")
        if code == -signal.SIGKILL:  # the candidate may not be to blame, so it must not be recorded
            return Failure("lost", "its process was killed, perhaps for want of memory")
        ending = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return Failure("crashed", ": ".join([str(ending), *last_words]))


def _exit_with_tuner(descriptor: int) -> None:
    """Even in the middle of a call."""
    watch = select.poll()
    watch.register(descriptor, select.POLLHUP)
    watch.poll()
    os._exit(0)


def serve(descriptor: int) -> None:
    threading.Thread(target=_exit_with_tuner, args=[os.dup(descriptor)], daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    with Connection(descriptor) as connection, contextlib.suppress(EOFError, ConnectionError):
        service = connection.recv()()
        while True:
            method, arguments = connection.recv()
            try:
                result = getattr(service, method)(*arguments)
            except _core.Error as error:
                is_refusal = isinstance(error, _core.ProgramError | _core.ScheduleError | _core.ArgumentError)
                result = Failure("refused" if is_refusal else "crashed", str(error))
            connection.send(result)
