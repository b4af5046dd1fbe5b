"""Makes NumPy's arithmetic behave as XLA's does: silent, and with no subnormal numbers.

XLA takes a subnormal number for zero. If NumPy did not, `log(exp(-100))` would be finite eagerly
and infinite in a compiled function. The processor has a switch for that, which only C can reach.
"""

from __future__ import annotations

import contextvars
import ctypes
import platform
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

# Where in C's `fenv_t` the switch is: a byte offset, and the bits to set there.
_SWITCH = {
    ("linux", "x86_64"): (28, 0x8040),
    ("linux", "aarch64"): (0, 1 << 24),
    ("darwin", "arm64"): (8, 1 << 24),
}.get((sys.platform, platform.machine()))
_LEAST_NORMAL = sys.float_info.min

# NumPy keeps what it warns of in a context variable. `np.errstate` costs ten times as much.
_silent = contextvars.Context()
_silent.run(np.seterr, all="ignore")


def silently(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with no warning or error from NumPy, whatever the user has asked it for."""
    context = _silent.copy
    return lambda *args: context().run(function, *args)


def as_in_xla(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, run `silently` and with subnormal numbers taken for zero."""
    if _SWITCH is None:
        return silently(function)
    context, least = _silent.copy, _LEAST_NORMAL

    def run(*args: Any) -> Any:
        if not least * 0.5:  # the user has switched it on, and it has to stay on
            return context().run(function, *args)
        try:
            _set_environment(_flushing)
            return context().run(function, *args)
        finally:
            _set_environment(_usual)

    return run


if _SWITCH is not None:
    _library = ctypes.PyDLL("libm.so.6" if sys.platform == "linux" else None)
    _set_environment = _library.fesetenv
    _words = (ctypes.c_uint32 * 16)()
    _library.fegetenv(_words)
    _words[_SWITCH[0] // 4] &= ~_SWITCH[1]
    _usual = bytes(_words)
    _words[_SWITCH[0] // 4] |= _SWITCH[1]
    _flushing = bytes(_words)
