"""Files that could take all the time or memory there is, and others that only some programs write."""

import gzip
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

import selfinstruct
from selfinstruct import InputError

ROWS = [("premise", "hypothesis", "label"), *((f"Scene {row}", "A claim", "neutral") for row in range(3000))]
UNDER_A_CAP = """
import resource, sys
import openpyxl, psutil, pyarrow.compute, pyarrow.parquet
from selfinstruct import InputError, data

room = psutil.Process().memory_info().vms + 400_000_000
resource.setrlimit(resource.RLIMIT_AS, (room, room))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in sys.argv[1:]:
    try:
        print(len(data(path).records))
    except InputError as error:
        print(error)
"""


def read_under_a_cap(*paths):
    done = subprocess.run([sys.executable, "-c", UNDER_A_CAP, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def workbook(name, strays=(), rows=ROWS):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place in strays:
        book.active[place] = "x"
    book.save(name)
    return name


def repacked(name, change):
    with zipfile.ZipFile(workbook("plain.xlsx", rows=ROWS[:3])) as plain:
        members = {member: change(member, plain.read(member)) for member in plain.namelist()}
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as changed:
        for member, content in members.items():
            changed.writestr(member, content)
    return name


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_a_small_file_that_unpacks_to_a_huge_one_is_refused():
    Path("line.csv.gz").write_bytes(gzip.compress(b"a" * 10_000_000) * 100)
    Path("rows.jsonl.gz").write_bytes(gzip.compress(b'{"a": 1}\n' * 1_000_000) * 110)
    repacked("data.xlsx", lambda member, content: content + b" " * 60_000_000 * member.endswith("sheet1.xml"))
    messages = read_under_a_cap("line.csv.gz", "rows.jsonl.gz", "data.xlsx")
    assert ["unpacks to over 100 times its size" in message for message in messages] == [True] * 3


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_stray_cells_in_the_last_column_are_passed_over():
    everywhere = [f"XFD{row}" for row in range(1, len(ROWS))]
    assert read_under_a_cap(workbook("a.xlsx", ["XFD7", "XFD9000"]), workbook("b.xlsx", everywhere)) == ["3000"] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_a_far_away_row_takes_little_time_and_memory():
    wide = [(*ROWS[0], *range(3000)), ROWS[1]]
    beyond = repacked("beyond.xlsx", lambda member, content: content.replace(b'<row r="3"', b'<row r="4000000000"'))
    count, refusal = read_under_a_cap(workbook("last.xlsx", ["CQ1048576"], wide), beyond)
    assert count == "1"
    assert "goes past row 1,048,576" in refusal


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_a_row_number_of_two_billion_is_refused_wherever_it_stands():
    far = {"first.xlsx": (b'r="1"', b'r="2000000000"'), "second.xlsx": (b'r="2"', b'r="2000000000"')}
    for name, (near, away) in far.items():
        repacked(name, lambda member, content, near=near, away=away: content.replace(b"<row " + near, b"<row " + away))
    claimed = repacked("claimed.xlsx", lambda member, content: content.replace(b'"A1:C3"', b'"A1:C2000000000"'))
    *refusals, count = read_under_a_cap(*far, claimed)
    assert ["goes past row 1,048,576" in refusal for refusal in refusals] == [True, True]
    assert count == "2"


def parquet(name, column, **options):
    pyarrow.parquet.write_table(
        pyarrow.table({"text": column}), name, compression="zstd", store_schema=False, **options
    )
    assert Path(name).stat().st_size < 100_000
    return name


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_a_small_parquet_file_of_repeated_values_is_refused():
    repeated = pyarrow.DictionaryArray.from_arrays([0] * 1000, ["a" * 900_000])
    paths = [
        parquet("dictionary.parquet", repeated),
        parquet("list.parquet", pyarrow.ListArray.from_arrays([0, 1000], repeated)),
        parquet("record.parquet", pyarrow.StructArray.from_arrays([repeated], ["body"])),
        parquet("rows.parquet", pyarrow.nulls(20_000_000, pyarrow.int8())),
        parquet("delta.parquet", ["a" * 60_000] * 2000, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"),
    ]
    messages = read_under_a_cap(*paths)
    assert ["unpacks to over 100 times its size" in message for message in messages] == [True] * 5


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False, "column_encoding": {"premise": "DELTA_BYTE_ARRAY"}}])
def test_an_ordinary_parquet_file_is_read_whole(options):
    rows = [dict(zip(ROWS[0], row, strict=True)) | {"more": [{"tags": ["a", None]}], "raw": b"1"} for row in ROWS[1:]]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "data.parquet", row_group_size=700, **options)
    assert [row["premise"] for row in selfinstruct.data("data.parquet").records] == [row[0] for row in ROWS[1:]]


def test_a_strict_open_xml_workbook_is_named():
    def strict(member, content):
        content = content.replace(
            b"schemas.openxmlformats.org/spreadsheetml/2006", b"purl.oclc.org/ooxml/spreadsheetml"
        )
        return content.replace(b"schemas.openxmlformats.org/officeDocument/2006", b"purl.oclc.org/ooxml/officeDocument")

    with pytest.raises(InputError, match="is a Strict Open XML workbook"):
        selfinstruct.data(repacked("data.xlsx", strict))


def test_a_sheet_that_is_cut_short_is_named():
    path = repacked("data.xlsx", lambda member, content: content[:-200] if member.endswith("sheet1.xml") else content)
    with pytest.raises(InputError, match=r"damaged|not an xlsx"):
        selfinstruct.data(path)
