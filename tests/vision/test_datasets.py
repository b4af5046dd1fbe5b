"""Folders and files of pictures. Downloads come from a server on this machine."""

import functools
import gzip
import hashlib
import http.server
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from picture_files import noise, write_cifar, write_folder, write_mnist

import tracer
from tracer.vision import datasets, transforms


def md5(path):
    return hashlib.md5(Path(path).read_bytes()).hexdigest()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Serves `tmp_path`, as the home of MNIST's test files and of CIFAR-10."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *args):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        images, labels = write_mnist(tmp_path, "t10k", 7)
        for name in ("HOME", "USERPROFILE"):
            monkeypatch.setenv(name, str(tmp_path / "home"))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(datasets.MNIST, "URL_PREFIX", url)
        monkeypatch.setattr(datasets.MNIST, "TEST_IMAGE_MD5", md5(images))
        monkeypatch.setattr(datasets.MNIST, "TEST_LABEL_MD5", md5(labels))
        monkeypatch.setattr(datasets.Cifar10, "data_url", url + "cifar-10-python.tar.gz")
        monkeypatch.setattr(datasets.Cifar10, "data_md5", md5(write_cifar(tmp_path, 10)))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield SimpleNamespace(asked=asked, images=Path(images), home=tmp_path / "home")
        server.shutdown()


def test_a_file_is_downloaded_once_and_again_if_it_is_damaged(site):
    with pytest.raises(FileNotFoundError, match="is not there.*image_path.*download=True"):
        datasets.MNIST(mode="test", download=False)
    digits = datasets.MNIST(mode="test")
    np.testing.assert_array_equal([image for image, _ in digits], noise(7, 28, 28))
    assert [label.tolist() for _, label in digits] == (noise(7) % 10)[:, None].tolist()
    assert len(datasets.MNIST(mode="test", download=False)) == 7 and len(site.asked) == 2
    Path(digits.image_path).write_bytes(b"cut short")
    assert len(datasets.MNIST(mode="test")) == 7 and len(site.asked) == 3


def test_a_failed_download_names_its_cause_and_leaves_no_file(site):
    site.images.write_bytes(b"<html>Please log in</html>")
    with pytest.raises(OSError, match="t10k-images.*its MD5 is.*pass its path as image_path"):
        datasets.MNIST(mode="test")
    with pytest.raises(OSError, match="train-images.*404"):
        datasets.MNIST()
    assert not [path for path in site.home.rglob("*") if path.is_file()]


def test_cifar_gives_its_batches_in_the_order_of_their_names(site):
    photos = datasets.Cifar10(transform=transforms.Transpose())
    expected = np.concatenate([noise(4, 3072), noise(2, 3072)]).reshape(6, 3, 32, 32)
    images, labels = next(iter(tracer.io.DataLoader(photos, batch_size=6)))
    np.testing.assert_array_equal(images.numpy(), expected)
    assert labels.tolist() == [0, 1, 2, 3, 0, 1]


def test_a_wrong_or_damaged_file_is_named(tmp_path):
    images, labels = write_mnist(tmp_path, "a", 3)
    Path(labels).write_bytes(gzip.decompress(Path(labels).read_bytes()))
    assert len(datasets.FashionMNIST(images, labels)) == 3
    (cut := tmp_path / "cut").write_bytes(Path(write_cifar(tmp_path, 10)).read_bytes()[:9000])
    for make, message in [
        (lambda: datasets.MNIST(labels, images), "a-labels.*not an IDX file of pictures"),
        (lambda: datasets.MNIST(images, write_mnist(tmp_path, "b", 4)[1]), "3 pictures.*4 labels"),
        (lambda: datasets.Cifar10(cut), "cut is damaged"),
        (lambda: datasets.Cifar10(write_cifar(tmp_path, 100)), "has no data_batch file"),
        (lambda: datasets.Cifar100(write_cifar(tmp_path, 10), "test"), "lacks.*fine_labels"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()


def test_a_folder_is_sorted_and_filtered_and_may_link_to_itself(tmp_path):
    write_folder(tmp_path)
    (tmp_path / "dog" / "old" / "again").symlink_to(tmp_path / "dog")
    photos = datasets.DatasetFolder(tmp_path, is_valid_file=lambda path: "10.png" not in path)
    assert [Path(path).stem for path, _ in photos.samples] == ["1", "2", "a", "b", "c"]
    assert photos.classes == ["cat", "dog"] and photos.targets == [0, 0, 1, 1, 1]
    assert photos[3][0].mode == "RGB"
    notes = datasets.ImageFolder(tmp_path, lambda path: Path(path).read_text(), [".TXT"], str.upper)
    assert list(notes) == [["NOT A PICTURE"]]
    with pytest.raises(RuntimeError, match="no file in the subfolders of .*cat"):
        datasets.DatasetFolder(tmp_path / "cat")


@pytest.mark.parametrize(("workers", "kept"), [(0, 0), (0, 30), (1, 900)])
def test_a_damaged_picture_is_named(tmp_path, workers, kept):
    write_folder(tmp_path)
    (path := tmp_path / "cat" / "10.png").write_bytes(path.read_bytes()[:kept])
    photos = datasets.DatasetFolder(tmp_path, transform=transforms.ToTensor())
    with pytest.raises(OSError, match="10.png is damaged"):
        list(tracer.io.DataLoader(photos, num_workers=workers))


def test_a_transforms_error_names_the_picture(tmp_path):
    write_folder(tmp_path)
    with pytest.raises(ValueError, match=r"(?s)too small.*1\.png"):
        datasets.DatasetFolder(tmp_path, transform=transforms.RandomCrop(99))[0]
