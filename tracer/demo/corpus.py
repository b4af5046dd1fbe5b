"""From labelled texts to token ids, and the texts that every Python has."""

from __future__ import annotations

import ast
import re
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Example = tuple[str, str]  # a text and its label

PACKAGES = ("asyncio", "email", "http", "importlib", "logging", "unittest", "urllib", "xml")
UNSEEN = -1  # the class of a held-out label that training never had

# Thai and Lao, Burmese, Khmer, Japanese kana, Chinese characters, and emoji.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\uff66-\uff9f"
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff\u2600-\u27bf\U0001f300-\U0001faff"
)
# Vowel signs are not letters to `re`, and would cut the words of India's scripts to pieces.
_WORD = re.compile(f"([{_UNSPACED}]+)|((?:[^\\W{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+)")
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


class DataError(Exception):
    """The data cannot be used. The message says why and what to do."""


@dataclass(frozen=True)
class Split:
    """Token ids and a class for each text."""

    tokens: list[list[int]]
    labels: NDArray[np.int32]


@dataclass(frozen=True)
class Corpus:
    """`words` counts id 0, which stands for any word that training never had."""

    train: Split
    test: Split
    words: int
    classes: list[str]


def encode(train: Sequence[Example], test: Sequence[Example]) -> Corpus:
    """Number the words and labels of `train`, and apply that numbering to both."""
    classes = {name: i for i, name in enumerate(sorted({label for _, label in train}))}
    if len(classes) < 2:
        raise DataError("training needs at least two different labels. Check --label-column.")
    if len(classes) == len(train) > 20:
        raise DataError("every text has a label of its own. Check --label-column.")
    seen = dict.fromkeys(word for text, _ in train for word in _words(text))
    if not seen:
        raise DataError("the texts have no words in them. Check --text-column.")
    ids = {word: i for i, word in enumerate(seen, 1)}

    def split(examples: Sequence[Example]) -> Split:
        tokens = [[ids.get(word, 0) for word in _words(text)] for text, _ in examples]
        return Split(tokens, np.array([classes.get(y, UNSEEN) for _, y in examples], np.int32))

    return Corpus(split(train), split(test), len(ids) + 1, list(classes))


def _words(text: str) -> list[str]:
    """Where a script has no spaces, each character counts as a word, and so does each pair."""
    words = []
    for unspaced, spaced in _WORD.findall(text.lower()):
        pairs = [unspaced[i : i + 2] for i in range(len(unspaced) - 1)]
        words += [spaced] if spaced else [*unspaced, *pairs]
    return words


def hold_out(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Four fifths of `examples` to train on, and a random fifth to test on."""
    if len(examples) < 5:
        raise DataError(f"{len(examples)} rows are too few to hold some out. Pass --test.")
    shuffled = [examples[i] for i in np.random.default_rng(seed).permutation(len(examples))]
    return shuffled[len(examples) // 5 :], shuffled[: len(examples) // 5]


def stdlib_docstrings() -> list[Example]:
    """The start of each distinct docstring in `PACKAGES`, with its package. Nothing is imported."""
    root = Path(sysconfig.get_path("stdlib"))
    found: dict[str, str] = {}
    for package in PACKAGES:
        for path in sorted((root / package).rglob("*.py")):
            if "test" not in path.relative_to(root).parts:
                for docstring in _docstrings(ast.parse(path.read_bytes())):
                    found.setdefault(" ".join(docstring.split()[:50]), package)
    if not found:
        raise DataError(f"this Python has no library sources in {root}. Pass a CSV file instead.")
    return list(found.items())


def _docstrings(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _DOCUMENTED):
        if docstring := ast.get_docstring(node):
            yield docstring
        for child in node.body:
            yield from _docstrings(child)
