import csv

import pytest

from tiercut.files.csv_writer import write_csv, writing_csv


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    write_csv(tmp_path / "a.csv", ["=name", "x"], [["=1+1", -2.5], ["@é", -1], ['a,"b"\nc', None]])
    assert rows_of(tmp_path / "a.csv") == [
        ["'=name", "x"],
        ["'=1+1", "-2.5"],
        ["'@é", "-1"],
        ['a,"b"\nc', ""],
    ]


def test_batches_follow_each_other(tmp_path):
    with writing_csv(tmp_path / "a.csv", ["n"]) as append:
        append([n] for n in range(1200))
        append([])
        append([[1200]])
    assert rows_of(tmp_path / "a.csv")[1:] == [[str(n)] for n in range(1201)]


def test_a_failure_leaves_the_old_file(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(ZeroDivisionError):
        write_csv(tmp_path / "a.csv", ["n"], ([1 / n] for n in range(1000, -1, -1)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
