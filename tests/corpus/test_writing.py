import datetime
from pathlib import Path

import openpyxl
import pandas
import pytest

import selfinstruct
from selfinstruct.corpus.tables.formats import read_table
from selfinstruct.corpus.tables.sheets.sheet import stored
from selfinstruct.corpus.tables.writing import WRITERS, OutputTable

TEXTS = [
    "007",
    "1e3",
    "-3",
    "-1/2",
    "NA",
    'a, "b"\nc',
    "d\te",
    "naïve 猫 🙂",
    "#N/A",
    "'quoted",
    "12345678901234567890",
]
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =HYPERLINK(0)"]


def written(name, values, column="cell"):
    path = Path(name)
    rows = ({"row": number, column: value} for number, value in enumerate(values))
    OutputTable(path).write(["row", column], rows)
    return path


def cells(path):
    return [stored(row["cell"]) for _, row in read_table(path, ["row", "cell"]).rows]


@pytest.mark.parametrize("ending", WRITERS)
def test_text_comes_back_as_it_was(ending):
    assert cells(written(f"out{ending}", TEXTS)) == TEXTS


def test_a_spreadsheet_finds_no_formula():
    assert cells(written("out.csv", FORMULAS)) == [f"'{text}" for text in FORMULAS]
    sheet = openpyxl.load_workbook(written("out.xlsx", FORMULAS, "=head")).active
    assert [(cell.data_type, cell.value) for cell in sheet["B"]] == [("s", text) for text in ["=head", *FORMULAS]]


def test_a_sheet_keeps_the_types_that_it_has_and_takes_the_rest_as_text():
    day = datetime.datetime(2024, 1, 2)
    values = [3, 0.5, True, day, day.replace(tzinfo=datetime.UTC), 10**17 + 1, ["a"], "bell\x07", "\ud83d"]
    as_text = ["2024-01-02 00:00:00+00:00", "100000000000000001", '["a"]', "bell_x0007_", "\\ud83d"]
    assert cells(written("out.xlsx", values)) == [*values[:4], *as_text]


def test_a_cell_too_long_for_a_sheet_is_refused_and_not_cut():
    with pytest.raises(selfinstruct.InputError, match="row 3, 'cell'"):
        written("out.xlsx", ["short", "x" * 40_000])
    assert not list(Path().glob("*out.xlsx*"))


@pytest.mark.parametrize(
    ("values", "stored"),
    [
        ([None, None, 1, 2], [None, None, 1, 2]),
        ([1, 2, 0.5], [1.0, 2.0, 0.5]),
        ([1, 2, "n/a", None], ["1", "2", "n/a", None]),
        ([1, "n/a", 2, 3], ["1", "n/a", "2", "3"]),
        ([["a"], [], ["b", "c"]], [["a"], [], ["b", "c"]]),
        ([{}, {}], ["{}", "{}"]),
        (["\ud83d"], ["\\ud83d"]),
    ],
)
def test_a_parquet_column_has_a_type_that_fits_all_its_rows(values, stored, monkeypatch):
    monkeypatch.setattr("selfinstruct.corpus.tables.writing._PARQUET_GROUP_ROWS", 2)
    assert cells(written("out.parquet", values)) == stored


@pytest.mark.parametrize("ending", [*WRITERS, ".txt"])
@pytest.mark.parametrize("labels", [{}, {"label": ""}, {"label": "4"}])
def test_score_writes_any_format_with_or_without_labels(ending, labels):
    rows = pandas.DataFrame({"response": ["So the answer is 4.", "Who knows?"], **labels})
    scores = selfinstruct.score(rows, task="math", out=f"out{ending}")
    assert [row["predicted"] or None for _, row in read_table(Path(f"out{ending}")).rows] == ["4", None]
    assert list(scores.summary.loc[0, ["n", "accuracy", "unanswered"]]) == [2, 0.5 if labels.get("label") else None, 1]


def test_score_replaces_its_own_output_and_no_other_file():
    Path("mine.csv").write_text("response,label\n4,4\n")
    Path("other.csv").write_text("keep me\n")
    for _ in range(2):
        selfinstruct.score("mine.csv", task="math", out="out.csv")
    for source, out in (("mine.csv", "other.csv"), ("mine.csv", "mine.csv"), ("out.csv", "out.csv")):
        before = Path(out).read_bytes()
        with pytest.raises(selfinstruct.InputError, match="another name"):
            selfinstruct.score(source, task="math", out=out)
        assert Path(out).read_bytes() == before
