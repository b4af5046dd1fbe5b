"""What MNIST and CIFAR share: their files are downloaded once, and their pixels kept in memory."""

from __future__ import annotations

import hashlib
import http.client
import shutil
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from tracer.core.dtypes import get_default_dtype
from tracer.core.errors import located
from tracer.io.datasets import Dataset
from tracer.nn.functional.arguments import one_of
from tracer.storage.atomic import replacing
from tracer.vision.datasets.folder import Transform

_HOME = "~/.cache/paddle/dataset"  # Paddle's, so that what either has downloaded serves both
_PATIENCE = 60  # seconds without a byte


class PublishedDataset(Dataset[tuple[Any, np.ndarray]]):
    """Gives the pixels of `_sample` as the `backend`'s kind of picture, through `transform`."""

    def __init__(self, mode: str, transform: Transform, backend: str | None) -> None:
        who = type(self).__name__
        self.mode = one_of(mode.lower(), ("train", "test"), f"{who}: mode")
        self.backend = one_of(backend or "pil", ("pil", "cv2"), f"{who}: backend")
        self.transform, self.dtype = transform, get_default_dtype()

    def _sample(self, idx: int) -> tuple[np.ndarray, Any]:
        """The picture, as [height, width] or [height, width, 3], and its label."""
        raise NotImplementedError

    def __getitem__(self, idx: int) -> tuple[Any, np.ndarray]:
        pixels, label = self._sample(idx)
        is_pillow = self.backend == "pil"
        image: Any = Image.fromarray(pixels.astype(np.uint8)) if is_pillow else pixels.copy()
        image = image if self.transform is None else self.transform(image)
        return (image if is_pillow else image.astype(self.dtype)), np.array(label, np.int64)


def fetch(url: str, md5: str, folder: str, download: bool, argument: str) -> str:
    """The path of the file from `url`. It is downloaded unless a sound copy is there."""
    path = Path(_HOME, folder, url.rpartition("/")[2]).expanduser()
    if path.is_file() and _checksum(path) == md5:
        return str(path)
    way_out = f"Get {url} yourself, and pass its path as {argument}"
    if not download:
        problem = "is damaged" if path.exists() else "is not there"
        raise FileNotFoundError(located(f"{path} {problem}. {way_out}, or allow download=True."))
    try:
        with urllib.request.urlopen(url, timeout=_PATIENCE) as reply, replacing(path) as scratch:
            bar = tqdm.wrapattr(reply, "read", reply.length, desc=path.name, delay=1, leave=False)
            with bar as source, scratch.open("wb") as file:
                shutil.copyfileobj(source, file)
            if (found := _checksum(scratch)) != md5:
                raise OSError(f"its MD5 is {found}, and should be {md5}")
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "strerror", None) or error
        raise OSError(located(f"Cannot download {path.name}. {cause}. {way_out}.")) from None
    return str(path)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
