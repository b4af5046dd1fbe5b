"""Weights in several safetensors files, which a `model.safetensors.index.json` lists."""

from __future__ import annotations

import json
from pathlib import Path

from tracer.storage import tensor_file
from tracer.storage.tensor_file import MAX_HEADER, Contents, FilePath, unreadable


def is_index(start: bytes) -> bool:
    """Whether a file that starts so is a JSON object. Safetensors has zeros in its first bytes."""
    return b"\0" not in start and start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")


def read(path: FilePath, kind: str, newest: int) -> Contents:
    """The arrays of all the shards, as one plain safetensors file would give them."""
    places = _weight_map(path)
    shards = {}
    for name in dict.fromkeys(places.values()):
        shard = Path(path).parent / name
        if Path(name).name != name or not name.isprintable() or not shard.is_file():
            raise unreadable(path, f"its shard {name[:200]!r} is not a file beside it.")
        shards[name] = tensor_file.read(shard, kind, newest).arrays
    for key, name in places.items():
        if key not in shards[name]:
            raise unreadable(path, f"it says that {key[:200]!r} is in {name}, which lacks it.")
    listed = {key: shards[name][key] for key, name in places.items()}
    others = {key: x for shard in shards.values() for key, x in shard.items() if key not in listed}
    return Contents(0, None, listed | others)


def _weight_map(path: FilePath) -> dict[str, str]:
    with open(path, "rb") as file:
        text = file.read(MAX_HEADER + 1)
    if len(text) > MAX_HEADER:
        raise unreadable(
            path, f"it is JSON of over {MAX_HEADER >> 20} MiB, not an index of shards."
        )
    try:
        places = json.loads(text).get("weight_map")
    except (ValueError, RecursionError) as error:
        raise unreadable(path, f"it is JSON that is cut short or damaged ({error}).") from None
    if not isinstance(places, dict) or not all(isinstance(x, str) for x in places.values()):
        raise unreadable(path, "it is JSON with no weight_map, so it is not an index of shards.")
    return places
