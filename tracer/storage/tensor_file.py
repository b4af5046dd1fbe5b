"""A safetensors file that also holds one JSON document, with a kind, a version and a checksum.

All four are strings in the safetensors metadata, so any safetensors reader opens the file.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import stat
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy

from tracer.core.storage import to_host
from tracer.core.tensor import Tensor, read_all
from tracer.storage.atomic import replacing

Array: TypeAlias = np.ndarray
FilePath: TypeAlias = str | os.PathLike[str]

MAX_HEADER = 32 * 2**20  # bytes of names, shapes and the document
MAX_DEPTH = 64
MAX_VALUES = 1_000_000
DTYPES = frozenset(
    {"bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"}
    | {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
)
_LOADERS = {"checkpoint": " Read it with tracer.load.", "Program": " Read it with tracer.jit.load."}
_KIND, _VERSION, _DOCUMENT, _CHECKSUM = _KEYS = tuple(
    f"tracer.{name}" for name in ("kind", "version", "document", "sha256")
)

# safetensors has no complex128. This key lists the complex arrays, which are stored as pairs.
_COMPLEX = "tracer.complex"


class Contents(NamedTuple):
    """What a file holds. A safetensors file from another program has version 0 and no document."""

    version: int
    document: Any
    arrays: dict[str, Array]


def unreadable(path: FilePath, cause: str) -> ValueError:
    return ValueError(f"Cannot load {os.fspath(path)}: {cause}")


def host_array(tensor: Tensor) -> Array:
    """A tensor's numbers, to be written at once. If processes share it, all must call this."""
    return to_host(tensor._peek())


def host_arrays(items: Mapping[str, Array | Tensor]) -> dict[str, Array]:
    """`items` with `host_array` of each tensor. They are all from one step, whoever is training."""
    tensors = {name: x for name, x in items.items() if isinstance(x, Tensor)}
    found = dict(zip(tensors, read_all(list(tensors.values()), Tensor._peek)))
    return {
        name: np.asarray(to_host(found[name])) if isinstance(x, Tensor) else x
        for name, x in items.items()
    }


def write(
    path: FilePath, kind: str, version: int, document: Any, arrays: Mapping[str, Array]
) -> None:
    """Replace `path` atomically."""
    # safetensors reads the memory as it lies.
    dense = {
        name: np.asarray(x, x.dtype.newbyteorder("="), order="C") for name, x in arrays.items()
    }
    text = json.dumps(document, separators=(",", ":"), allow_nan=False)
    metadata = {_KIND: kind, _VERSION: str(version), _DOCUMENT: text}
    metadata[_CHECKSUM] = _checksum(metadata, dense)
    if paired := [name for name, x in dense.items() if x.dtype.kind == "c"]:
        metadata[_COMPLEX] = json.dumps(paired)
        dense |= {name: dense[name][..., None].view(dense[name].real.dtype) for name in paired}
    too_large = ValueError(
        f"Cannot save {os.fspath(path)}: all but the tensors' numbers must fit in "
        f"{MAX_HEADER >> 20} MiB. Keep long lists as arrays."
    )
    if len(text) > MAX_HEADER:
        raise too_large
    with replacing(path) as scratch:
        try:
            safetensors.numpy.save_file(dense, scratch, metadata)
        except safetensors.SafetensorError as error:
            code = re.search(r"(?:os error|code:) (\d+)", str(error))
            if code is None:
                raise ValueError(f"Cannot save {os.fspath(path)}: {error}") from None
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from None
        if int.from_bytes(first_bytes(scratch)[:8], "little") > MAX_HEADER:
            raise too_large


def _checksum(metadata: Mapping[str, str], arrays: Mapping[str, Array]) -> str:
    names = sorted(arrays)
    table = [[name, arrays[name].dtype.name, arrays[name].shape] for name in names]
    described = [metadata[_KIND], metadata[_VERSION], metadata[_DOCUMENT], table]
    digest = hashlib.sha256(json.dumps(described, separators=(",", ":")).encode())
    for name in names:
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def first_bytes(path: FilePath) -> bytes:
    """Enough of a file to tell its format."""
    if not stat.S_ISREG(os.stat(path).st_mode):  # reading a pipe could wait for ever
        raise unreadable(path, "it is a folder or a device, not a file.")
    with open(path, "rb") as file:
        return file.read(64)


def is_safetensors(start: bytes) -> bool:
    return start[8:9] == b"{" and start[5:8] == bytes(3)


def read(path: FilePath, kind: str, newest: int) -> Contents:
    """Read and check a file of this kind, up to version `newest`. A bad one raises ValueError."""
    _check_start(path)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            version = _version(path, metadata, kind, newest)
            arrays = {name: _array(path, file, name) for name in file.keys()}
    except safetensors.SafetensorError as error:
        cut = "incomplete" in str(error).lower()
        cause = "it is cut short or has bytes added" if cut else "its header is damaged"
        raise unreadable(path, f"{cause} ({str(error)[:200]}).") from None
    if not version:
        return Contents(0, None, arrays)
    try:
        for name in json.loads(metadata.get(_COMPLEX, "[]")):
            pairs = arrays[name]
            arrays[name] = pairs.view(f"c{2 * pairs.itemsize}").squeeze(-1)
    except (TypeError, ValueError, LookupError, RecursionError):
        raise unreadable(path, "its header is damaged: its complex arrays are not pairs.") from None
    if metadata[_CHECKSUM] != _checksum(metadata, arrays):
        raise unreadable(path, "its checksum is wrong: it was altered or damaged after saving.")
    try:
        return Contents(version, json.loads(metadata[_DOCUMENT]), arrays)
    except RecursionError:
        raise unreadable(path, f"it is nested more than {MAX_DEPTH} deep.") from None
    except ValueError as error:
        raise unreadable(path, f"its document is not JSON ({error}).") from None


def _check_start(path: FilePath) -> None:
    start, size = first_bytes(path), os.path.getsize(path)
    header = int.from_bytes(start[:8], "little")
    if start.startswith(b"version https://git-lfs"):
        raise unreadable(path, "it is a Git LFS pointer. Fetch the real file with `git lfs pull`.")
    if start.startswith((b"PK\x03\x04", b"\x1f\x8b\x08")) and not is_safetensors(start):
        raise unreadable(path, "it is an archive or a torch file. Unpack it, or use safetensors.")
    if size <= 8:
        raise unreadable(path, f"it is cut short: it has {size} bytes.")
    if not is_safetensors(start):
        raise unreadable(
            path, f"it is damaged or of another format: it starts with {start[:12]!r}."
        )
    if header > MAX_HEADER:
        raise unreadable(path, f"its header has {header} bytes, over the limit of {MAX_HEADER}.")
    if 8 + header > size:
        raise unreadable(path, f"it is cut short: it has {size} bytes, and its header {header}.")


def _version(path: FilePath, metadata: Mapping[str, str], kind: str, newest: int) -> int:
    if not any(key in metadata for key in _KEYS):
        return 0
    if not re.fullmatch(r"[1-9][0-9]{0,8}", metadata.get(_VERSION, "")):
        raise unreadable(path, "its header is damaged: it has no version.")
    version = int(metadata[_VERSION])
    if metadata.get(_KIND, kind) != kind:
        found = metadata[_KIND][:40]
        raise unreadable(path, f"it holds a {found}, not a {kind}.{_LOADERS.get(found, '')}")
    if version > newest:
        cause = f"it has format version {version}, and this tracer reads up to {newest}."
        raise unreadable(path, f"{cause} Upgrade jax-tracer.")
    if missing := [key for key in _KEYS if key not in metadata]:
        raise unreadable(path, f"its header is damaged: it has no {missing[0]}.")
    return version


def _array(path: FilePath, file: Any, name: str) -> Array:
    try:
        array: Array = file.get_tensor(name)
        if array.dtype.name in DTYPES:
            return array
    except (TypeError, ValueError, AttributeError, OverflowError):
        pass
    entry = file.get_slice(name)
    raise unreadable(path, f"{name!r} is {entry.get_dtype()}{entry.get_shape()}: not supported.")
