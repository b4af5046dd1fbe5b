"""Turns mixed precision on. Dispatch does the casting, by each op's registered class."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Iterable
from typing import Any

from tracer.core.dtypes import DTypeLike, as_dtype, bfloat16, float16
from tracer.core.errors import located
from tracer.core.modes import Amp, ModeScope, native
from tracer.core.registry import OPS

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
    inputs. Parameters and their gradients stay float32. The white list names more ops to run in
    `dtype`, and the black list more to run in float32. Level "O0" is the same as `enable=False`.
    """
    low, full = _listed(custom_white_list), _listed(custom_black_list)
    return ModeScope("amp", _mode(enable, low, full, level, dtype, use_promote))


def _listed(names: Any) -> tuple[str, ...]:
    return () if names is None else (names,) if isinstance(names, str) else tuple(names)


@native
def _mode(
    enable: bool, low: tuple[str, ...], full: tuple[str, ...], level: str, dtype: Any, promote: bool
) -> Amp | None:
    if not enable or level.upper() == "O0":
        return None
    if level.upper() != "O1" or not promote:
        asked = f"level={level!r}" if promote else "use_promote=False"
        raise NotImplementedError(located(f"auto_cast: {asked} is not supported. Use plain O1."))
    return _interned(as_dtype(dtype.lower() if isinstance(dtype, str) else dtype), low, full)


@functools.lru_cache(maxsize=64)
def _interned(dtype: Any, low: tuple[str, ...], full: tuple[str, ...]) -> Amp:
    if dtype not in (float16, bfloat16):
        raise ValueError(located(f"auto_cast: dtype must be float16 or bfloat16, not {dtype}."))
    white, black = frozenset(map(_op_name, low)), frozenset(map(_op_name, full))
    if white & black:
        raise ValueError(located(f"auto_cast: {sorted(white & black)} cannot be in both lists."))
    return Amp(dtype, _widened(white) - black, _widened(black) - white)


def _widened(names: frozenset[str]) -> frozenset[str]:
    return names.union(*[_INCLUDES.get(name, ()) for name in names])


def _op_name(name: str) -> str:
    found = name if name in OPS else _ALIASES.get(name)
    if found is None:
        near = difflib.get_close_matches(str(name), OPS)
        hint = f"Close names: {', '.join(near)}." if near else "A printed Program shows the names."
        raise ValueError(located(f"auto_cast: there is no op called {name!r}. {hint}"))
    return found
