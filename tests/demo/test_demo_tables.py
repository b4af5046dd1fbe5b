"""A CSV as people save it gives the examples of a clean one, or a message that names the cause."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracer.demo.corpus import DataError, _words
from tracer.demo.table import Columns, read_examples

EXAMPLES = [
    ("Where is my card, please?", "card"),
    ('A "café" fee; £3', "fée"),
    ("two\nlines", "card"),
    ("# not a comment", "fée"),
]


def table(rows=EXAMPLES, header=("text", "label"), **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return out.getvalue()


def read(folder, content, **layout):
    path = folder / "data.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_examples(path, Columns(**layout))


SAME = {
    "clean": table(),
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "BOM": table().encode("utf-8-sig"),
    "UTF-16": table(delimiter="\t").encode("utf-16"),
    "UTF-16 with no BOM": table().encode("utf-16-le"),
    "Windows": table().replace("\n", "\r\n").encode("cp1252"),
    "old Mac": table().replace("\n", "\r"),
    "decomposed accents": table().replace("é", "e\u0301"),
    "header case": table(header=(" TEXT ", "Category")),
    "one known name": table(header=("Frage", "label")),
    "empty rows": "\n,\n" + table().replace("card\n", "card\n\n , \n") + ",,\n",
    "title": 'Export "2024", by label\n\n' + table(delimiter=";"),
    "separator line": "sep=;\n" + table(delimiter=";"),
    "spaces": table().replace('",', '" , '),
    "other columns": table([(1, y, x, "") for x, y in EXAMPLES], ("", "label", "text", "")),
    "two files joined": table(EXAMPLES[:2]) + "\ufeff" + table(EXAMPLES[2:]),
    "code fence": f"```csv\n{table()}```\n",
}


@pytest.mark.parametrize("name", SAME)
def test_every_way_of_saving_gives_the_same_examples(name, tmp_path):
    assert read(tmp_path, SAME[name]) == EXAMPLES


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text('a ,;"\t|\n', max_size=8), min_size=1), st.sampled_from(",;\t|"))
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path_factory, texts, delimiter):
    content = table([(text, "x") for text in texts], delimiter=delimiter)
    assert read(tmp_path_factory.getbasetemp(), content) == [(x.strip(), "x") for x in texts]


@pytest.mark.parametrize("text", ["Why is there an extra €1 charge?", "ÉÀÈ éàè", "你好", "да"])
def test_a_little_utf_8_is_not_taken_for_another_encoding(text, tmp_path, capsys):
    assert read(tmp_path, table([(text, "a")])) == [(text, "a")]
    assert capsys.readouterr().out == ""


def test_a_stray_byte_gives_a_note_and_with_an_encoding_its_line(tmp_path, capsys):
    content = "text,label\néé,a\n".encode() + b"\xe9,b\n"
    assert read(tmp_path, content)[1] == ("é", "b")
    assert "not UTF-8, so read as Windows-1252" in capsys.readouterr().out
    with pytest.raises(DataError, match="line 3 is not utf-8"):
        read(tmp_path, content, encoding="utf-8")


def test_labels_that_are_nearly_the_same_give_a_note(tmp_path, capsys):
    assert len(read(tmp_path, "text,label\na,card\nb,Card.\nc,fee")) == 3
    assert "'card' and 'Card.' count as two labels" in capsys.readouterr().out


def test_columns_and_the_encoding_can_be_named(tmp_path):
    odd = table(header=("Customer Said", "Team"))
    assert read(tmp_path, odd, text="customer_said", label="2") == EXAMPLES
    assert read(tmp_path, odd.partition("\n")[2], header=False) == EXAMPLES
    assert read(tmp_path, "text,label\nда,a".encode("cp1251"), encoding="cp1251") == [("да", "a")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("text,label\n", "no rows of data"),
        ("text\nhello\n", "no line has two columns"),
        ("hello,a\nbye,b\n", "Line 1 has 'hello', 'a'.*--no-header"),
        ("text,text,label\na,b,c\n", "several columns are called 'text'"),
        ("text,label\nhello, you,a\n", "line 2 has 3 fields"),
        ("text,label\nhello,a\nbye,\n", "line 3 .* has no label"),
        ('text,label\n"hello,a\nbye,b\n', "a quote on line 2"),
        (b"PK\x03\x04", "Excel workbook"),
        (bytes(range(32)) * 3, "does not look like text.*--encoding"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(content, message, tmp_path):
    with pytest.raises(DataError, match=f"data.csv: .*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "texts",
    [['"blue" she said', "red"], ['"open', "red"], ['"open', 'closed"'], ['"a" b', '"c"', 'd "e']],
)
def test_in_a_file_of_tabs_with_no_quoting_a_quote_is_text(texts, tmp_path):
    content = "label\ttext\n" + "".join(f"x\t{text}\n" for text in texts)
    assert read(tmp_path, content) == [(text, "x") for text in texts]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("很好吃，OK了", ["很", "好", "吃", "很好", "好吃", "ok", "了"]),
        ("good👍", ["good", "👍"]),
        ("すし", ["す", "し", "すし"]),
        ("हिन्दी भाषा। Café_2", ["हिन्दी", "भाषा", "café_2"]),
    ],
)
def test_every_script_is_cut_into_words_that_recur(text, words):
    assert _words(text) == words
