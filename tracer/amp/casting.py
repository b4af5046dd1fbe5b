"""Turns mixed precision on. Dispatch does the casting, by each op's registered class."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Iterable
from typing import Any

from tracer.core.dtypes import DType, DTypeLike, as_dtype, bfloat16, float16
from tracer.core.errors import located
from tracer.core.modes import Amp, ModeScope, traceable
from tracer.core.registry import OPS
from tracer.tensor.device import Place, check_place

# Older names that Paddle programs still put in their lists.
_ALIASES = {
    "matmul_v2": "matmul",
    "mul": "matmul",
    "depthwise_conv2d": "conv2d",
    "elementwise_add": "add",
    "elementwise_sub": "subtract",
    "elementwise_mul": "multiply",
    "elementwise_div": "divide",
    "elementwise_pow": "pow",
    "reduce_sum": "sum",
    "reduce_mean": "mean",
    "lookup_table": "embedding",
    "lookup_table_v2": "embedding",
    "softmax_with_cross_entropy": "cross_entropy",
    "c_softmax_with_cross_entropy": "cross_entropy",
}
# Paddle runs these as the op named, so a list that names it means them too.
_INCLUDES = {"matmul": ("linear",)}
# These compute in float32 whatever they are given, and their results cannot overflow.
_NORMS = frozenset({"layer_norm", "group_norm"})


def auto_cast(
    enable: bool = True,
    custom_white_list: Iterable[str] | None = None,
    custom_black_list: Iterable[str] | None = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    use_promote: bool = True,
) -> ModeScope:
    """In a `with` block or decorated function, run matrix products and convolutions in `dtype`.

    Ops that need the range, such as softmax and the losses, run in float32; the rest follow their
    inputs. The white list names more ops to run in `dtype`, and the black list more to run in
    float32. Level "O0" is the same as `enable=False`. At "O2", which goes with `decorate`, norms
    give their results in the dtype of their inputs.
    """
    low, full = _listed(custom_white_list), _listed(custom_black_list)
    return ModeScope("amp", _mode(enable, low, full, level, dtype, use_promote))


@traceable
def is_float16_supported(device: Place | str | None = None) -> bool:
    """True: XLA computes in it on every device, though on a CPU no faster than in float32."""
    check_place(device)
    return True


def is_bfloat16_supported(device: Place | str | None = None) -> bool:
    """True, as for float16."""
    return is_float16_supported(device)


def _listed(names: Any) -> tuple[str, ...]:
    return () if names is None else (names,) if isinstance(names, str) else tuple(names)


@traceable
def _mode(
    enable: bool, low: tuple[str, ...], full: tuple[str, ...], level: str, dtype: Any, promote: bool
) -> Amp | None:
    if not enable or level.upper() == "O0":
        return None
    if level.upper() not in ("O1", "O2"):
        raise NotImplementedError(located(f"auto_cast: level is O0, O1 or O2, not {level!r}."))
    is_pure = level.upper() == "O2"
    if is_pure and not promote:  # as in Paddle, it is a setting of O2 alone
        raise NotImplementedError(
            located(
                "auto_cast: use_promote=False is not supported. Name the ops that are to cast "
                "their float32 inputs down in custom_white_list."
            )
        )
    return _interned(half_dtype(dtype, "auto_cast"), low, full, is_pure)


def half_dtype(dtype: DTypeLike, caller: str) -> DType:
    found = as_dtype(dtype.lower() if isinstance(dtype, str) else dtype)
    if found not in (float16, bfloat16):
        raise ValueError(located(f"{caller}: dtype must be float16 or bfloat16, not {found}."))
    return found


@functools.lru_cache(maxsize=64)
def _interned(dtype: DType, low: tuple[str, ...], full: tuple[str, ...], is_pure: bool) -> Amp:
    white, black = frozenset(map(_op_name, low)), frozenset(map(_op_name, full))
    if white & black:
        raise ValueError(located(f"auto_cast: {sorted(white & black)} cannot be in both lists."))
    uncast = _NORMS - white - black if is_pure else frozenset()
    return Amp(dtype, _widened(white) - black, _widened(black) - white, uncast)


def _widened(names: frozenset[str]) -> frozenset[str]:
    return names.union(*[_INCLUDES.get(name, ()) for name in names])


def _op_name(name: str) -> str:
    found = name if name in OPS else _ALIASES.get(name)
    if found is None:
        near = difflib.get_close_matches(str(name), OPS)
        hint = f"Close names: {', '.join(near)}." if near else "A printed Program shows the names."
        raise ValueError(located(f"auto_cast: there is no op called {name!r}. {hint}"))
    return found
