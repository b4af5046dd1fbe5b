"""CIFAR-10 and CIFAR-100, from the archives of their Python version. Nothing is unpickled."""

from __future__ import annotations

import os
import tarfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tracer.core.errors import located
from tracer.storage import paddle_file
from tracer.storage.tensor_file import FilePath
from tracer.vision.datasets.folder import Transform
from tracer.vision.datasets.published import PublishedDataset, fetch


class Cifar10(PublishedDataset):
    """Photos of ten classes: an RGB picture of 32 × 32, and a 0-D int64 label.

    Without `data_file`, the archive is downloaded, once. The picture that `transform` gets is a
    Pillow image or, with `backend="cv2"`, an array of bytes, and the result is then cast to floats.
    """

    data_url = "https://dataset.bj.bcebos.com/cifar/cifar-10-python.tar.gz"
    data_md5 = "c58f30108f718f92721af3b95e74349a"
    _members = {"train": "data_batch", "test": "test_batch"}  # how their names begin
    _label_key = "labels"

    def __init__(
        self,
        data_file: FilePath | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, transform, backend)
        path = data_file or fetch(self.data_url, self.data_md5, "cifar", download, "data_file")
        with open(os.path.expanduser(path), "rb") as file:
            try:
                batches = dict(self._batches(file))
                if not batches:
                    raise ValueError(f"it has no {self._members[self.mode]} file")
            except (tarfile.TarError, OSError, EOFError, ValueError, zlib.error) as error:
                wanted = self.data_url.rpartition("/")[2]
                message = f"{path} is damaged, or is not like {wanted}: {error}."
                raise ValueError(located(message)) from None
        self.data_file = path
        self.data = [sample for name in sorted(batches) for sample in batches[name]]

    def _batches(self, file: Any) -> Iterator[tuple[str, list[Any]]]:
        with tarfile.open(fileobj=file, mode="r:*") as archive:
            for member in archive:  # in their order, since going back would inflate it all again
                is_wanted = member.name.rpartition("/")[2].startswith(self._members[self.mode])
                if is_wanted and member.isfile() and (content := archive.extractfile(member)):
                    batch = paddle_file.parse(content.read(), member.name)
                    yield member.name, self._samples(batch, member.name)

    def _samples(self, batch: Any, name: str) -> list[Any]:
        try:
            rows, labels = (batch.get(k) or batch[k.encode()] for k in ("data", self._label_key))
            rows = rows.value.reshape(len(labels), 3 * 32 * 32)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise ValueError(f"{name} lacks pictures with their {self._label_key}") from None
        return list(zip(rows, labels))

    def _sample(self, idx: int) -> tuple[np.ndarray, Any]:
        row, label = self.data[idx]
        return np.reshape(row, (3, 32, 32)).transpose(1, 2, 0), label

    def __len__(self) -> int:
        return len(self.data)


class Cifar100(Cifar10):
    """Photos of 100 classes, in the form of `Cifar10`."""

    data_url = "https://dataset.bj.bcebos.com/cifar/cifar-100-python.tar.gz"
    data_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    _members = {"train": "train", "test": "test"}
    _label_key = "fine_labels"
