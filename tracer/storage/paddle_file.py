"""Reads the pickles that `paddle.save` writes, without unpickling them.

`pickletools` parses the opcodes, and the small machine here builds plain containers and arrays
from them. It imports and calls nothing that a file names. An `Unpickler` with an allow-list would
still hand a file's bytes to NumPy's `__setstate__` and let it size the memo.
"""

from __future__ import annotations

import mmap
import pickletools
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.core.dtypes import bfloat16
from tracer.storage.tensor_file import MAX_VALUES, Array, FilePath, unreadable

_LITERALS = frozenset(
    "INT BININT BININT1 BININT2 LONG1 BINFLOAT SHORT_BINUNICODE BINUNICODE BINUNICODE8 "
    "SHORT_BINBYTES BINBYTES BINBYTES8".split()
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_ATOMS = (str, bytes, int, float, type(None))


class _Refused(Exception):
    """The file asks for something that is not data."""


class Pending:
    """An array or a dtype whose contents come in a later opcode."""

    def __init__(self, value: Any = None) -> None:
        self.value = value
        self.is_tensor = False

    def fill(self, state: tuple[Any, ...]) -> None:
        if isinstance(self.value, np.dtype):
            self.value = self.value.newbyteorder(state[1])
        else:
            _, shape, dtype, fortran, data = state
            self.value = _numbers(dtype, data).reshape(shape, order="F" if fortran else "C")


def _dtype(code: str, *flags: Any) -> Pending:
    if not re.fullmatch(r"b1|[iu][1248]|f[248]", code):
        raise _Refused(f"it holds an array of type {code[:20]!r}, and only numbers are read")
    return Pending(np.dtype(code))


def _numbers(dtype: Pending, data: bytes) -> Array:
    if not isinstance(dtype.value, np.dtype):
        raise TypeError("an array has no dtype")
    return np.frombuffer(data, dtype.value)


def _as_tensor(array: object) -> Pending:
    """A Paddle tensor is never uint16: that is how bfloat16 is written. A NumPy array can be."""
    if not isinstance(array, Pending):
        raise TypeError("a tensor has no array")
    array.is_tensor = True
    if _is_uint16(array):
        array.value = array.value.view(bfloat16)
    return array


def _is_uint16(item: object) -> bool:
    return isinstance(item, Pending) and getattr(item.value, "dtype", None) == np.uint16


def _named_tensor(pair: tuple[Any, ...]) -> Pending:
    """Paddle writes a tensor outside a flat state dict as `tuple((name, array))`."""
    _, array = pair
    return _as_tensor(array)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "collections OrderedDict": lambda: {},  # noqa: PIE807 (it must take no arguments)
    "builtins tuple": _named_tensor,
    "builtins bytes": lambda: b"",
    "_codecs encode": lambda text, _: str.encode(text, "latin-1"),
    "numpy ndarray": lambda: None,  # only ever an argument of _reconstruct
    "numpy dtype": _dtype,
    "numpy.core.multiarray _reconstruct": lambda *_: Pending(),
    "numpy.core.multiarray scalar": lambda dtype, data: _numbers(dtype, data).item(),
}


def _builder(name: str) -> Callable[..., Any]:
    found = _BUILDERS.get(name.replace("._core.", ".core.").replace("__builtin__", "builtins"))
    if found is None:
        shown = name.replace(" ", ".")[:80]
        raise _Refused(f"it asks for {shown}, and only arrays and plain containers are read")
    return found


def _key(key: Any) -> Any:
    # Hashing a deep tuple would overflow the C stack.
    parts = key if type(key) is tuple and len(key) <= 16 else (key,)
    if not all(isinstance(part, _ATOMS) for part in parts):
        raise _Refused("a dict in it has a key that is not a plain value")
    return key


class _Machine:
    def __init__(self, size: int) -> None:
        self.allowance = 2 * size  # protocol 2 makes each byte twice: from text, then as an array
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def take(self, count: int | None = None) -> list[Any]:
        """Pop `count` items, or all since the last mark."""
        start = self.marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise IndexError("too few values")
        items, self.stack[start:] = self.stack[start:], []
        return items

    def spend(self, made: Any) -> None:
        """Count bytes against a budget: a small pickle can reuse its memo to fill all memory."""
        self.allowance -= len(made) if type(made) is bytes else getattr(made, "nbytes", 0)
        if self.allowance < 0:
            raise _Refused("its arrays are larger than the file")

    def run(self, name: str, argument: Any) -> None:
        stack = self.stack
        if name in _LITERALS or name in _CONSTANTS:
            stack.append(_CONSTANTS.get(name, argument))
        elif name in ("EMPTY_LIST", "EMPTY_DICT"):
            stack.append([] if name == "EMPTY_LIST" else {})
        elif name == "MARK":
            self.marks.append(len(stack))
        elif name in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
            self.memo[len(self.memo) if argument is None else argument] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(self.memo[argument])
        elif name in ("TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"):
            stack.append(tuple(self.take(None if name == "TUPLE" else int(name[-1]))))
        elif name in ("APPEND", "APPENDS"):
            items = self.take(1 if name == "APPEND" else None)
            list.extend(stack[-1], items)
        elif name in ("SETITEM", "SETITEMS"):
            items = self.take(2 if name == "SETITEM" else None)
            dict.update(stack[-1], zip(map(_key, items[::2]), items[1::2], strict=True))
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            stack.append(_builder(argument or " ".join(self.take(2))))
        elif name == "REDUCE":
            builder, arguments = self.take(2)
            stack.append(builder(*arguments))
            self.spend(stack[-1])
        elif name == "BUILD":
            state = stack.pop()
            stack[-1].fill(state)
            self.spend(stack[-1].value)
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise _Refused(f"it uses the pickle opcode {name}, which plain data does not need")


def read(path: FilePath) -> Any:
    """The file's plain values, with a Pending for each array. Depth is not checked yet."""
    # A map never reads past the end, whatever length the file claims for a string.
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        machine = _Machine(len(data))
        try:
            for count, (code, argument, _) in enumerate(pickletools.genops(data)):  # type: ignore[arg-type]
                if count > 2 * MAX_VALUES:
                    raise _Refused(f"it holds more than {MAX_VALUES:,} values")
                machine.run(code.name, argument)
            (found,) = machine.stack
            return _tidied(found, path) if type(found) is dict else found
        except _Refused as error:
            raise unreadable(path, f"{error}.") from None
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            raise unreadable(path, f"it is cut short or damaged ({str(error)[:200]}).") from None


def _tidied(state: dict[Any, Any], path: FilePath) -> dict[Any, Any]:
    """Drop Paddle's table of names, and join the arrays that it wrote in slices."""
    tensors = state.pop("StructuredToParameterName@@", {})
    for name, entry in state.pop("UnpackBigParamInfor@@", {}).items():
        slices = [state.pop(_key(part)).value for part in entry["slices"]]
        state[name] = Pending(np.concatenate(slices).reshape(entry["OriginShape"]))
    for name in state.keys() & tensors.keys():
        _as_tensor(state[name])
    unsure = [name for name, item in state.items() if _is_uint16(item)]
    if unsure and all(isinstance(x, Pending) and not x.is_tensor for x in state.values()):
        warnings.warn(
            f"{unsure[0]!r} in {path} was saved as a NumPy array of uint16, and is loaded as one. "
            "Paddle may read such an array as bfloat16. If it holds that, load with "
            "return_numpy=True and use array.view(tracer.bfloat16).",
            stacklevel=4,
        )
    return state
