"""`save` and `load`: nested containers become a JSON document, and their tensors named arrays."""

from __future__ import annotations

import argparse
import base64
import contextlib
import io
import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tracer.core.dtypes import bfloat16
from tracer.core.modes import require_python
from tracer.core.tensor import Tensor, from_host, from_jax_array
from tracer.ragged import Ragged
from tracer.storage import paddle_file, shards, tensor_file
from tracer.storage.tensor_file import DTYPES, MAX_DEPTH, MAX_VALUES, Array, FilePath, unreadable

KIND, VERSION = "checkpoint", 2  # version 1 is the same, without complex numbers


class _Fault(Exception):
    """Why a file cannot be written or read. Whoever catches it adds the file's name."""

    kind: type[Exception] = ValueError


class _WrongType(_Fault):
    kind = TypeError


def save(
    obj: Any,
    path: FilePath | io.BytesIO,
    protocol: int | None = None,
    *,
    safetensors: bool | None = None,
) -> None:
    """Write tensors, arrays, Raggeds and plain values, nested in dicts, lists and tuples.

    The file is safetensors, whatever its name. With `safetensors=False`, or a pickle `protocol` of
    2, 3 or 4, it is one that `paddle.load` reads. It replaces `path` in one step, so a save that
    fails or is killed leaves the previous one.
    """
    require_python("a file is saved")
    if protocol not in (None, 2, 3, 4):
        raise ValueError(f"save: protocol must be 2, 3 or 4, not {protocol!r}.")
    if protocol and safetensors:
        raise ValueError("save: protocol chooses a pickle, so leave it out with safetensors=True.")
    if isinstance(path, io.BytesIO):
        with _scratch_file() as scratch:
            save(obj, scratch, protocol, safetensors=safetensors)
            path.write(scratch.read_bytes())
        return
    name, encoder = _checked_path(path), _Encoder()
    try:
        document = encoder.encode(obj, ())
        arrays = tensor_file.host_arrays(encoder.arrays)
        if safetensors or (safetensors is None and protocol is None):
            tensor_file.write(name, KIND, VERSION, document, arrays)
        else:
            paddle_file.write(name, _ForPaddle(arrays).decode(document, 0), protocol or 4)
    except _Fault as fault:
        raise fault.kind(f"Cannot save {name}: {fault}") from None


def load(
    path: FilePath | io.BytesIO, *, return_numpy: bool = False, safetensors: bool = False
) -> Any:
    """Read a file from `save` or `paddle.save`, plain safetensors, or an index of such shards.

    It runs no code. With `return_numpy`, tensors come back as NumPy arrays. With `safetensors`, a
    pickle is refused. A file that is cut, altered or too new raises ValueError.
    """
    require_python("a file is loaded")
    if isinstance(path, io.BytesIO):
        with _scratch_file() as scratch:
            scratch.write_bytes(path.read())
            return load(scratch, return_numpy=return_numpy, safetensors=safetensors)
    name = _checked_path(path)
    start = tensor_file.first_bytes(name)
    pickled = start[:1] == b"\x80" and start[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05")
    try:
        if pickled and not (tensor_file.is_safetensors(start) and start[4] == 0):
            if safetensors:
                raise _Fault("it is a pickle. Leave out safetensors=True to read it.")
            return _Decoder({}, return_numpy).from_paddle(paddle_file.read(name), 0)
        read = shards.read if shards.is_index(start) else tensor_file.read
        version, document, arrays = read(name, KIND, VERSION)
        decoder = _Decoder(arrays, return_numpy)
        if version:
            return decoder.decode(document, 0)
        return {key: decoder.tensor(array) for key, array in arrays.items()}
    except _Fault as fault:
        raise unreadable(name, str(fault)) from None


@contextlib.contextmanager
def _scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "buffer")


def _checked_path(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"Give a string, a Path or a BytesIO, not {type(path).__name__}.")
    return os.fsdecode(path)


class _Walk:
    """Keeps a walk over nested values within the limits, which also ends cycles."""

    count = 0

    def visit(self, depth: int, children: int = 0) -> None:
        self.count += children
        if depth > MAX_DEPTH:
            raise _Fault(f"it is nested more than {MAX_DEPTH} deep, or contains itself.")
        if self.count > MAX_VALUES:
            raise _Fault(f"it holds more than {MAX_VALUES:,} values. Keep long lists as arrays.")


class _Encoder(_Walk):
    def __init__(self) -> None:
        self.arrays: dict[str, Array | Tensor] = {}
        self.stored: dict[int, tuple[str, Any]] = {}  # holds each object, so that ids stay unique

    def encode(self, item: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(item, np.generic) and not isinstance(item, str | bytes):
            return {"scalar": self.store(item, path)}
        if isinstance(item, float):
            return item if math.isfinite(item) else {"float": str(float(item))}
        if isinstance(item, complex):
            return {"complex": repr(complex(item))}
        if item is None or isinstance(item, int | str):
            return item
        if isinstance(item, bytes):
            return {"bytes": base64.b64encode(item).decode()}
        if isinstance(item, Tensor | jax.Array):
            return {"tensor": self.store(item, path)}
        if isinstance(item, np.ndarray) and not isinstance(item, np.ma.MaskedArray):
            return {"array": self.store(item, path)}
        if isinstance(item, Ragged):
            parts = [item.values.numpy(), *map(np.array, item.lod)]
            return {"ragged": [self.store(x, (*path, i)) for i, x in enumerate(parts)]}
        if isinstance(item, Mapping):
            self.visit(len(path) + 1, len(item))
            return {
                "dict": [[self.key(k, path), self.encode(x, (*path, k))] for k, x in item.items()]
            }
        if isinstance(item, list | tuple):
            self.visit(len(path) + 1, len(item))
            items = [self.encode(x, (*path, i)) for i, x in enumerate(item)]
            return items if isinstance(item, list) else {"tuple": items}
        advice = "Save its state_dict()." if hasattr(item, "state_dict") else "Convert it first."
        raise _WrongType(f"{_place(path)} is a {type(item).__name__}. {advice}")

    def key(self, key: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(key, Tensor | Ragged):
            raise _WrongType(f"{_place(path)} has a tensor for a key. Use its name.")
        return self.encode(key.item() if isinstance(key, np.generic) else key, (*path, key))

    def store(self, item: Any, path: tuple[Any, ...]) -> str:
        """The name of `item`'s array: its dotted path, as other safetensors readers expect."""
        if id(item) not in self.stored:
            source = from_jax_array(item) if isinstance(item, jax.Array) else item
            array = source if isinstance(source, Tensor) else np.asarray(item)
            if array.dtype.name not in DTYPES:
                raise _WrongType(f"{_place(path)} holds {array.dtype}, not numbers.")
            self.stored[id(item)] = self.add(array, path), item
        elif isinstance(path[-1], str):  # they look for a tied weight under each of its keys
            self.add(self.arrays[self.stored[id(item)][0]], path)
        return self.stored[id(item)][0]

    def add(self, array: Array | Tensor, path: tuple[Any, ...]) -> str:
        name = ".".join(map(str, path)).encode(errors="replace").decode() or "value"
        while name in self.arrays or name == "__metadata__":
            name += f"#{len(self.arrays)}"
        self.arrays[name] = array
        return name


def _place(path: tuple[Any, ...]) -> str:
    return "obj" + "".join(f"[{key!r}]" for key in path)


class _Decoder(_Walk):
    def __init__(self, arrays: dict[str, Array], as_numpy: bool) -> None:
        self.arrays = arrays
        self.as_numpy = as_numpy
        self.made: dict[Any, Any] = {}  # a file may name one array many times

    def tensor(self, array: Array) -> Any:
        if id(array) not in self.made:
            self.made[id(array)] = self.convert(array)
        return self.made[id(array)]

    def convert(self, array: Array) -> Any:
        if self.as_numpy:
            return array if array.flags.writeable else array.copy()
        return from_host(array)

    def decode(self, node: Any, depth: int) -> Any:
        if type(node) is list:
            self.visit(depth + 1, len(node))
            return [self.decode(x, depth + 1) for x in node]
        if type(node) is not dict:
            return node
        try:
            ((tag, body),) = node.items()
            return self.tagged(tag, body, depth)
        except (TypeError, ValueError, LookupError) as error:
            raise _Fault(f"its document is malformed ({error!r:.200}).") from None

    def tagged(self, tag: str, body: Any, depth: int) -> Any:
        match tag:
            case "dict":
                self.visit(depth + 1, len(body))
                return {self.decode(k, depth + 1): self.decode(x, depth + 1) for k, x in body}
            case "tuple":
                return tuple(self.decode(list(body), depth))
            case "tensor":
                return self.tensor(self.arrays[body])
            case "array":
                return self.arrays[body]
            case "scalar":
                return self.arrays[body].reshape(())[()]
            case "ragged":
                values, *lod = [self.arrays[name] for name in body]
                if tuple(body) not in self.made:
                    self.made[tuple(body)] = Ragged.from_lod(values, lod)
                return self.made[tuple(body)]
            case "float":
                return float(str(body))
            case "complex":
                return complex(str(body))
            case "bytes":
                return base64.b64decode(body, validate=True)
        raise KeyError(tag)

    def from_paddle(self, item: Any, depth: int) -> Any:
        if isinstance(item, paddle_file.Pending) and isinstance(item.value, np.ndarray):
            return item.value.copy() if item.value.dtype.kind in "SU" else self.tensor(item.value)
        if isinstance(item, paddle_file.Pending) and isinstance(item.value, paddle_file.Unread):
            return item.value
        if isinstance(item, paddle_file.Unread):
            if item.name == paddle_file.NAMESPACE and isinstance(item.state, dict):
                namespace = argparse.Namespace()
                vars(namespace).update(self.from_paddle(item.state, depth))
                return namespace
            if item.items:  # a kind of dict
                return self.from_paddle(item.items, depth)
            return paddle_file.Unread(item.name)
        if isinstance(item, dict):
            self.visit(depth + 1, len(item))
            return {key: self.from_paddle(x, depth + 1) for key, x in item.items()}
        if isinstance(item, list | tuple):
            self.visit(depth + 1, len(item))
            return type(item)([self.from_paddle(x, depth + 1) for x in item])
        if item is None or isinstance(item, int | float | complex | str | bytes | set | frozenset):
            return item
        raise _Fault("it holds something that is not an array or a plain value.")


class _ForPaddle(_Decoder):
    """Turns a document back into plain values, with tensors as Paddle writes them."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        native = {k: np.asarray(x, x.dtype.newbyteorder("=")) for k, x in arrays.items()}
        super().__init__(native, as_numpy=True)

    def tagged(self, tag: str, body: Any, depth: int) -> Any:
        if tag == "ragged":
            raise _WrongType("Paddle has no Ragged. Save its values and its lengths.")
        if tag in ("tensor", "array", "scalar"):
            array = self.arrays[body]
            if tag == "tensor" and array.dtype == np.uint16:
                raise _WrongType(f"Paddle would read the uint16 {body!r} as bfloat16. Cast it.")
            if tag == "tensor" or array.dtype == bfloat16:
                return self.made.setdefault(body, paddle_file.Named(body, array))
        return super().tagged(tag, body, depth)
