import csv
import gzip
import json
from pathlib import Path

import datasets
import openpyxl
import pandas
import pytest

import selfinstruct
from selfinstruct import InputError
from selfinstruct.corpus.tables.formats import read_table
from tests.support import shared, write_csv

ROWS = [
    {"premise": "Zoë said “hi”, twice; then left.", "hypothesis": "NA", "label": "entailment", "rationale": None},
    {"premise": "007", "hypothesis": 'A 5" nail\nis bent.', "label": "neutral", "rationale": "=1+1"},
    {"premise": "null", "hypothesis": '"Stop" is all, he says', "label": "contradiction", "rationale": "True"},
]


def read(path, **options):
    return selfinstruct.data(path, **{"task": "nli"} | options).records


def rewritten(change, name="data.csv", **dialect):
    write_csv(name, ROWS, **dialect)
    Path(name).write_bytes(change(Path(name).read_bytes()))
    return name


def written(name, text):
    Path(name).write_text(text, "utf-8")
    return name


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["Notes on this export"])
    sheet = book.create_sheet("Data")
    for row in (["Export"], [], [None, *ROWS[0]], *([None, *row.values()] for row in ROWS), []):
        sheet.append(row)
    sheet["E5"].data_type = "s"
    sheet["B5"], sheet["B5"].number_format, sheet["D5"] = 7, "000", 1.0
    book.save("data.xlsx")
    return "data.xlsx"


def with_pandas(method, name, **options):
    getattr(pandas.DataFrame(ROWS), method)(name, **options)
    return name


LINES = "\n".join(map(json.dumps, ROWS))
SAVED_AS = {
    "clean": lambda: write_csv("data.csv", ROWS),
    "bom": lambda: write_csv("data.csv", ROWS, "utf-8-sig"),
    "utf-16": lambda: write_csv("data.txt", ROWS, "utf-16", delimiter="\t"),
    "utf-16 without a mark": lambda: write_csv("data.csv", ROWS, "utf-16-le"),
    "windows-1252": lambda: write_csv("data.csv", ROWS, "cp1252"),
    "crlf inside cells": lambda: rewritten(lambda b: b.replace(b"nail\n", b"nail\r\n")),
    "cr": lambda: rewritten(lambda b: b.replace(b"\r\n", b"\r")),
    "semicolons": lambda: write_csv("data.csv", ROWS, delimiter=";"),
    "separator hint": lambda: rewritten(lambda b: b"sep=;\r\n" + b, delimiter=";"),
    "all quoted": lambda: write_csv("data.tsv", ROWS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "title": lambda: rewritten(lambda b: b"Pairs, March,,,\r\n,,,\r\n" + b),
    "empty rows": lambda: rewritten(lambda b: b.replace(b"\r\n", b"\r\n\r\n,,,\r\n")),
    "header case": lambda: rewritten(
        lambda b: b.replace(b"premise,hypothesis,label", b" Premise ,HYPOTHESIS,Gold Label")
    ),
    "label case": lambda: rewritten(lambda b: b.replace(b"neutral", b" NEUTRAL ")),
    "labels as floats": lambda: rewritten(lambda b: b.replace(b"neutral", b"1.0").replace(b"entailment", b"0.0")),
    "gzip": lambda: rewritten(gzip.compress, "data.csv.gz"),
    "index column": lambda: with_pandas("to_csv", "data.csv"),
    "json lines": lambda: written("data.jsonl", LINES + "\n\n"),
    "json lines named json": lambda: written("data.json", LINES),
    "json": lambda: written("data.json", json.dumps(ROWS, indent=2)),
    "wrapped json": lambda: written("data.json", json.dumps({"version": 1, "data": ROWS})),
    "pretty json lines": lambda: written("data.jsonl", "\n".join(json.dumps(row, indent=2) for row in ROWS)),
    "pandas json": lambda: with_pandas("to_json", "data.json"),
    "parquet": lambda: with_pandas("to_parquet", "data.parquet"),
    "workbook": workbook,
    "DataFrame": lambda: pandas.DataFrame(ROWS),
    "Dataset": lambda: datasets.Dataset.from_list(ROWS),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_gives_the_same_examples(form):
    assert read(SAVED_AS[form]()) == ROWS


def test_quotes_in_a_data_set_s_tsv_are_text():
    sentences = ['"Go away', "plain", 'he said"', '"Wholly quoted."', 'A "so-called" cure', '"Last']
    text = "label\tpremise\thypothesis\n" + "".join(f"neutral\t{s}\t{s}\n" for s in sentences)
    assert [(row["premise"], row["hypothesis"]) for row in read(written("data.tsv", text))] == [
        (s, s) for s in sentences
    ]


@pytest.mark.parametrize(
    ("cell", "text"), [('"Go."', '"Go."'), ('"Go, now."', "Go, now."), ('"A ""cure"""', 'A "cure"')]
)
@pytest.mark.parametrize("neighbour", ["plain", 'A "so-called" cure', '"Go away', '"Quoted, too"'])
def test_a_tsv_cell_s_quotes_do_not_depend_on_other_rows(cell, text, neighbour):
    rows = f"premise\thypothesis\tlabel\n{neighbour}\tb\tneutral\n{cell}\tb\tneutral\n"
    assert read(written("data.tsv", rows))[1]["premise"] == text


def test_a_lone_column_may_have_cells_of_several_lines():
    rows = [{"text": "Hello.\nIt broke."}, {"text": "Thanks."}]
    assert [row for _, row in read_table(Path(write_csv("data.csv", rows))).rows] == rows


def test_quotes_that_do_not_wrap_a_csv_cell_are_text():
    (row,) = read(written("data.csv", 'premise,hypothesis,label\n"Stop" he said,"a, b",Neutral.\n'))
    assert (row["premise"], row["hypothesis"], row["label"]) == ('"Stop" he said', "a, b", "neutral")


@pytest.mark.parametrize(
    ("name", "rows", "dropped"),
    [
        ("layouts/SICK.head.txt", 7, 0),
        ("layouts/anli_R1_dev.head.jsonl", 3, 0),
        ("layouts/esnli_original_header.head.csv", 30, 0),
        ("layouts/glue_mnli_dev_matched.head.tsv", 5, 0),
        ("layouts/multinli_1.0_dev_matched.head.jsonl", 5, 0),
        ("layouts/multinli_1.0_dev_matched.head.txt", 4, 0),
        ("layouts/snli_1.0_test.head.txt", 14, 0),
        ("layouts/snli_hub_export.head.jsonl", 206, 4),
        ("snli/test.jsonl.gz", 9824, 176),
        ("snli/validation.jsonl.gz", 9842, 158),
    ],
)
def test_published_layouts_need_no_configuration(name, rows, dropped):
    reading = selfinstruct.data(shared(f"data/{name}"))
    assert (len(reading.records), len(reading.dropped.get("no label", []))) == (rows, dropped)
    assert "(ROOT" not in reading.records[0]["premise"]


def test_snli_and_esnli_give_the_same_items():
    snli, esnli = (selfinstruct.data(f"{name}:test", data_dir=shared("data")).examples for name in ("snli", "esnli"))
    assert snli.label.equals(esnli.label)
    assert snli.premise[:512].str.replace('"', "'").equals(esnli.premise[:512])  # e-SNLI changed the quotes


def test_an_unlabelled_benchmark_file_says_so():
    with pytest.raises(InputError, match="without labels"):
        selfinstruct.data(shared("data/layouts/glue_mnli_test_matched.head.tsv"))


HEADER = b"premise,hypothesis,label\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + b'"a\nb",c,neutral\nd,e,nuetral\n', "data.csv, line 4: unknown label 'nuetral'"),
        (b"premise,claim,label\na,b,neutral\n", "no column 'hypothesis'.*premise, claim, label"),
        (HEADER + b"a,b,neutral\na, and b,c,neutral\n", "line 3: 4 cells"),
        (HEADER + b'"a,b,neutral\nc,d,neutral\n"e",f,neutral\n', "line 2: a quote is not closed"),
        (HEADER + b'a,b,neutral\nc,"d,neutral\n', "line 3: a quote is not closed"),
        (b"premise,hypothesis,label,label\na,b,neutral,entailment\n", "2 columns are named 'label'"),
        (HEADER + b"x" * 1_100_000 + b",b,neutral\n", "line 2: .*1,000,000 characters"),
        (b'{"premise": "a", "hypothesis": "b", "label": 1}\n{"premise": ', "line 2: not valid JSON"),
        (gzip.compress(HEADER * 99)[:-20], "cannot be read"),
        (HEADER, "no labelled rows"),
        (b"", "empty"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_is_ambiguous_is_refused_with_its_place(content, message):
    Path("data.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read("data.csv")


def test_columns_of_one_name_keep_their_cells():
    ((_, row),) = read_table(Path(written("data.csv", "text,Notes,Notes,Notes_2\na,b,c,d\n"))).rows
    assert row == {"text": "a", "Notes": "b", "Notes_3": "c", "Notes_2": "d"}


def test_every_dropped_row_is_counted():
    Path("data.csv").write_bytes(HEADER + b"a,b,-\na,c,-1\na,,neutral\n" + HEADER + b"a,d,\na,e,1\n")
    dropped = {"no label": [2, 3, 6], "a blank input": [4], "the header again": [5]}
    assert selfinstruct.data("data.csv", task="nli").dropped == dropped


def test_a_data_set_s_own_class_names_outrank_the_usual_codes():
    features = datasets.Features(
        premise=datasets.Value("string"),
        hypothesis=datasets.Value("string"),
        label=datasets.ClassLabel(names=["contradiction", "entailment", "neutral"]),
    )
    rows = datasets.Dataset.from_dict({"premise": ["a"], "hypothesis": ["b"], "label": [0]}, features)
    rows.to_parquet("data.parquet")
    assert read(rows)[0]["label"] == read("data.parquet")[0]["label"] == "contradiction"


def test_worked_solutions_lose_their_calculator_notes():
    rows = [
        {"question": "How many?", "answer": "600*2=<<600*2=1200>>1200 seeds\n#### 1,200"},
        {"question": "x", "answer": "-1"},
    ]
    examples = read(write_csv("sums.csv", rows), task="math")
    assert [(row["label"], row["rationale"]) for row in examples] == [("1200", "600*2=1200 seeds"), ("-1", None)]


@pytest.mark.parametrize(
    ("row", "spec"),
    [
        ({"options": '["up", "down"]', "label": "b"}, {"options": "options"}),
        ({"options": "up|down", "label": "Down"}, {"options": "options"}),
        (
            {"options": '{"text": ["up", "down"], "label": ["A", "B"]}', "label": 1},
            {"options": "options", "first_option": 0},
        ),
        ({"A": "up", "B": "down", "C": "", "label": 2}, {"options": ["A", "B", "C"], "first_option": 1}),
    ],
)
def test_multiple_choice_layouts(row, spec):
    (example,) = read(write_csv("quiz.csv", [{"question": "Which way?", **row}]), task={"inputs": ["question"], **spec})
    assert (example["options"], example["label"]) == (["up", "down"], "B")


def test_an_option_s_number_is_not_guessed():
    with pytest.raises(InputError, match="first_option"):
        read(write_csv("quiz.csv", [{"q": "Way?", "o": "up|down", "label": 1}]), task={"inputs": ["q"], "options": "o"})
