"""Workers in forked processes. A fork copies the dataset, so that need not be picklable.

XLA cannot run in a forked process (see `core.forking`). A worker that meets an op which NumPy
cannot run, or the user's own JAX, says so and exits. The main process then carries on.
"""

from __future__ import annotations

import contextlib
import gc
import io
import multiprocessing
import os
import pickle
import signal
import socket
import stat
import sys
import time
import traceback
import warnings
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn

import jax

from tracer.core.forking import Forked, has_jax_started, send_ops_to
from tracer.core.tensor import Tensor
from tracer.io.workers import Start, Worker

if sys.platform != "win32":
    import fcntl

_GRACE = 1.0  # seconds that workers get to finish their batches before they are killed
_main_ends: weakref.WeakSet[socket.socket] = weakref.WeakSet()


class NeedsMainProcess(Exception):
    """A worker's process cannot load this batch. The message says why."""


def can_fork() -> bool:
    """System libraries of macOS do not survive a fork, and a daemon may have no children."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


class Pool:
    """A process for each worker. Each answers the requests that it is sent, in order."""

    def __init__(self, workers: Sequence[Worker], task: Callable[..., object]) -> None:
        self._ends: list[socket.socket] = []
        self._readers: list[io.BufferedReader] = []
        self._processes: list[BaseProcess] = []
        self.close = weakref.finalize(
            self, _stop, os.getpid(), self._ends, self._readers, self._processes
        )
        if has_jax_started() and jax.default_backend() == "cpu":
            # A child can read an array in memory, but would wait forever for one being computed.
            with contextlib.suppress(RuntimeError):
                jax.block_until_ready(jax.live_arrays())
        for worker in workers:
            self._start(worker, task)

    def _start(self, worker: Worker, task: Callable[..., object]) -> None:
        own, other = socket.socketpair()
        self._ends.append(own)
        self._readers.append(own.makefile("rb"))
        _main_ends.add(own)
        process = multiprocessing.get_context("fork").Process(
            target=_Server(other).serve,
            args=(worker, task),
            name="tracer-loader",
            daemon=True,
        )
        with other, warnings.catch_warnings():
            warnings.filterwarnings("ignore", r".*fork\(\)")  # of threads, which it will not use
            process.start()
        self._processes.append(process)

    def send(self, worker: int, indices: object, start: Start | None) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` will say why it has gone
            self._ends[worker].sendall(pickle.dumps((indices, start)))

    def receive(self, worker: int) -> Any:
        """The worker's next answer. Its exception is raised here."""
        try:
            answer = pickle.load(self._readers[worker])
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            process = self._processes[worker]
            process.join(_GRACE)
            raise RuntimeError(
                f"DataLoader: worker {worker} ended with exit code {process.exitcode}. If it ran "
                "out of memory, use fewer workers. To see a crash, pass num_workers=0."
            ) from None
        try:
            result, error = pickle.loads(answer)
        except Exception as problem:
            raise NeedsMainProcess(f"what it sent cannot be unpickled ({problem!r})") from None
        if error is not None:
            raise error
        return result


def _stop(
    owner: int,
    ends: list[socket.socket],
    readers: list[io.BufferedReader],
    processes: list[BaseProcess],
) -> None:
    if os.getpid() != owner:
        return
    for end in ends:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)  # which also wakes a thread that is reading it
        end.close()
    deadline = time.monotonic() + _GRACE
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
        process.join()
    for reader in readers:
        with contextlib.suppress(RuntimeError):  # a collection may have interrupted its own read
            reader.close()


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, Tensor) and not obj.stop_gradient:
            raise pickle.PicklingError("a gradient cannot flow back to another process")
        return NotImplemented


class _Server(Forked):
    """The child's side. It is the child's recorder too, so that no `except` can hide an op."""

    def __init__(self, end: socket.socket) -> None:
        super().__init__()
        self._end = end

    def serve(self, worker: Worker, task: Callable[..., object]) -> None:
        gc.freeze()  # the parent's garbage may own memory on a device
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and stops it
        for end in _main_ends:
            if end.fileno() >= 0:
                os.close(end.detach())  # so that a parent that dies is noticed
        _unshare_file_positions()
        send_ops_to(self)
        jax.monitoring.register_scalar_listener(self._hear)
        requests = self._end.makefile("rb")
        with jax.no_execution(True), jax.transfer_guard("disallow_explicit"):
            with contextlib.suppress(EOFError, ConnectionError):
                while True:
                    self._answer(worker, task, pickle.load(requests))

    def _answer(self, worker: Worker, task: Callable[..., object], request: Any) -> None:
        try:
            result = worker.run(task, *request)
        except RuntimeError as error:  # JAX's refusal, or one that the main process will meet too
            self._give_up(f"it raised {error!r}")
        except Exception as error:
            error.add_note(f"In DataLoader worker {worker.info.id}:\n{traceback.format_exc()}")
            self._send(None, error)
        else:
            self._send(result, None)

    def _send(self, result: object, error: Exception | None) -> None:
        answer = io.BytesIO()
        try:
            _Pickler(answer, pickle.HIGHEST_PROTOCOL).dump((result, error))
        except Exception as problem:
            self._give_up(f"its batch cannot be pickled ({problem})")
        self._end.sendall(pickle.dumps(answer.getvalue(), pickle.HIGHEST_PROTOCOL))

    def _hear(self, event: str, value: float, **details: object) -> None:
        if event == "/jax/core/compile/jaxpr_to_mlir_module_duration":
            self.refuse("JAX")

    def refuse(self, what: str) -> NoReturn:
        self._give_up(f"{what} needs XLA, which cannot run in a forked process")

    def _give_up(self, reason: str) -> NoReturn:
        try:
            self._send(None, NeedsMainProcess(reason))
        finally:
            os._exit(0)


def _unshare_file_positions() -> None:
    """Reopen each file that is open for reading. Otherwise one worker's `seek` moves them all."""
    with contextlib.suppress(FileNotFoundError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
                if flags & os.O_ACCMODE == os.O_RDONLY and stat.S_ISREG(
                    os.fstat(descriptor).st_mode
                ):
                    with open(f"/proc/self/fd/{descriptor}", "rb", buffering=0) as fresh:
                        fresh.seek(os.lseek(descriptor, 0, os.SEEK_CUR))
                        os.dup2(fresh.fileno(), descriptor, os.get_inheritable(descriptor))
