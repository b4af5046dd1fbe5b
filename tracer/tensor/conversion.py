"""Methods about a tensor's dtype, device and memory."""

from __future__ import annotations

import operator
from typing import Any

from tracer.core import views
from tracer.core.dtypes import DTypeLike, as_dtype, is_floating
from tracer.core.modes import require_python, settings
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.tensor.arguments import keywords
from tracer.tensor.creation import clone
from tracer.tensor.declarations import method, public, tensor_property
from tracer.tensor.device import CUDAPlace, Place, check_place, get_device
from tracer.tensor.manipulation import cast

_PLATFORMS = ("cpu", "gpu", "tpu", "xpu", "cuda")


@method(Tensor, Ragged)
def astype(x: Tensor, dtype: DTypeLike) -> Tensor:
    """`x` in another dtype. A tensor that already has the dtype is returned as it is."""
    return x if x.dtype == as_dtype(dtype) else cast(x, dtype)


@method(Tensor, Ragged)
def to(
    x: Tensor,
    *args: Any,
    device: Place | str | None = None,
    dtype: DTypeLike = None,
    other: Tensor | None = None,
    blocking: bool | None = None,
    non_blocking: bool = False,
    copy: bool = False,
) -> Tensor:
    """`x` in a dtype, or in that of another tensor. A device must be the one in use."""
    for item in (*args, other):
        if isinstance(item, Place) or (isinstance(item, str) and item.startswith(_PLATFORMS)):
            device = item
        elif item is not None and not isinstance(item, bool):  # nothing moves, so nothing blocks
            dtype = item.dtype if isinstance(item, Tensor) else item
    check_place(device)
    result = x if dtype is None else astype(x, dtype)
    return clone(x) if copy and result is x else result


@method(Tensor)
def cpu(x: Tensor) -> Tensor:
    """`x` itself, so that `x.cpu().numpy()` works on any device."""
    return x


@method(Tensor)
def cuda(x: Tensor, device_id: int | Place | None = None, blocking: bool = True) -> Tensor:
    """`x` itself, if that GPU is the device in use."""
    check_place(CUDAPlace(device_id) if isinstance(device_id, int) else device_id or "gpu")
    return x


@tensor_property("place")
def place(x: Tensor) -> Place:
    """The device that the tensor lives on."""
    return Place(get_device())


@method(Tensor)
def contiguous(x: Tensor) -> Tensor:
    """`x` itself if it `is_contiguous`, and otherwise a copy."""
    return x if views.is_contiguous(x) else clone(x)


@method(Tensor)
def is_contiguous(x: Tensor) -> bool:
    """False for a view that skips or reorders elements. It has no bearing on speed."""
    return views.is_contiguous(x)


@method(Tensor)
def element_size(x: Tensor) -> int:
    """The bytes that one stored element takes."""
    return x.dtype.itemsize


@public(Tensor, Ragged)
@keywords
def is_floating_point(x: Tensor) -> bool:
    """Whether the dtype is a float."""
    return is_floating(x.dtype)


@public(Tensor, Ragged)
def is_integer(x: Tensor) -> bool:
    """Whether the dtype is an integer. bool is not."""
    return x.dtype.kind in "iu"


@public(Tensor, Ragged)
@keywords
def is_complex(x: Tensor) -> bool:
    """Whether the dtype is complex."""
    return x.dtype.kind == "c"


@public()
def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None:
    """Set how a Tensor prints. None keeps a setting, and NumPy's own settings do not change.

    One of over `threshold` elements shows only `edgeitems` at both ends of each axis.
    """
    require_python("set_printoptions() changes a global setting")
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems}
    given["max_line_width"] = linewidth
    options = settings.printing | {k: operator.index(n) for k, n in given.items() if n is not None}
    if sci_mode is not None:
        options["suppress_small"] = not sci_mode
    digits = options.get("precision", 8)
    scientific = options.get("suppress_small") is False
    options["formatter"] = {"float_kind": f"{{:.{digits}e}}".format} if scientific else None
    settings.printing = options


@method(Tensor)
def __dlpack__(x: Tensor, **options: Any) -> Any:
    """The DLPack capsule of the JAX array, with no copy. The consumer must not write to it."""
    return x._array().__dlpack__(**options)


@method(Tensor)
def __dlpack_device__(x: Tensor) -> Any:
    return x._array().__dlpack_device__()  # type: ignore[attr-defined]
