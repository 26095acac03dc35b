"""A file of one column, which is the natural input of `predict`, and cells of many lines."""

import csv
import io
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import selfinstruct
from selfinstruct.corpus.tables.formats import read_table
from tests.support import shared, write_csv

LONG = "\n".join(f"line {number}, and; more" for number in range(2500))


def texts(content, name="new.csv"):
    Path(name).write_text(content, "utf-8")
    return [row["text"] for _, row in read_table(Path(name), ["text"]).rows]


def saved(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, lineterminator="\n", **dialect).writerows(rows)
    return file.getvalue()


@pytest.mark.parametrize(
    "typed",
    [
        ["Charged twice", "It froze; I restarted", "SELECT 1;"],
        ["SELECT 1;"],
        ["Hello, world", "Hi, there", "Bye, now"],
        ["a|b", "c|d"],
        ["a\tb", "c"],
        ["Call, text, or write", "Thanks"],
        ['"Stop", he said', 'A 5" nail', '"Go" or "stay"'],
    ],
)
@pytest.mark.parametrize("above", ["", "New tickets\n\n", "New tickets, March\n", "sep=;\n"])
def test_separators_in_a_typed_column_are_text(typed, above):
    assert texts(above + "\n".join(["text", *typed])) == typed


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.text('ab ,;|\t"\n', min_size=1).map(lambda text: f"x{text}".strip()), min_size=1, max_size=6),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(",;"),
)
def test_a_saved_column_comes_back_as_it_was(cells, quoting, separator):
    assert texts(saved([["text"], *zip(cells)], quoting=quoting, delimiter=separator)) == cells


@pytest.mark.parametrize(("name", "separator"), [("new.csv", ","), ("new.tsv", "\t")])
@pytest.mark.parametrize("beside", [[], ["id"]])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_cell_of_many_lines_is_one_row(name, separator, beside, quoting):
    rows = [[*beside, cell] for cell in ("text", LONG, "Thanks")]
    assert texts(saved(rows, delimiter=separator, quoting=quoting), name) == [LONG, "Thanks"]


def test_a_lone_column_of_a_tsv_keeps_its_stray_quotes():
    assert texts('text\n"Go away\nNow, please\n', "new.tsv") == ['"Go away', "Now, please"]


@pytest.mark.parametrize("title", ["Export", "Text"])
def test_a_title_does_not_make_a_table_one_column(title):
    assert texts(f"{title}\nid;text\n1;Hello, you\n2;Thanks\n") == ["Hello, you", "Thanks"]


@pytest.mark.parametrize(("name", "count"), [("semicolon", 3), ("quoted", 2), ("long_cell", 2)])
def test_predict_pays_once_for_each_row(name, count, server, without_plots):
    source = shared(f"cases/classes-and-logs/files/one_column_{name}.csv")
    data = write_csv("data.csv", [{"text": f"Note {n}", "label": ["bug", "idea"][n % 2]} for n in range(4)])
    server.answer = lambda body: "bug"
    experiment = {"task": {"inputs": ["text"]}, "data": {"test": data}, "conditions": {"plain": {"shots": 0}}}
    run = selfinstruct.run(experiment, target=server.model())
    before = len(server.requests)
    labelled = selfinstruct.predict(run, source, allow_host="127.0.0.1")
    with source.open(newline="") as file:
        assert list(labelled.text) == [row["text"] for row in csv.DictReader(file)]
    assert len(server.requests) - before == count
