"""Cells are read as the spreadsheet shows them, in xlsx, xls and ods."""

import datetime
import json
import re
import zipfile
from pathlib import Path

import openpyxl
import pandas
import pytest
import xlwt

import selfinstruct
from selfinstruct import InputError
from selfinstruct.corpus.tables.formats import read_table
from selfinstruct.corpus.tables.writing import OutputTable

DAY = datetime.datetime(2024, 1, 4)
MOMENT = datetime.datetime(2024, 1, 4, 15, 7, 9)
# What LibreOffice shows for each, in English.
SHOWN = [
    (DAY, "yyyy-mm-dd", "2024-01-04"),
    (DAY, "DD/MM/YYYY", "04/01/2024"),
    (DAY, "m/d/yy;@", "1/4/24"),
    (DAY, r"dd\.mm\.yyyy", "04.01.2024"),
    (DAY, "d-mmm-yy", "4-Jan-24"),
    (DAY, "mmm yyyy", "Jan 2024"),
    (DAY, r"[$-409]dddd\,\ mmmm\ d\,\ yyyy", "Thursday, January 4, 2024"),
    (DAY, 'yyyy"年"m"月"d"日"', "2024年1月4日"),
    (MOMENT, "yyyy-mm-dd", "2024-01-04"),
    (MOMENT, "yyyy-mm-dd hh:mm:ss", "2024-01-04 15:07:09"),
    (MOMENT.time(), "h:mm", "15:07"),
    (MOMENT.time(), "h:mm AM/PM", "3:07 PM"),
    (MOMENT.time(), "mm:ss", "07:09"),
    (1.5, "[h]:mm", "36:00"),
    (0.17, "0%", "17%"),
    (0.07, "0%", "7%"),
    (0.125, "0%", "13%"),
    (0.1234, "0.0%", "12.3%"),
    (-0.05, "0.00%;[Red]-0.00%", "-5.00%"),
    (1, "0%", "100%"),
    (17, '0"%"', "17%"),
    (7, "000", "007"),
    (1 / 3, "0.00", "0.33"),
    (2.675, "0.00", "2.68"),
    (0.1 + 0.2, "General", "0.3"),
    (12, "General", "12"),
    ("17%", "@", "17%"),
]
NOT_QUITE_AS_SHOWN = [
    (DAY, "mm-dd-yy", "2024-01-04"),  # the built-in date, whose order is the reader's country's
    (1234.5, '"$"#,##0.00', "1234.50"),
    (-5, "#,##0_);(#,##0)", "-5"),
    (0.5, "# ?/?", "0.5"),
    (1500, "0.00E+00", "1500"),
]


def xlsx(rows):
    book = openpyxl.Workbook()
    book.active.append(["question", "answer"])
    for number, (question, value, number_format) in enumerate(rows, start=2):
        book.active.append([question, value])
        book.active.cell(number, 2).number_format = number_format
    book.save("data.xlsx")
    return Path("data.xlsx")


def xls(rows):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    for number, (question, value, number_format) in enumerate([("question", "answer", "General"), *rows]):
        sheet.write(number, 0, question)
        sheet.write(number, 1, value, xlwt.easyxf(num_format_str=number_format.replace("mm-dd-yy", "M/D/YY")))
    book.save("data.xls")
    return Path("data.xls")


def ods(*rows):
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    sheet = f'<table:table table:name="Data">{row(cell("question"), cell("answer"))}{"".join(rows)}</table:table>'
    body = f"<office:body><office:spreadsheet>{sheet}</office:spreadsheet></office:body>"
    with zipfile.ZipFile("data.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("content.xml", f"<office:document-content {spaces}>{body}</office:document-content>")
    return Path("data.ods")


def row(*cells, times=1):
    return f'<table:table-row table:number-rows-repeated="{times}">{"".join(cells)}</table:table-row>'


def cell(text, kind="string", value=None, times=1):
    name = {"date": "date-value", "boolean": "boolean-value"}.get(kind, "value")
    keys = f'office:value-type="{kind}" office:{name}="{value}" table:number-columns-repeated="{times}"'
    return f"<table:table-cell {keys}><text:p>{text}</text:p></table:table-cell>"


def answers(path):
    table = read_table(path, ["question", "answer"])
    return [table.text(line, cells, "answer") for line, cells in table.rows]


@pytest.mark.parametrize("save", [xlsx, xls])
def test_a_cell_is_read_as_it_is_shown(save):
    cases = SHOWN + NOT_QUITE_AS_SHOWN
    assert answers(save([("Which?", *case[:2]) for case in cases])) == [case[2] for case in cases]


def test_an_ods_cell_is_read_as_it_is_shown():
    cases = {
        cell("04.01.24", "date", "2024-01-04"): "04.01.24",
        cell("17,5 %", "percentage", 0.175): "17.5%",
        cell("007", "float", 7): "007",
        cell("0.33", "float", 1 / 3): "0.33",
        cell("1.234", "float", 1234): "1234",
        cell("1,5", "float", 1.5): "1.5",
        cell("$1,234.50", "currency", 1234.5): "1234.50",
        cell("WAHR", "boolean", "true"): "True",
        cell('a<text:s text:c="2"/><text:span>b</text:span></text:p><text:p>c'): "a  b\nc",
    }
    assert answers(ods(*(row(cell("Which?"), each) for each in cases))) == list(cases.values())


def test_an_ods_repeats_what_it_counts_up_to_a_limit():
    blank = '<table:table-cell table:number-columns-repeated="16000"/>'
    path = ods(row(cell("a", times=2), blank, times=3), row(blank, times=1_048_000))
    assert answers(path) == ["a"] * 3
    with pytest.raises(InputError, match="repeated rows"):
        answers(ods(row(cell("a" * 1000, times=2), times=1_000_000)))
    with pytest.raises(InputError, match="1,048,576"):
        answers(ods(row(cell("a"), times=2_000_000_000)))


@pytest.mark.parametrize("save", [xlsx, xls])
def test_a_workbook_that_is_cut_short_is_refused(save):
    path = save([("Which?", 1, "0")] * 50)
    path.write_bytes(path.read_bytes()[:1500])
    with pytest.raises(InputError, match="damaged"):
        answers(path)


def day(number):
    return DAY + datetime.timedelta(days=17 * number)


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (day, "yyyy-mm-dd", lambda n: f"{day(n):%Y-%m-%d}"),
        (day, "dd/mm/yyyy", lambda n: f"{day(n):%d/%m/%Y}"),
        (day, "dd.mm.yyyy", lambda n: f"{day(n):%d.%m.%Y}"),
        (day, "dd mmmm yyyy", lambda n: f"{day(n):%d %B %Y}"),
        (day, "mmm-yy", lambda n: f"{day(n):%b-%y}"),
        (lambda n: datetime.time(10, n), "h:mm", lambda n: f"10:{n:02}"),
        (lambda n: n / 100, "0%", lambda n: f"{n}%"),
        (lambda n: n / 100 + 0.00512, "0.0%", lambda n: f"{n}.5%"),
        (lambda n: n + 4 / 3, "0.000", lambda n: f"{n + 1}.333"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_that_answers_what_the_cell_shows_is_right(
    value, number_format, text, server, monkeypatch, without_plots
):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    source = xlsx([(f"What does invoice {n} say?", value(n), number_format) for n in range(30)])
    path = selfinstruct.init(source, target="openai:any")
    invoice = re.compile(r"invoice (\d+)")
    server.answer = lambda body: f"The answer is {text(int(invoice.findall(str(body))[-1]))}."
    run = selfinstruct.run(path, set={"seeds": [0], "baseline": "two", "conditions": {"two": {"examples": 2}}})
    assert list(run.summary.accuracy) == [1]


def test_a_frame_s_date_has_no_time():
    frame = pandas.DataFrame({"question": ["When?", "And then?"], "answer": [DAY, MOMENT]})
    labels = [example["label"] for example in selfinstruct.data(frame, task="text").records]
    assert labels == ["2024-01-04", "2024-01-04 15:07:09"]


def test_a_row_that_is_written_back_keeps_its_value_and_its_format():
    source = xlsx([("Which?", -0.1234, "0%"), ("When?", DAY, "dd/mm/yyyy")])
    rows = [cells for _, cells in read_table(source).rows]
    for name in ("out.xlsx", "out.csv", "out.jsonl"):
        OutputTable(name).write(["question", "answer"], rows)
    assert answers(Path("out.xlsx")) == answers(Path("out.csv")) == ["-12%", "04/01/2024"]
    assert [each.value for each in openpyxl.load_workbook("out.xlsx").active["B"]] == ["answer", -0.1234, DAY]
    assert json.loads(Path("out.jsonl").read_text().splitlines()[0])["answer"] == -0.1234
    OutputTable("out.parquet").write(["answer"], rows[:1])
    assert list(pandas.read_parquet("out.parquet").answer) == [-0.1234]
