"""The pickles of `paddle.save`: writing one, and reading one without unpickling it.

`pickletools` parses the opcodes, and the small machine here builds plain containers and arrays
from them. It imports and calls nothing that a file names. An `Unpickler` with an allow-list would
still hand a file's bytes to NumPy's `__setstate__` and let it size the memo.
"""

from __future__ import annotations

import mmap
import pickle
import pickletools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tracer.core.dtypes import bfloat16
from tracer.storage.atomic import replacing
from tracer.storage.tensor_file import MAX_VALUES, Array, FilePath, unreadable

_LITERALS = frozenset(
    "INT BININT BININT1 BININT2 LONG1 BINFLOAT SHORT_BINUNICODE BINUNICODE BINUNICODE8 "
    "SHORT_BINBYTES BINBYTES BINBYTES8 BYTEARRAY8 SHORT_BINSTRING BINSTRING".split()
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_NAMES = "StructuredToParameterName@@"  # the key of a flat state dict's table of names
NAMESPACE = "argparse.Namespace"  # its attributes are all that there is to it
_TORCH = 0x1950A86A20F9469CFC6C  # the first of the pickles in an old torch file


class _Refused(Exception):
    """The file asks for something that is not data."""


@dataclass(eq=False)
class Unread:
    """Stands for an object that only running the file's code could make. `name` is its class."""

    name: str
    # What the file would have put in it: the attributes of an object, or the items of a dict.
    state: Any = field(default=None, repr=False)
    items: dict[Any, Any] = field(default_factory=dict, repr=False)

    def __getitem__(self, key: object) -> Any:
        raise TypeError(f"load runs no code from a file, so it left this {self.name} unread.")


class Pending:
    """An array or a dtype whose contents come in a later opcode."""

    def __init__(self, value: Any = None) -> None:
        self.value = value

    def fill(self, state: tuple[Any, ...]) -> None:
        if isinstance(self.value, np.dtype):
            self.value = self.value.newbyteorder(state[1])
            return
        _, shape, dtype, fortran, data = state
        if isinstance(dtype, Unread):
            self.value = Unread(f"array of {dtype.name}")
        else:
            self.value = _elements(dtype, data).reshape(shape, order="F" if fortran else "C")


def _dtype(code: str, *flags: Any) -> Pending | Unread:
    if re.fullmatch(r"b1|[iu][1248]|f[248]|c8|c16|[SU][1-9][0-9]{0,6}", code):
        return Pending(np.dtype(code))
    return Unread(f"dtype {code[:20]}")


def _scalar(dtype: Pending | Unread, data: bytes) -> Any:
    return dtype if isinstance(dtype, Unread) else _elements(dtype, data).item()


def _elements(dtype: Pending, data: bytes | str) -> Array:
    if not isinstance(dtype.value, np.dtype):
        raise TypeError("an array has no dtype")
    raw = data.encode("latin-1") if isinstance(data, str) else data  # as Python 2 wrote it
    return np.frombuffer(raw, dtype.value)


def _from_buffer(data: bytes, dtype: Pending, shape: Any, order: str, axes: Any = None) -> Pending:
    """An array in protocol 5, which is the default from Python 3.14 on."""
    array = Pending()
    array.fill((1, shape, dtype, order == "F", data))
    array.value = array.value if axes is None else array.value.transpose(axes)
    return array


def _as_tensor(array: object) -> Pending:
    """A Paddle tensor is never uint16: that is how bfloat16 is written. A NumPy array can be."""
    if not isinstance(array, Pending):
        raise TypeError("a tensor has no array")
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
    "builtins complex": lambda real, imaginary: complex(real, imaginary),
    "builtins set": lambda items: set(map(_key, items)),
    "builtins frozenset": lambda items: frozenset(map(_key, items)),
    "_codecs encode": lambda text, _: str.encode(text, "latin-1"),
    "numpy ndarray": lambda: None,  # only ever an argument of _reconstruct
    "numpy dtype": _dtype,
    "numpy.core.multiarray _reconstruct": lambda *_: Pending(),
    "numpy.core.multiarray scalar": _scalar,
    "numpy.core.numeric _frombuffer": _from_buffer,
}


def _global(name: str) -> Callable[..., Any] | Unread:
    found = _BUILDERS.get(name.replace("._core.", ".core.").replace("__builtin__", "builtins"))
    return found or Unread(name.replace(" ", ".")[:80])


def _key(key: Any) -> Any:
    # Hashing a deep tuple would overflow the C stack.
    parts = key if type(key) is tuple and len(key) <= 16 else (key,)
    if not all(isinstance(part, str | bytes | int | float | Unread | None) for part in parts):
        raise _Refused("a dict or a set in it has a key that is not a plain value")
    return key


class _Machine:
    def __init__(self, size: int) -> None:
        self.allowance = 2 * size  # protocol 2 makes each byte twice: from text, then as an array
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}
        self.unread: list[Unread] = []
        self.has_numbers = False  # whether there are weights to be had, despite what is unread

    def take(self, count: int | None = None) -> list[Any]:
        """Pop `count` items, or all since the last mark."""
        start = self.marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise IndexError("too few values")
        items, self.stack[start:] = self.stack[start:], []
        return items

    def spend(self, made: Any) -> None:
        """Count bytes against a budget: a small pickle can reuse its memo to fill all memory."""
        made = made.value if isinstance(made, Pending) else made
        is_sized = type(made) in (bytes, str, set, frozenset)
        self.allowance -= len(made) if is_sized else getattr(made, "nbytes", 0)
        self.has_numbers |= isinstance(made, np.ndarray)
        if isinstance(made, Unread) and made.name != NAMESPACE:
            self.unread.append(made)
        if self.allowance < 0:
            raise _Refused("its arrays are larger than the file")

    def run(self, name: str, argument: Any) -> None:
        stack = self.stack
        if name in _LITERALS or name in _CONSTANTS:
            stack.append(_CONSTANTS.get(name, argument))
        elif name in _EMPTY:
            stack.append(_EMPTY[name]())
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
            if not isinstance(stack[-1], Unread):
                list.extend(stack[-1], items)
        elif name == "ADDITEMS":
            items = self.take()
            set.update(stack[-1], map(_key, items))
        elif name == "FROZENSET":
            stack.append(frozenset(map(_key, self.take())))
        elif name in ("SETITEM", "SETITEMS"):
            items = self.take(2 if name == "SETITEM" else None)
            target = stack[-1].items if isinstance(stack[-1], Unread) else stack[-1]
            dict.update(target, zip(map(_key, items[::2]), items[1::2], strict=True))
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            stack.append(_global(argument or " ".join(self.take(2))))
            self.spend(stack[-1])
        elif name in ("REDUCE", "NEWOBJ", "NEWOBJ_EX"):
            maker, arguments, *_ = self.take(3 if name == "NEWOBJ_EX" else 2)
            stack.append(Unread(maker.name) if isinstance(maker, Unread) else maker(*arguments))
            self.spend(stack[-1])
        elif name == "BUILD":
            state = stack.pop()
            if isinstance(stack[-1], Unread):
                stack[-1].state = state
            elif type(stack[-1]) is not dict:  # the attributes of an OrderedDict are not data
                stack[-1].fill(state)
                self.spend(stack[-1].value)
        elif name not in ("PROTO", "FRAME", "STOP", "READONLY_BUFFER"):
            raise _Refused(f"it uses the pickle opcode {name}, which plain data does not need")


def read(path: FilePath) -> Any:
    """The file's plain values, with a Pending for each array. Depth is not checked yet."""
    # A map never reads past the end, whatever length the file claims for a string.
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return parse(data, path)


def parse(data: bytes | mmap.mmap, path: FilePath) -> Any:
    """`read`, of the bytes that came from `path`."""
    machine = _Machine(len(data))
    try:
        for count, (code, argument, position) in enumerate(pickletools.genops(data)):  # type: ignore[arg-type]
            if count > 2 * MAX_VALUES:
                raise _Refused(f"it holds more than {MAX_VALUES:,} values")
            machine.run(code.name, argument)
            end = (position or 0) + 1
        (found,) = machine.stack
        if found == _TORCH:
            raise _Refused("it is a torch file. Save it again as safetensors")
        if end < len(data):
            raise _Refused("it has bytes added, or holds several saves. Keep one in each file")
        if machine.unread and not machine.has_numbers:
            raise _Refused(
                f"it asks for {machine.unread[0].name}, and only numbers, strings and plain "
                "containers are read"
            )
        return _tidied(found) if type(found) is dict else found
    except _Refused as error:
        raise unreadable(path, f"{error}.") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise unreadable(path, f"it is cut short or damaged ({str(error)[:200]}).") from None


def _tidied(state: dict[Any, Any]) -> dict[Any, Any]:
    """Drop Paddle's table of names, and join the arrays that it wrote in slices."""
    tensors = state.pop(_NAMES, {})
    for name, entry in state.pop("UnpackBigParamInfor@@", {}).items():
        slices = [state.pop(_key(part)).value for part in entry["slices"]]
        state[name] = Pending(np.concatenate(slices).reshape(entry["OriginShape"]))
    for name in state.keys() & tensors.keys():
        _as_tensor(state[name])
    return state


class Named:
    """A tensor to be written. It pickles as Paddle's do."""

    def __init__(self, name: str, array: Array) -> None:
        self.name = name
        self.array = array.view(np.uint16) if array.dtype == bfloat16 else array

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ((self.name, self.array),)


def write(path: FilePath, content: Any, protocol: int) -> None:
    """Replace `path` atomically with plain values, arrays and Nameds."""
    if type(content) is dict and content and all(type(x) is Named for x in content.values()):
        names = {key: x.name for key, x in content.items()}
        content = {key: x.array for key, x in content.items()} | {_NAMES: names}
    with replacing(path) as scratch, open(scratch, "wb") as file:
        pickle.dump(content, file, protocol)
