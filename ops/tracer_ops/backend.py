"""Chooses each kernel's lowering, and loads the native libraries.

Every kernel has a pure-XLA lowering. It is the reference, and serves whatever a faster one cannot:
other platforms, other dtypes, exports and sharded computations. While a kernel is traced, it tells
`choose` what else it offers, and hands both lowerings to `lower`.
"""

from __future__ import annotations

import contextlib
import ctypes
import enum
import functools
import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np
from jax import lax

from tracer_ops.sharding import is_sharded_by_hand, vary_alike

_T = TypeVar("_T")


class Lowering(enum.Enum):
    """A way to run a kernel."""

    XLA = enum.auto()
    NATIVE = enum.auto()  # C++ on the CPU
    CUDNN = enum.auto()
    MOSAIC_GPU = enum.auto()  # Pallas
    MOSAIC_TPU = enum.auto()  # Pallas


# A kernel's fast lowerings, and the dtypes that each serves. A native one is named by its library.
Offers: TypeAlias = Mapping["Lowering | Library", Collection[str]]

_PLATFORMS = {
    Lowering.NATIVE: "cpu",
    Lowering.CUDNN: "cuda",
    Lowering.MOSAIC_GPU: "cuda",
    Lowering.MOSAIC_TPU: "tpu",
}

_SETTING = os.environ.get("TRACER_KERNELS") or "auto"
if _SETTING not in ("auto", "xla", "pallas"):
    raise ValueError(f"TRACER_KERNELS is {_SETTING!r}. Set it to auto, xla or pallas, or unset it.")

# Whoever runs symbolic sizes at a capacity adds their scope. Any others belong to an export, which
# must not depend on this package.
CAPACITY_SCOPES: set[jax.export.SymbolicScope] = set()

# JAX keys its caches on a user context, so a trace made outside `using` is not reused inside.
_forced = jax.make_user_context(default_value=None)


def using(lowering: Lowering) -> contextlib.AbstractContextManager[None]:
    """Give this lowering to whatever this thread traces in the block, or else pure XLA."""
    context: contextlib.AbstractContextManager[None] = _forced(lowering)
    return context


def portable() -> contextlib.AbstractContextManager[None]:
    """Use the pure-XLA lowering for whatever this thread traces inside the `with` block.

    Use it to export, or to let XLA partition a sharded computation. A gradient follows the lowering
    of its forward pass, even when it is taken after the block has ended.
    """
    return using(Lowering.XLA)


def choose(
    offered: Offers,
    *values: jax.Array,
    indices: Sequence[jax.Array] = (),
    at_capacity: bool = False,
    worthwhile: bool = True,
) -> Lowering:
    """The lowering for a call on `values` and `indices`, out of those that the kernel offers.

    `at_capacity` says that the native kernel can run at one. `worthwhile` is False for a call
    too small to repay a GPU kernel's launch and compilation.
    """
    arrays = (*values, *indices)
    sizes: list[Any] = [size for array in arrays for size in array.shape]
    if not all(
        n > 0 if type(n) is int else at_capacity and n.scope in CAPACITY_SCOPES for n in sizes
    ):
        return Lowering.XLA
    if not all(type(n) is int for n in sizes):
        offered = {offer: served for offer, served in offered.items() if isinstance(offer, Library)}
    dtypes = {array.dtype.name for array in values}
    preferred: list[Lowering] = [_forced.value] if _forced.value else _preferred(worthwhile)
    for wanted in preferred:
        for offer, served in offered.items():
            if dtypes.issubset(served) and _runs_as(wanted, offer, arrays):
                return wanted
    return Lowering.XLA


def _runs_as(wanted: Lowering, offer: Lowering | Library, arrays: Sequence[jax.Array]) -> bool:
    if isinstance(offer, Library):
        return wanted is Lowering.NATIVE and offer.is_loaded
    # Pallas and cuDNN do not track what varies between devices.
    return wanted is offer and not is_sharded_by_hand(arrays)


def _preferred(worthwhile: bool) -> list[Lowering]:
    if _SETTING == "xla":
        return []
    platform, preferred = jax.default_backend(), []
    if _SETTING == "pallas":
        preferred.append(Lowering.MOSAIC_TPU if platform == "tpu" else Lowering.MOSAIC_GPU)
        preferred += [Lowering.CUDNN] if platform == "gpu" else []
    if platform == "cpu":
        preferred.append(Lowering.NATIVE)
    # A lowering is a default only where it has been run and timed.
    elif worthwhile and getattr(jax.local_devices()[0], "compute_capability", None) == "9.0":
        if jax.__version_info__[:2] == (0, 11):  # Mosaic GPU changes with each release
            preferred.append(Lowering.MOSAIC_GPU)
    return preferred


def lower(lowering: Lowering, fast: Callable[[], _T], pure: Callable[[], _T]) -> _T:
    """Run `fast` on the platform that `lowering` is for, and `pure` on any other."""
    if lowering is Lowering.XLA:
        return pure()
    if lowering in (Lowering.MOSAIC_GPU, Lowering.MOSAIC_TPU) and jax.default_backend() == "cpu":
        return fast()  # `tracer_ops.pallas` interprets it there
    result: _T = lax.platform_dependent(default=pure, **{_PLATFORMS[lowering]: fast})
    return result


@functools.cache
def _warn_once(cause: str) -> None:
    warnings.warn(
        f"tracer's native CPU kernels {cause}, so it uses pure XLA: the same results, more slowly. "
        "To get them, install a C++17 compiler and reinstall jax-tracer.",
        RuntimeWarning,
        stacklevel=3,
    )


@dataclass(eq=False)
class Library:
    """C++ kernels for float32 on the CPU, built from `ops/csrc` and called through `jax.ffi`."""

    path: Path
    kernels: tuple[str, ...]

    @property
    def targets(self) -> list[str]:
        """The kernels' names in the library and in XLA."""
        return [f"tracer_{kernel}" for kernel in self.kernels]

    @functools.cached_property
    def is_loaded(self) -> bool:
        """Whether the library was built and can be loaded. Warns, once, if not."""
        try:
            library = ctypes.CDLL(str(self.path))
            for target in self.targets:
                jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(getattr(library, target)))
        except (OSError, AttributeError, RuntimeError) as error:
            _warn_once(f"could not be loaded ({error})" if self.path.exists() else "were not built")
            return False
        return True

    def suits(self, *values: jax.Array, at_capacity: bool = False) -> bool:
        """`choose`, for a kernel that offers only this library, in float32."""
        return choose({self: ["float32"]}, *values, at_capacity=at_capacity) is Lowering.NATIVE

    def call(
        self,
        kernel: str,
        results: Sequence[jax.ShapeDtypeStruct],
        *operands: jax.Array | None,
        in_place: int = 0,
        **attributes: object,
    ) -> Sequence[jax.Array]:
        """Run a kernel on the operands that are not None. Integer attributes become int32.

        The first `in_place` results overwrite the first operands.
        """
        numbers = {
            name: np.array(value, np.float32 if isinstance(value, float) else np.int32)[()]
            for name, value in attributes.items()
        }
        aliases = {i: i for i in range(in_place)}
        call = jax.ffi.ffi_call(
            f"tracer_{kernel}", results, vmap_method="sequential", input_output_aliases=aliases
        )
        outputs = call(*(operand for operand in operands if operand is not None), **numbers)
        return vary_alike((outputs, operands))[0]

    def compute(
        self, kernel: str, shape: Sequence[int], *operands: jax.Array, **attributes: object
    ) -> jax.Array:
        """`call`, for a kernel with one float32 result of this shape."""
        result = jax.ShapeDtypeStruct(tuple(shape), np.float32)
        return self.call(kernel, [result], *operands, in_place=0, **attributes)[0]


SEGMENTS = Library(
    Path(__file__).with_name("libtracer_kernels.so"),
    ("pool", "unpool", "lookup_grad", "segment_ids", "coalesce"),
)
LAYERS = Library(
    Path(__file__).with_name("libtracer_images.so"),
    (
        "convolution",
        "convolution_images",
        "convolution_filters",
        "max_pool_images",
        "column_sums",
        "thin_product",
        "adam",
    ),
)
SEQUENCES = Library(
    Path(__file__).with_name("libtracer_sequences.so"),
    (
        "attention",
        "attention_grad",
        "live_linear",
        "live_linear_grad",
        "live_layer_norm",
        "live_layer_norm_grad",
    ),
)


def has_native_kernels() -> bool:
    """Whether the native CPU kernels were built and can be loaded. Warns, once, if not."""
    return SEGMENTS.is_loaded
