"""Starts a job's processes on this machine, and ends them all if one fails.

A process that fails does not exit: JAX has it wait for the others. So it reports through a pipe.
Each has a session of its own, so that a signal gets to it once, and to its loader's workers too.
"""

from __future__ import annotations

import contextlib
import io
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from tracer.core.errors import hide_library_frames

GRACE = 10.0  # seconds that a process has to save its work after a signal


class ProcessFailed(RuntimeError):
    """A process of the job raised an error, exited with a failure or was killed."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status  # as a shell gives it


class Job:
    """Runs `target(*args)` in one of `processes` for each of `environments`."""

    def __init__(
        self,
        target: Callable[..., object],
        args: Iterable[object],
        environments: Sequence[Mapping[str, str]],
        daemon: bool = False,
    ) -> None:
        context, args = multiprocessing.get_context("spawn"), tuple(args)
        self.processes: list[BaseProcess] = []
        self._ranks = [variables["PADDLE_TRAINER_ID"] for variables in environments]
        self._pipes: dict[int, Connection] = {}  # of those that have yet to report
        try:
            for i, variables in enumerate(environments):
                self._pipes[i], theirs = context.Pipe(duplex=False)
                process = context.Process(target=_run, args=(target, args, theirs), daemon=daemon)
                with theirs, _environment(variables):
                    process.start()
                self.processes.append(process)
        except BaseException:
            self.stop()
            raise

    def join(self, timeout: float | None = None) -> bool:
        """Wait, and say whether all have finished. If one fails, end the others and raise."""
        end = None if timeout is None else time.monotonic() + timeout
        try:
            while True:
                running = [x.sentinel for x in self.processes if x.is_alive()]
                self._check()
                left = None if end is None else end - time.monotonic()
                if not running or (left is not None and left <= 0):
                    return not running
                wait([*running, *self._pipes.values()], left)
        except BaseException as error:
            self.stop(interrupt=isinstance(error, KeyboardInterrupt))
            raise

    def _check(self) -> None:
        reports = self._reports()
        if reports:
            # A crash shows in the others as a broken connection, perhaps before it shows itself.
            # This is also the time that the failed one has for its exit handlers.
            wait([x.sentinel for x in self.processes if x.is_alive()], 1)
        for i, process in enumerate(self.processes):
            if (code := process.exitcode) and i not in reports:
                how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
                status = 128 - code if code < 0 else code
                raise ProcessFailed(f"Rank {self._ranks[i]} {how}.", status)
        for i, (_, text, status) in sorted(reports.items(), key=lambda item: item[1]):
            raise ProcessFailed(f"Rank {self._ranks[i]} {text}", status)

    def _reports(self) -> dict[int, tuple[float, str, int]]:
        """When, how and with what status processes have failed since this was last asked."""
        found = {}
        for i in [i for i, pipe in self._pipes.items() if pipe.poll()]:
            with self._pipes.pop(i) as pipe, contextlib.suppress(EOFError):
                found[i] = pipe.recv()
        return found

    def stop(self, interrupt: bool = False) -> None:
        """End all the processes: with Ctrl-C if `interrupt`, then SIGTERM, and at last SIGKILL."""
        try:
            if interrupt:
                self._signal(signal.SIGINT)
                end = time.monotonic() + GRACE
                while self._pipes and wait(list(self._pipes.values()), end - time.monotonic()):
                    self._reports()
            self._signal(signal.SIGTERM)
            end = time.monotonic() + GRACE
            for process in self.processes:
                process.join(max(0, end - time.monotonic()))
        finally:  # a second Ctrl-C comes straight here
            self._signal(signal.SIGKILL)
            for process in self.processes:
                process.join()

    def _signal(self, number: int) -> None:
        for process in self.processes:
            if process.is_alive() and process.pid is not None:
                try:
                    os.killpg(process.pid, number)
                except (ProcessLookupError, PermissionError):  # it has no session yet
                    os.kill(process.pid, number)


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """A child has the environment of the moment at which it starts."""
    outer = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(outer)


def _run(target: Callable[..., object], args: Sequence[Any], pipe: Connection) -> None:
    os.setsid()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    multiprocessing.set_start_method(None, force=True)  # the target's own choice, as in any script
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # or a signal would lose its last lines
    try:
        target(*args)
    except SystemExit as error:
        if error.code not in (None, 0):
            status = error.code if isinstance(error.code, int) else 1
            pipe.send((time.monotonic(), f"exited with {error.code!r}.", status % 256 or 1))
        raise
    except BaseException as error:
        hide_library_frames(error)
        text = "".join(traceback.format_exception(error)).rstrip()
        pipe.send((time.monotonic(), f"failed:\n{text}", 1))
        sys.exit(1)


def _end_with_parent() -> None:
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os.killpg(0, signal.SIGKILL)
