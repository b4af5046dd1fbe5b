"""Data sets of the files in a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from PIL import Image

from tracer.core.errors import located
from tracer.io.datasets import Dataset
from tracer.storage.tensor_file import FilePath

Transform: TypeAlias = Callable[[Any], Any] | None

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def default_loader(path: FilePath) -> Image.Image:
    """The picture in a file, in RGB."""
    with open(path, "rb") as file:
        try:
            return Image.open(file).convert("RGB")
        except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
            raise OSError(
                f"{os.fspath(path)} is damaged or is not a picture ({error}). Remove it, or leave "
                "it out with is_valid_file."
            ) from None


def _files_below(folder: str, above: frozenset[str] = frozenset()) -> Iterator[tuple[str, str]]:
    """(folder, name) pairs. Links are followed, but for one that leads back to a folder above."""
    if (real := os.path.realpath(folder)) not in above:
        for entry in list(os.scandir(folder)):
            if entry.is_dir():
                yield from _files_below(entry.path, above | {real})
            else:
                yield folder, entry.name


class _Folder(Dataset[Any]):
    samples: list[Any]

    def __init__(
        self,
        root: FilePath,
        loader: Callable[[str], Any] | None = None,
        extensions: Sequence[str] | None = None,
        transform: Transform = None,
        is_valid_file: Callable[[str], bool] | None = None,
    ) -> None:
        self.root, self.loader, self.transform = root, loader or default_loader, transform
        endings = IMG_EXTENSIONS if extensions is None else extensions
        self.extensions = (endings,) if isinstance(endings, str) else endings
        lowered = tuple([ending.lower() for ending in self.extensions])

        def files_in(folder: str) -> list[str]:
            paths = [os.path.join(*pair) for pair in sorted(_files_below(folder))]
            paths = [path for path in paths if path.lower().endswith(lowered)]
            return paths if is_valid_file is None else list(filter(is_valid_file, paths))

        self._find_samples(os.path.expanduser(root), files_in)
        if not self.samples:
            where = "the subfolders of " if isinstance(self, DatasetFolder) else ""
            passing = "" if is_valid_file is None else " and passes is_valid_file"
            raise RuntimeError(
                located(
                    f"{type(self).__name__}: no file in {where}{os.fspath(root)} ends in one of "
                    f"{', '.join(lowered)}{passing}."
                )
            )

    def _find_samples(self, root: str, files_in: Callable[[str], list[str]]) -> None:
        self.samples = files_in(root)

    def _load(self, path: str) -> Any:
        try:
            sample = self.loader(path)
            return sample if self.transform is None else self.transform(sample)
        except Exception as error:
            if path not in str(error):
                error.add_note(f"The sample is {path}.")
            raise

    def __len__(self) -> int:
        return len(self.samples)


class DatasetFolder(_Folder):
    """(picture, label) pairs, from a folder that has a subfolder for each class.

    A label is the position of that subfolder in `classes`, their sorted names. A file counts if it
    has one of `extensions` and passes `is_valid_file`. `loader(path)` reads it, by default as a
    Pillow image in RGB, and `transform` is applied to that.
    """

    def _find_samples(self, root: str, files_in: Callable[[str], list[str]]) -> None:
        self.classes, self.class_to_idx = self._find_classes(root)
        self.samples = [
            (path, label)
            for name, label in sorted(self.class_to_idx.items())
            for path in files_in(os.path.join(root, name))
        ]
        self.targets = [label for _, label in self.samples]

    def _find_classes(self, dir: str) -> tuple[list[str], dict[str, int]]:
        names = sorted(entry.name for entry in os.scandir(dir) if entry.is_dir())
        return names, {name: label for label, name in enumerate(names)}

    def __getitem__(self, idx: int) -> tuple[Any, int]:
        path, label = self.samples[idx]
        return self._load(path), label


class ImageFolder(_Folder):
    """`DatasetFolder` with no labels: `[picture]` for each file at any depth below `root`."""

    def __getitem__(self, idx: int) -> list[Any]:
        return [self._load(self.samples[idx])]
