"""`spawn`, and the variables that tell each process its place in the job."""

from __future__ import annotations

import glob
import importlib.util
import os
import socket
from collections.abc import Callable, Iterable

from tracer.core.errors import located
from tracer.core.modes import require_python
from tracer.distributed.supervision import Job

_PLATFORMS = {"gloo": "cpu", "nccl": "cuda"}


def spawn(
    func: Callable[..., object],
    args: Iterable[object] = (),
    nprocs: int = -1,
    join: bool = True,
    daemon: bool = False,
    *,
    gpus: str | None = None,
    backend: str = "auto",
    start_method: str = "spawn",
) -> Job:
    """Run `func(*args)` in `nprocs` new processes, by default one for each GPU.

    `func` calls `init_parallel_env()` first. If one process fails, the others are ended, and a
    RuntimeError shows its error. Without `join`, the result's `join()` does that. `gpus` is a list
    such as "0,2", and `backend` is "gloo" for the CPU or "nccl" for GPUs.
    """
    require_python("processes are started")
    if start_method != "spawn":
        raise ValueError(located("spawn: start_method must be 'spawn'. JAX cannot run in a fork."))
    if backend not in ("auto", *_PLATFORMS):
        raise ValueError(located(f"spawn: backend must be auto, gloo or nccl, not {backend!r}."))
    places = environments(None if nprocs == -1 else nprocs, gpus)
    platform = {"JAX_PLATFORMS": _PLATFORMS[backend]} if backend in _PLATFORMS else {}
    job = Job(func, args, [variables | platform for variables in places], daemon)
    if join:
        job.join()
    return job


def environments(
    count: int | None, gpus: str | None, master: str | None = None, nodes: int = 1, node: int = 0
) -> list[dict[str, str]]:
    """The variables of each of the `count` processes on machine `node` of `nodes`."""
    chosen = _positions(gpus) if gpus else []
    count = (len(chosen) or _gpu_count() or 1) if count is None else count
    if count < 1:
        raise ValueError(f"The number of processes must be at least 1, not {count}.")
    if chosen and len(chosen) != count:
        raise ValueError(f"{count} processes need one GPU each, but {gpus!r} names {len(chosen)}.")
    master = master or _free_loopback_address()
    shared = {
        "PADDLE_MASTER": master,
        "PADDLE_TRAINERS_NUM": str(nodes * count),
        "PADDLE_LOCAL_SIZE": str(count),
        # That service would swallow SIGTERM.
        "JAX_ENABLE_PREEMPTION_SERVICE": os.environ.get("JAX_ENABLE_PREEMPTION_SERVICE", "false"),
    }
    if any(f"{kind}_proxy" in os.environ for kind in ("grpc", "http", "https")):
        shared["no_grpc_proxy"] = master.rpartition(":")[0]
    return [
        shared
        | {"PADDLE_TRAINER_ID": str(node * count + i), "PADDLE_LOCAL_RANK": str(i)}
        | ({"FLAGS_selected_gpus": chosen[i]} if chosen else {})
        for i in range(count)
    ]


def _free_loopback_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def _visible_gpus() -> list[str] | None:
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return None if named is None else named.replace(",", " ").split()


def _positions(gpus: str) -> list[str]:
    """As in Paddle, `gpus` are the machine's numbers. A process counts only the visible ones."""
    chosen, visible = gpus.replace(",", " ").split(), _visible_gpus()
    if not all(x.isdecimal() if visible is None else x in visible for x in chosen):
        among = "" if visible is None else f" among CUDA_VISIBLE_DEVICES, {','.join(visible)!r},"
        raise ValueError(f"GPUs are numbers{among} with commas between them, not {gpus!r}.")
    return chosen if visible is None else [str(visible.index(x)) for x in chosen]


def _gpu_count() -> int:
    """Asking JAX would start it in this process, and take the GPUs' memory."""
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not importlib.util.find_spec("jax_plugins"):
        return 0
    visible = _visible_gpus()
    return len(glob.glob("/dev/nvidia[0-9]*") if visible is None else visible)
