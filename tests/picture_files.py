"""Tiny data sets, in the formats of the real ones."""

import gzip
import io
import pickle
import struct
import tarfile

import numpy as np
from PIL import Image


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def write_folder(root):
    """Six pictures of several sizes and modes, in the classes cat and dog."""
    names = ["dog/b.png", "dog/a.JPG", "dog/old/c.bmp", "cat/2.png", "cat/10.png", "cat/1.png"]
    for i, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(20 + i, 40 - i, 3)).convert("RGB" if i else "L").save(root / name)
    (root / "cat" / "notes.txt").write_text("not a picture")


def write_mnist(folder, prefix, count):
    paths = []
    for kind, array in [("images", noise(count, 28, 28)), ("labels", noise(count) % 10)]:
        header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
        paths.append(folder / f"{prefix}-{kind}-idx{array.ndim}-ubyte.gz")
        paths[-1].write_bytes(gzip.compress(header + array.tobytes()))
    return [str(path) for path in paths]


class _Python2(pickle._Pickler):
    """Writes text and bytes as Python 2's `str`, which is what CIFAR's files hold."""

    def save_string(self, item):
        data = item if isinstance(item, bytes) else item.encode()
        is_short = len(data) < 256
        self.write(b"U" + bytes([len(data)]) if is_short else b"T" + struct.pack("<i", len(data)))
        self.write(data)

    dispatch = {**pickle._Pickler.dispatch, bytes: save_string, str: save_string}


def write_cifar(folder, classes, **more):
    """Member i, in the archive's order, has the pictures `noise(2 + i, 3072)`."""
    names = ["data_batch_2", "test_batch", "data_batch_1"] if classes == 10 else ["train", "test"]
    path = folder / f"cifar-{classes}-python.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for count, name in enumerate(names, 2):
            labels = {"labels" if classes == 10 else "fine_labels": list(range(count))}
            _Python2(file := io.BytesIO(), 2).dump({"data": noise(count, 3072), **labels, **more})
            member = tarfile.TarInfo(f"cifar/{name}")
            member.size = file.tell()
            archive.addfile(member, io.BytesIO(file.getvalue()))
    return str(path)
