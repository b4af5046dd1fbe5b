"""Reads labelled texts from a CSV file, however a person or a spreadsheet saved it."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import chardet

from tracer.demo.corpus import DataError, Example

_Row = tuple[int, list[str]]  # a line number and its cells

TEXT_NAMES = ("text", "sentence", "utterance", "question", "query", "review", "message", "content")
LABEL_NAMES = ("label", "category", "intent", "class", "topic", "sentiment", "target")

_DELIMITERS = ",;\t|"
_ROWS_BEFORE_HEADER = 50
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_NOT_TEXT = {
    b"PK\x03\x04": "an Excel workbook or a zip archive. Save or unpack it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    b"\x1f\x8b": "compressed with gzip. Unpack it",
    b"PAR1": "a Parquet file. Save it as CSV",
}
# Zero-width marks, NULs, DOS's end of file and a terminal's colours.
_INVISIBLE = re.compile(r"[\ufeff\u200b\u200e\u200f\u2060\x00\x1a]|\x1b\[[0-9;]*m")
_CODE_FENCE = re.compile(r"\A(\s*)```\w*(\n.*\n)```\s*\Z", re.DOTALL)


@dataclass(frozen=True)
class Columns:
    """What the user said about a file. A column is a name, or a number counted from 1."""

    text: str | None = None
    label: str | None = None
    encoding: str | None = None
    header: bool = True


def read_examples(
    path: Path, layout: Columns, note: Callable[[str], None] = print
) -> list[Example]:
    """The examples in `path`. `note` hears of whatever had to be assumed."""
    try:
        content = _decode(path.read_bytes(), layout.encoding, lambda text: note(f"{path}: {text}"))
        examples = list(_examples(content, layout))
        if not examples:
            raise DataError("there are no rows of data.")
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}.") from None
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(label for _, label in examples):
        first = spellings.setdefault(
            unicodedata.normalize("NFKC", label).casefold().rstrip("."), label
        )
        if first != label:
            note(
                f"{path}: {first!r} and {label!r} count as two labels. If they are one, respell it."
            )
    return examples


def _decode(data: bytes, encoding: str | None, note: Callable[[str], None]) -> str:
    for start, kind in _NOT_TEXT.items():
        if data.startswith(start):
            raise DataError(f"this is {kind} first.")
    if encoding is None:
        found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
        encoding = found["encoding"]
        if encoding is None:
            raise DataError("this does not look like text. If it is, name its --encoding.")
        if not data.isascii() and not encoding.lower().startswith("utf"):
            note(f"not UTF-8, so read as {encoding}. If that is wrong, pass --encoding.")
    try:
        return data.decode(encoding)
    except LookupError:
        raise DataError(f"{encoding!r} is not an encoding that Python knows.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataError(f"line {line} is not {encoding}. Name another --encoding.") from None


def _examples(content: str, layout: Columns) -> Iterator[Example]:
    content = unicodedata.normalize("NFC", _INVISIBLE.sub("", content))
    content = _CODE_FENCE.sub(r"\1\2", re.sub(r"\r+\n|\r", "\n", content))
    csv.field_size_limit(max(csv.field_size_limit(), len(content)))
    delimiter, (header_line, header), text, label = _find_header(content, layout)
    names = list(map(_plain, header))
    for line, cells in _rows(content, delimiter):
        if line < header_line or (layout.header and list(map(_plain, cells)) == names):
            continue
        if len(cells) > len(header):
            raise DataError(
                f"line {line} has {len(cells)} fields, but line {header_line} has {len(header)}. "
                f"Put double quotes around a text that contains {delimiter!r}."
            )
        cells += [""] * (len(header) - len(cells))
        if not cells[label]:
            shown = next(filter(None, cells))[:40]
            raise DataError(f"line {line} ({shown!r}) has no label. Add one, or delete the line.")
        if "\n" in cells[label]:
            raise DataError(f"the label on line {line} runs over lines. Is a quote left open?")
        yield cells[text], " ".join(cells[label].split())


def _rows(content: str, delimiter: str) -> Iterator[_Row]:
    """The rows that hold something, without the empty cells at their ends."""
    if delimiter == "\t" and not _quotes_fields(content):
        return _read(content, delimiter, csv.QUOTE_NONE)
    # Spaces after a closing quote are harmless, but a strict reader would stop at them.
    escaped = re.escape(delimiter)
    quoted = rf'(?m)((?:^|{escaped}) *"(?:[^"]|"")*+") *(?={escaped}|$)'
    content = re.sub(quoted, r"\1", content) if '" ' in content else content
    return _read(content, delimiter, csv.QUOTE_MINIMAL)


def _quotes_fields(content: str) -> bool:
    """Whether the quotes in a file of tabs enclose fields. In many such files they are only text.

    They are text if they do not close, or if they would join lines that are whole rows already.
    """
    fields = list(re.finditer(r'(?m)(?:^|(?<=\t)) *"(?:[^"]|"")*+(" *(?=\t|$))?', content))
    if not all(field[1] for field in fields):
        return False
    tabs = {line.count("\t") for line in content.split("\n") if line.strip()}
    return len(tabs) > 1 or not any("\n" in field[0] for field in fields)


def _read(content: str, delimiter: str, quoting: Literal[0, 3]) -> Iterator[_Row]:
    lines = io.StringIO(content)
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    line = 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise DataError(
            f"a quote on line {line} is not closed where its field ends. Inside a quoted text, "
            'write a quote twice: "she said ""no""".'
        ) from None


def _first_rows(content: str, delimiter: str) -> list[_Row]:
    """Each of the first lines on its own, since a title above the header need not be valid CSV."""
    rows = []
    for number, line in enumerate(content.split("\n", _ROWS_BEFORE_HEADER)[:-1] or [content], 1):
        try:
            rows += [(number, cells) for _, cells in _rows(line, delimiter) if len(cells) > 1]
        except DataError:
            continue
    return rows


def _find_header(content: str, layout: Columns) -> tuple[str, _Row, int, int]:
    """The delimiter, the first row of the table, and the positions of the text and the label."""
    tables = {delimiter: _first_rows(content + "\n", delimiter) for delimiter in _DELIMITERS}
    # The true delimiter splits nearly every line; a comma in some texts does not.
    likely = sorted(tables, key=lambda delimiter: -len(tables[delimiter]))
    if not tables[likely[0]]:
        if not content.strip():
            raise DataError("the file is empty.")
        raise DataError("no line has two columns divided by commas, semicolons, tabs or bars.")
    widths = [len(cells) for _, cells in tables[likely[0]]]
    usual = max(widths, key=widths.count)
    first = next(row for row in tables[likely[0]] if len(row[1]) == usual)
    candidates = [(likely[0], first)]
    if layout.header and not all(x and x.isdecimal() for x in (layout.text, layout.label)):
        candidates = [(delimiter, row) for delimiter in likely for row in tables[delimiter]]
        candidates.sort(key=lambda candidate: candidate[1][0])
    # A row that names both columns beats an earlier one, perhaps a title, that names only one.
    for needed in (2, 1):
        for delimiter, row in candidates if needed == 2 else [(likely[0], first)]:
            names = list(map(_plain, row[1])) if layout.header else [""] * len(row[1])
            text = _column(names, layout.text or (None if layout.header else "1"), TEXT_NAMES)
            label = _column(names, layout.label or (None if layout.header else "2"), LABEL_NAMES)
            if needed == 1 and len(names) == 2:
                if text is None and label is not None and layout.text is None:
                    text = 1 - label
                elif label is None and text is not None and layout.label is None:
                    label = 1 - text
            if text is not None and label is not None and text != label:
                return delimiter, row, text, label
    wanted = [repr(layout.text or "text"), repr(layout.label or "label")]
    raise DataError(
        f"found no two columns {' and '.join(wanted)}. Line {first[0]} has "
        f"{', '.join(repr(cell[:40]) for cell in first[1])}. Choose with --text-column and "
        "--label-column, by name or number; add --no-header if that line is data."
    )


def _column(names: list[str], chosen: str | None, usual: tuple[str, ...]) -> int | None:
    for name in usual if chosen is None else [_plain(chosen)]:
        if names.count(name) > 1:
            raise DataError(f"several columns are called {name!r}. Choose one by its number.")
        if name in names:
            return names.index(name)
    if chosen is not None and chosen.isdecimal() and 1 <= int(chosen) <= len(names):
        return int(chosen) - 1
    return None


def _plain(name: str) -> str:
    """A column's name without what people vary: case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name
