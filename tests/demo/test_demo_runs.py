"""The demo from its command line to its report."""

import re

import pytest

from tracer.demo.__main__ import main

ROWS = [f"my {thing} is {state},{thing}" for thing in ("card", "app") for state in "abcdefgh"]


def write(path, rows):
    path.write_text("\n".join(["text,label", *rows]))
    return str(path)


@pytest.mark.slow
def test_with_no_argument_it_learns_the_standard_librarys_docstrings(capsys):
    assert main([]) == 0

    report, progress = capsys.readouterr()
    assert "sequence_pool_grad" in report and "Training: 100%" in progress
    assert float(re.search(r"accuracy: ([\d.]+)%", report)[1]) > 65
    assert int(re.search(r"Compiles: (\d+)", report)[1]) <= 4
    assert re.search(r"Steps a second: [\d,]+ with to_static, [\d,]+ without", report)


def test_it_trains_on_a_users_file_and_counts_unknown_labels_as_wrong(tmp_path, capsys):
    test = write(tmp_path / "test.csv", ["the card,card", "an app,app", "card!,card", "?,loan"])

    assert main([write(tmp_path / "train.csv", ROWS), "--test", test, "--epochs", "60"]) == 0

    report = capsys.readouterr().out
    assert "accuracy: 75.0%" in report and "1 held-out texts have a label" in report


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        (ROWS[:8], None, "at least two different labels"),
        (ROWS[7:9], None, "too few to hold some out"),
        ([",a", ",b"], [",a"], "no words"),
        (ROWS, ["my card,0"], "none of the labels"),
    ],
)
def test_unusable_data_ends_with_a_message(train, test, message, tmp_path, capsys):
    options = ["--test", write(tmp_path / "test.csv", test)] if test else []
    assert main([write(tmp_path / "train.csv", train), *options]) == 1
    assert message in capsys.readouterr().err


def test_a_missing_file_ends_with_a_message(tmp_path, capsys):
    assert main([str(tmp_path / "absent.csv")]) == 1
    assert "absent.csv: No such file" in capsys.readouterr().err


@pytest.mark.slow
def test_the_transformer_learns_texts_of_any_length(tmp_path, capsys, monkeypatch):
    # Timing it would compile every eager op too.
    monkeypatch.setattr("tracer.demo.__main__.steps_per_second", lambda *arguments: 1.0)
    path = write(tmp_path / "train.csv", [*ROWS, "card " * 300 + ",card", "?,app"])

    assert main([path, "--test", path, "--model", "transformer", "--epochs", "25"]) == 0

    report = capsys.readouterr().out
    assert "sequence_attention" in report and "accuracy: 100.0%" in report
