"""Text is read as it was written, whatever saved it. The samples are model-written."""

import gzip
import json
import os
from pathlib import Path

import pytest
import yaml

import selfinstruct
from selfinstruct import InputError
from selfinstruct.core.decoding import read_text
from selfinstruct.corpus.items import NewRows
from selfinstruct.corpus.load import load_corpus
from selfinstruct.corpus.locate import DataSources
from selfinstruct.corpus.tables.formats import read_table
from selfinstruct.experiment.data import Data
from selfinstruct.experiment.load import load
from selfinstruct.experiment.task import TaskSpec
from tests.support import cli, pairs, saved, task, write_csv

POLISH = "Proszę o zwrot pieniędzy za zamówienie."
SAMPLES = [
    ("cp1250", "Proszę"),
    ("cp1250", POLISH),
    ("cp1250", "Prosím o vrácení peněz za objednávku."),
    ("iso8859-2", "Proszę o zwrot, bo książka się spóźniła."),
    ("cp1251", "Привет, мир"),
    ("koi8-r", "Прошу вернуть деньги за заказ."),
    ("cp1252", "Café crème à côté"),
    ("cp1252", "I don’t want it."),
    ("cp1252", "It costs £5."),
    ("cp1253", "Παρακαλώ επιστρέψτε τα χρήματά μου."),
    ("cp1254", "Lütfen siparişimin ücretini iade edin."),
    ("cp1255", "אני מבקש החזר כספי על ההזמנה."),
    ("cp1256", "أرجو إعادة المبلغ الذي دفعته."),
    ("cp1257", "Prašau grąžinti pinigus už užsakymą."),
    ("mac-roman", "Café crème à côté, déjà vu"),
    ("shift_jis", "注文の返金をお願いします。"),
    ("gbk", "请退还我的订单款项。"),
    ("big5", "請退還我的訂單款項。"),
    ("euc-kr", "주문 금액을 환불해 주세요."),
    ("utf-16", POLISH),
    ("utf-16-be", "你好"),
    ("utf-32", POLISH),
]
DOS = "cp852"  # a code page that is never detected


def rows(text, count=1):
    return [{"premise": text, "hypothesis": text, "label": "neutral", "rationale": None}] * count


@pytest.mark.parametrize(("encoding", "text"), SAMPLES)
@pytest.mark.parametrize("count", [1, 200])
def test_a_table_s_encoding_is_detected(encoding, text, count):
    assert selfinstruct.data(write_csv("data.csv", rows(text, count), encoding)).records == rows(text, count)


@pytest.mark.parametrize(("encoding", "text"), SAMPLES)
def test_a_text_file_s_encoding_is_detected(encoding, text):
    Path("prompt.txt").write_text(f"instruction: {text}\n", encoding)
    assert read_text(Path("prompt.txt"), 1000) == f"instruction: {text}\n"


@pytest.mark.parametrize(
    "text",
    [
        "é",
        "Ã©",
        "你好",
        "√2 ≤ x → ∴",
        "1+AOk-x, which UTF-7 would decode",
        "~{<:Ky2;S{#,NpJ)l6HK!#~} and HZ",
        "\x1b$B$3$s\x1b(B and ISO-2022",
        "\x1b[2J\x01\x02",
        '<meta charset="windows-1251">é',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("count", [1, 200])
def test_valid_utf_8_is_never_taken_for_another_encoding(text, encoding, count, caplog):
    assert selfinstruct.data(write_csv("data.csv", rows(text, count), encoding)).records == rows(text, count)
    assert not caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_at_the_very_end_of_a_large_file(encoding):
    Path("data.csv").write_text("label,text\n" + "a,A man walks in the park.\n" * 100_000 + "b,The café", encoding)
    *_, (_, last) = read_table(Path("data.csv")).rows
    assert last["text"] == "The café"


def test_a_guessed_code_page_is_shown_with_a_sample(caplog):
    selfinstruct.data(write_csv("data.csv", rows(POLISH), "cp1250"))
    assert "data.csv is read as cp1250; line 2 has" in caplog.text
    assert "Proszę o zwrot" in caplog.text


def test_a_file_that_is_not_text_is_refused():
    Path("data.csv").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    with pytest.raises(InputError, match=r"data\.csv: not valid utf-8 text"):
        selfinstruct.data("data.csv")


def test_a_named_encoding_overrules_detection(caplog):
    write_csv("data.csv", rows(POLISH), DOS)
    assert selfinstruct.data("data.csv", encoding=DOS).records == rows(POLISH)
    assert not caplog.text
    assert selfinstruct.data("data.csv").records != rows(POLISH)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_named_encoding_allows_a_byte_order_mark(encoding):
    Path("data.json.gz").write_bytes(gzip.compress(f"\ufeff{json.dumps(rows(POLISH))}".encode(encoding)))
    assert selfinstruct.data("data.json.gz", encoding=encoding).records == rows(POLISH)


def test_a_named_encoding_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match=r"data\.csv: not valid utf-8 text"):
        selfinstruct.data(write_csv("data.csv", rows(POLISH), "cp1250"), encoding="utf-8")


def test_an_experiment_s_encoding_is_for_its_own_files_and_not_for_a_known_set():
    Path("sets/snli").mkdir(parents=True)
    write_csv("sets/snli/train.csv", rows("Café"))
    data = Data(demos="snli:train", test=write_csv("test.csv", rows(POLISH), DOS), encoding=DOS)
    corpus = load_corpus(TaskSpec(kind="nli"), data, DataSources(Path("sets"), Path("cache")))
    assert corpus.pool[0].inputs["premise"] == "Café"
    assert corpus.test[0].inputs["premise"] == POLISH


def test_init_writes_the_encoding_and_data_then_uses_it():
    write_csv("data.csv", pairs(45, "Proszę"), DOS)
    assert cli("init", "data.csv", "--target", "openai:any", "--encoding", DOS).returncode == 0
    assert yaml.safe_load(Path("data.yaml").read_text("utf-8"))["data"]["encoding"] == DOS
    assert selfinstruct.data("data.csv", task="data.yaml").records == pairs(45, "Proszę")


def test_examples_are_printed_as_utf_8_in_any_locale():
    done = cli("data", write_csv("data.csv", rows("Café")), "--jsonl", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert [json.loads(done.stdout)] == rows("Café")


def test_score_takes_an_encoding():
    write_csv("said.csv", [{"response": "The answer is Łódź.", "label": "Łódź"}], DOS)
    assert cli("score", "said.csv", "--task", "text", "--encoding", DOS, "--out", "out.jsonl").returncode == 0
    assert json.loads(Path("out.jsonl").read_text("utf-8"))["label"] == "Łódź"


def test_rows_to_be_labelled_take_an_encoding():
    (row,) = NewRows(DataSources(None, Path("cache")), write_csv("new.csv", rows(POLISH), DOS), task("nli"), DOS)
    assert row.item.inputs["premise"] == POLISH


@pytest.mark.parametrize("name", ["polish", "base64", "undefined"])
def test_an_unknown_encoding_is_refused(name):
    source = write_csv("data.csv", rows(POLISH))
    for command in (selfinstruct.data, selfinstruct.init, selfinstruct.score):
        with pytest.raises(InputError, match=f"'{name}' is no known encoding"):
            command(source, encoding=name)
    with pytest.raises(InputError, match=f"'{name}' is no known encoding"):
        read_table(Path(source), encoding=name)
    with pytest.raises(InputError, match=rf"data\.encoding: '{name}' is no known encoding"):
        load(saved({"data": {"source": source, "encoding": name}, "conditions": {"a": {}}}))
