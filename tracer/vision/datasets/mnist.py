"""MNIST and Fashion-MNIST, from their IDX files."""

from __future__ import annotations

import gzip
import struct
import zlib
from pathlib import Path

import numpy as np

from tracer.core.errors import located
from tracer.storage.tensor_file import FilePath
from tracer.vision.datasets.folder import Transform
from tracer.vision.datasets.published import PublishedDataset, fetch


class MNIST(PublishedDataset):
    """Handwritten digits: a grey picture of 28 × 28, and an int64 label of shape [1].

    A file whose path is not given is downloaded, once. The picture that `transform` gets is a
    Pillow image or, with `backend="cv2"`, an array of floats up to 255.
    """

    NAME = "mnist"
    URL_PREFIX = "https://dataset.bj.bcebos.com/mnist/"
    TRAIN_IMAGE_MD5 = "f68b3c2dcbeaaa9fbdd348bbdeb94873"
    TRAIN_LABEL_MD5 = "d53e105ee54ea40749a09fcbcd1e9432"
    TEST_IMAGE_MD5 = "9fb629c4189551a2d022fa330f9573f3"
    TEST_LABEL_MD5 = "ec29112dd5afa0611ce80d1b7f02629c"

    def __init__(
        self,
        image_path: FilePath | None = None,
        label_path: FilePath | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, transform, backend)
        self.image_path = image_path or self._fetch("image", 3, download)
        self.label_path = label_path or self._fetch("label", 1, download)
        images, labels = _read_idx(self.image_path, 3), _read_idx(self.label_path, 1)
        if len(images) != len(labels):
            raise ValueError(
                located(
                    f"{self.image_path} has {len(images)} pictures, but {self.label_path} has "
                    f"{len(labels)} labels. Give both files of one mode."
                )
            )
        self._shape = images.shape[1:]
        self.images = list(images.reshape(len(images), images[:1].size))
        self.labels = list(labels.astype(np.int64)[:, None])

    def _fetch(self, kind: str, rank: int, download: bool) -> str:
        name = f"{'train' if self.mode == 'train' else 't10k'}-{kind}s-idx{rank}-ubyte.gz"
        md5 = getattr(self, f"{self.mode}_{kind}_md5".upper())
        return fetch(self.URL_PREFIX + name, md5, self.NAME, download, f"{kind}_path")

    def _sample(self, idx: int) -> tuple[np.ndarray, np.ndarray]:
        return np.reshape(self.images[idx], self._shape).astype(np.float32), self.labels[idx]

    def __len__(self) -> int:
        return len(self.labels)


class FashionMNIST(MNIST):
    """Ten kinds of clothing, in the form of `MNIST`."""

    NAME = "fashion-mnist"
    URL_PREFIX = "https://dataset.bj.bcebos.com/fashion_mnist/"
    TRAIN_IMAGE_MD5 = "8d4fb7e6c68d591d4c3dfef9ec88bf0d"
    TRAIN_LABEL_MD5 = "25c81989df183df01b3e8a0aad5dffbe"
    TEST_IMAGE_MD5 = "bef4ecab320f06d8554ea6380940ec79"
    TEST_LABEL_MD5 = "bb300cfdad3c16e7a12a480ee83cd310"


def _read_idx(path: FilePath, rank: int) -> np.ndarray:
    """An array of bytes with `rank` axes. The file may be gzipped."""
    data = Path(path).expanduser().read_bytes()
    try:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        magic, *shape = struct.unpack_from(f">{1 + rank}I", data)
        if magic != 0x800 + rank:
            raise ValueError("it begins with the wrong number")
        return np.frombuffer(bytearray(data), np.uint8, offset=4 + 4 * rank).reshape(shape)
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        kind = "labels" if rank == 1 else "pictures"
        message = f"{path} is damaged, or is not an IDX file of {kind}: {error}."
        raise ValueError(located(message)) from None
