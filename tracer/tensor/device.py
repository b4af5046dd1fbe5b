"""The device. Every tensor lives on JAX's default one, so there is nothing to move."""

from __future__ import annotations

import importlib.metadata
import operator
from dataclasses import dataclass
from typing import Any

import jax

from tracer.core import job
from tracer.core.errors import located
from tracer.core.modes import require_python
from tracer.core.tensor import Tensor
from tracer.tensor.declarations import public

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "get_all_custom_device_type",
    "get_device",
    "is_compiled_with_cinn",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "set_device",
    "synchronize",
]


@dataclass(frozen=True)
class Place:
    """A device, named as in "cpu" or "gpu:0"."""

    name: str

    def __repr__(self) -> str:
        return f"Place({self.name})"

    def is_cpu_place(self) -> bool:
        return self.name == "cpu"

    def is_gpu_place(self) -> bool:
        return self.name.startswith("gpu")


@public()
def CPUPlace() -> Place:
    """The host's processor."""
    return Place("cpu")


@public()
def CUDAPlace(device_id: int = 0) -> Place:
    """A GPU. Tensors can go there only if it is the device in use."""
    return Place(f"gpu:{operator.index(device_id)}")


@public()
def is_compiled_with_cuda() -> bool:
    """Whether tensors live on a GPU, which is what programs ask this for."""
    if job.awaits_joining():  # looking would start JAX before `init_parallel_env` can
        plugins = importlib.metadata.entry_points(group="jax_plugins").names
        return jax.config.values["jax_platforms"] != "cpu" and any("cuda" in x for x in plugins)
    return jax.default_backend() == "gpu"


@public(aliases=["is_compiled_with_cinn", "is_compiled_with_rocm"])
def is_compiled_with_xpu() -> bool:
    """False: tracer has none of Paddle's back ends."""
    return False


is_compiled_with_cinn = is_compiled_with_rocm = is_compiled_with_xpu


@public()
def is_compiled_with_custom_device(device_type: str) -> bool:
    """False: tracer loads none of Paddle's plug-ins."""
    return False


def get_all_custom_device_type() -> list[str]:
    """An empty list: tracer loads none of Paddle's plug-ins."""
    return []


def synchronize(device: str | Place | None = None) -> None:
    """Wait until all that was sent to the device has run."""
    require_python("the device is waited for")
    check_place(device)
    jax.block_until_ready(jax.live_arrays())


@public(Tensor)
def get_device(input: Tensor | None = None) -> Any:
    """Where tensors live: "cpu", "gpu:0" or "tpu:0". Given a tensor: the number, or -1."""
    platform = jax.default_backend()
    # In a job of several processes, each has its own GPU.
    number = jax.local_devices()[0].local_hardware_id if platform == "gpu" else 0
    if input is not None:
        return -1 if platform == "cpu" else number
    return platform if platform == "cpu" else f"{platform}:{number}"


@public()
def set_device(device: str | Place) -> Place:
    """Confirm that tensors live on `device`. `JAX_PLATFORMS` chooses it, before JAX starts."""
    if job.awaits_joining():  # looking now would start JAX before `init_parallel_env` can
        job.after_joining.append(lambda: check_place(device))
        return Place(_name(device))
    check_place(device)
    return Place(get_device())


def _name(place: object) -> str:
    return place.name if isinstance(place, Place) else str(place).lower().replace("cuda", "gpu")


def check_place(place: object) -> None:
    """Raise unless `place` is None or names the device in use."""
    if place is None:
        return
    name, own = _name(place), get_device()
    if name not in (own, own.partition(":")[0], f"{own}:0"):
        raise ValueError(
            located(
                f"Tensors live on {get_device()!r}, JAX's default device, and cannot go to "
                f"{name!r}. Choose the platform with JAX_PLATFORMS before Python starts."
            )
        )
