"""Every refusal of `init` and of the table readers gives advice that works when it is followed."""

import gzip
import json
import re
import shlex
import zipfile
from pathlib import Path

import datasets
import pytest
import yaml

import selfinstruct
from selfinstruct import InputError
from tests.api.test_init_layouts import MOODS, REFUSED, animal, gate, table, three, turns
from tests.corpus.test_limits import repacked, workbook
from tests.server import LABELS
from tests.support import command_line, shared

ROWS = [("text", "label"), *((gate(n), MOODS[n % 3]) for n in range(24))]
CLEAN = "".join(f"{text},{label}\n" for text, label in ROWS)


def refusal(source, **flags):
    with pytest.raises(InputError) as refused:
        selfinstruct.init(source, target="openai:any", out="out.yaml", **flags)
    assert not Path("out.yaml").exists()
    return str(refused.value)


def followed(source, flags=""):
    """The task and the examples, once `init` has been given these flags as a shell would pass them."""
    Path("out.yaml").unlink(missing_ok=True)
    command_line("init", source, "--target", "openai:any", "--out", "out.yaml", *shlex.split(flags))
    assert selfinstruct.plan("out.yaml", limit=1).prompts
    return yaml.safe_load(Path("out.yaml").read_text())["task"], selfinstruct.data(source, task="out.yaml").records


def offered(message):
    """Each set of flags that the message spells out in full."""
    return re.findall(r"pass (--.*?)\.(?: If|$)", message)


@pytest.mark.parametrize(
    "kind", [kind for kind, (_, says) in REFUSED.items() if "may be part" in says or "may mean" in says]
)
def test_flags_that_are_spelled_out_work_as_they_stand(kind):
    source = table(REFUSED[kind][0])
    choices = offered(refusal(source))
    assert choices
    for flags in choices:
        task, examples = followed(source, flags)
        named = re.findall(r"--input\0([^\0]+)", "\0".join(shlex.split(flags)))
        assert len(examples) == 24
        assert not named or task["inputs"] == named


@pytest.mark.parametrize(("joined", "labels"), [(" | ".join, "ABC"), (list, "012")])
def test_a_column_that_may_hold_the_options_is_offered_as_such(joined, labels):
    source = table(lambda n: {"question": gate(n), "offer": joined(three(n)), "label": labels[n % 3]})
    _, examples = followed(source, offered(refusal(source))[0])
    assert examples[1]["options"] == three(1)


def test_what_a_stance_is_about_becomes_an_input():
    source = shared("cases/classes-and-logs/files/stance_topic.csv")
    task, _ = followed(source, offered(refusal(source))[0])
    assert task["inputs"] == ["domain", "text"]


def sums(odd):
    return lambda n: {"question": f"How many are {n} and {n}?", "answer": odd if n == 23 else 2 * n}


def pair(n):
    return {"premise": gate(n), "hypothesis": f"Cart {n} did."}


def rare_minus_one(n):
    return {"text": gate(n), "label": -1 if n == 23 else n % 2}


def tags(n):
    return {"text": gate(n), "label": ["fear", "joy;anger"][n % 2]}


def long_answer(n):
    return {"question": gate(n), "answer": f"Reason {n} goes on and on " * 9, "short": animal(n % 2)}


# The rows, the flags that the refusal names, and then the second example's label and the number of examples.
FLAGS = {
    "no labels": (lambda n: {"text": gate(n), "other": f"cart {n}"}, "--label other", "cart 1", 24),
    "two columns of labels": (lambda n: {"text": gate(n), "team": MOODS[n % 3], "hot": n % 2}, "--label hot", "1", 24),
    "a target or a sentiment": (REFUSED["a target beside a sentiment"][0], "--label sentiment", "anger", 24),
    "two raters of pairs": (lambda n: pair(n) | {"ann": LABELS[n % 3], "bo": LABELS[0]}, "--label ann", LABELS[1], 24),
    "pairs with labels under any name": (lambda n: pair(n) | {"y": n % 3}, "--label y", LABELS[1], 24),
    "long answers beside short": (long_answer, "--label short", "heron", 24),
    "long answers": (long_answer, "--set task.kind=text", long_answer(1)["answer"].strip(), 24),
    "no text": (REFUSED["only an id"][0], "--input ref", "anger", 24),
    "two lists of options": (
        lambda n: {"question": gate(n), "old": three(n), "new": three(n + 1), "answer": "ABC"[n % 3]},
        "--option new",
        "B",
        24,
    ),
    **{
        f"options from {first}": (
            lambda n: {"question": gate(n), "options": three(n), "label": n % 2 + 1},
            f"--set task.first_option={first}",
            "CB"[first],
            24,
        )
        for first in (0, 1)
    },
    "a rare -1 that is a class": (rare_minus_one, "--set 'task.labels=[-1, 0, 1]'", "1", 24),
    "a rare -1 that is none": (rare_minus_one, "--set data.drop_labels=[-1]", "1", 23),
    "-1 beside three codes": (
        lambda n: {"text": gate(n), "label": (n + 1) % 4 - 1},
        "--set data.drop_labels=-1",
        "1",
        18,
    ),
    "tags that are one class": (tags, """--set 'task.labels=["fear", "joy;anger"]'""", "joy;anger", 24),
    "tags beside a class": (lambda n: tags(n) | {"y": n % 2}, "--label y", "1", 24),
    "one value": (lambda n: {"text": gate(n), "label": "joy"}, "--set 'task.labels=[joy, fear]'", "joy", 24),
    "one value beside a class": (lambda n: {"text": gate(n), "label": "joy", "y": n % 2}, "--label y", "1", 24),
    "a word among numbers": (sums("no idea"), """--set 'data.drop_labels=["no idea"]'""", "2", 23),
    "words among numbers": (sums("no idea"), "--set task.kind=text", "2", 24),
    "a slip in NLI": (
        lambda n: pair(n) | {"label": "nuetral" if n == 1 else LABELS[n % 3]},
        "--set 'task.labels={entailment: [], neutral: [nuetral], contradiction: []}'",
        "neutral",
        24,
    ),
    "a slip in NLI, left out": (
        lambda n: pair(n) | {"label": "nuetral" if n == 23 else LABELS[n % 3]},
        "--set data.drop_labels=nuetral",
        LABELS[1],
        23,
    ),
    "a label that is no option": (
        lambda n: {"question": gate(n), "options": three(n), "answer": "all" if n == 23 else "ABC"[n % 3]},
        "--set data.drop_labels=all",
        "B",
        23,
    ),
    "several letters": (REFUSED["several letters"][0], """--set 'data.drop_labels=["[\\"A\\", \\"B\\"]"]'""", "B", 16),
    "a reply with several fields": (
        lambda n: {"messages": turns(user=gate(n), assistant=json.dumps({"mood": MOODS[n % 3], "hot": n % 2}))},
        "--label messages.assistant.mood",
        "anger",
        24,
    ),
}
ASKED_AGAIN = ["a target or a sentiment", "long answers beside short", "two lists of options"]


@pytest.mark.parametrize("kind", FLAGS)
def test_the_flag_that_a_refusal_names_settles_it(kind):
    row, flags, label, count = FLAGS[kind]
    source = table(row)
    flag, value = shlex.split(flags)
    assert (f"--set {value.partition('=')[0]}=" if flag == "--set" else flag) in refusal(source).replace("'", "")
    if kind in ASKED_AGAIN:  # the column that lost may be part of the question
        named = {"label": value} if flag == "--label" else {"options": [value]}
        flags += " " + offered(refusal(source, **named))[-1]
    task, examples = followed(source, flags)
    assert (examples[1]["label"], len(examples)) == (label, count)
    assert not any("mood" in examples[1][name] for name in task.get("inputs", ()))


def test_a_record_as_the_label_offers_its_fields():
    source = table(lambda n: {"text": gate(n), "gold": json.dumps({"mood": MOODS[n % 3]})})
    field = re.search(r"one of (\S+) with --label", refusal(source, label="gold"))[1]
    assert followed(source, f"--label {field}")[1][1]["label"] == "anger"


def test_a_mistyped_flag_lists_what_would_work():
    source = table(lambda n: {"text": gate(n), "mood": MOODS[n % 3]})
    assert "text, mood" in refusal(source, label="moods")
    assert "task.labels" in refusal(source, set=["task.lables=[a, b]"])
    assert "--input" in refusal(source, label="mood", inputs=["text", "mood"])
    assert "cp1250" in refusal(source, encoding="czech")
    assert followed(source, "--label mood --input text --encoding cp1250")[0]["label"] == "mood"


def test_the_wrong_encoding_names_the_flag():
    Path("data.csv").write_text(CLEAN.replace("gate", "brána"), "cp1250")
    assert "--encoding" in refusal("data.csv", encoding="utf-8")
    assert "brána" in followed("data.csv", "--encoding cp1250")[1][0]["text"]


def zipped(name, content):
    with zipfile.ZipFile("data.zip", "w") as file:
        file.writestr(name, content)
    return Path("data.zip").read_bytes()


def changed(change):
    return lambda: Path(repacked("changed.xlsx", change)).read_bytes()


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_xlsx():
    return Path(workbook("saved.xlsx", rows=ROWS)).read_bytes()


RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
QUIZ = [{"question": gate(n), "A": "up", "B": "down", "C": "out", "answer": "AC"[n % 2]} for n in range(24)]
PROMPTFOO = CLEAN.replace("label", "__expected")
# A file, words of the advice, and the file once it has been changed as advised.
EDITS = {
    "empty": ("", "a row of column names", CLEAN),
    "no rows": ("text,label\n", "Add a row", CLEAN),
    "no header": (CLEAN.partition("\n")[2], "Add a row above", CLEAN),
    "one column": (re.sub(",.*", "", CLEAN), "Add a column", CLEAN),
    "no labels": (re.sub(r"(?<=(\d\?)),.*", r",n\1", CLEAN).replace("label", "id"), "add a column", CLEAN),
    "too few rows": ("".join(CLEAN.splitlines(keepends=True)[:4]), "Add rows", CLEAN),
    "a comma": (CLEAN + "Oh, no,joy\n", "in double quotes", CLEAN + '"Oh, no",joy\n'),
    "a column without a name": (
        CLEAN + "Oh,joy,x\n",
        "names to the header",
        CLEAN.replace("label", "label,n") + "Oh,joy,x",
    ),
    "an open quote": (CLEAN + '"Oh no,joy\n', "each quote in it twice", CLEAN + '"""Oh no",joy\n'),
    "a long field": (CLEAN + "a" * 1_100_000 + ",joy\n", "Shorten", CLEAN + "a,joy\n"),
    "a long text in JSON": (lines([*RECORDS, {"text": "a" * 1_100_000}]), "Shorten", lines(RECORDS)),
    "a name twice": (CLEAN.replace("label", "label,label"), "Rename", CLEAN.replace("label", "label,other")),
    "several labels": (CLEAN + "Oh,joy;fear\n", "Keep one", CLEAN + "Oh,joy\n"),
    "a test": (PROMPTFOO + "Oh,llm-rubric: glad\n", "after equals:", PROMPTFOO + "Oh,equals: joy\n"),
    "a gap in the options": (lines([*QUIZ, QUIZ[0] | {"B": ""}]), "no gap", lines([*QUIZ, QUIZ[0] | {"C": ""}])),
    "dots": (
        lines({"question": gate(n), "answer": f"{n + 1}.250"} for n in range(24)),
        "without dots",
        lines({"question": gate(n), "answer": f"{n + 1}250"} for n in range(24)),
    ),
    "a decimal comma": (lines(map(sums("0,5"), range(24))), "such as 1250 or 0.5", lines(map(sums("0.5"), range(24)))),
    "broken JSON": (lines(RECORDS) + '{"text": ', "Correct the JSON", lines(RECORDS)),
    "JSON that is no record": (lines([*RECORDS, "Oh"]), "an object with named fields", lines(RECORDS)),
    "texts by class": (json.dumps({"joy": ["a b", "c d"], "fear": ["e f"]}), "a record for each", json.dumps(RECORDS)),
    "labels by text": (json.dumps(dict(ROWS[1:])), "a record for each", json.dumps(RECORDS)),
    "gzip past the limit": (lambda: gzip.compress(b"a" * 10_000_000) * 6, "plain CSV", CLEAN),
    "damaged Parquet": (b"PAR1 and no more", "again", CLEAN),
    "a zip archive": (lambda: zipped("data.csv", CLEAN), "Unzip it", CLEAN),
    "HTML": ("<html><table><tr><td>text</td></tr></table></html>", "save it as xlsx", as_xlsx),
    "a password": (b"\xd0\xcf\x11\xe0" + bytes(600), "without a password", as_xlsx),
    "a damaged sheet": (changed(lambda name, xml: xml[:-200] if "sheet1" in name else xml), "save it as xlsx", as_xlsx),
    "no sheet": (
        changed(lambda name, xml: re.sub(rb"<sheet .*?/>", b"", xml) if name == "xl/workbook.xml" else xml),
        "save it as CSV",
        CLEAN,
    ),
    "Strict Open XML": (changed(lambda name, xml: xml + b"<!--purl.oclc.org/ooxml-->"), "Excel Workbook", as_xlsx),
}


def save(content):
    content = content() if callable(content) else content
    Path("data").write_bytes(content if isinstance(content, bytes) else content.encode())
    return "data"


@pytest.mark.parametrize("kind", EDITS)
def test_the_change_that_a_refusal_asks_for_settles_it(kind):
    before, advice, after = EDITS[kind]
    assert advice in refusal(save(before))
    assert len(followed(save(after))[1]) >= 24


def test_a_named_column_without_labels_works_once_it_is_filled_in():
    assert "Give each row its right answer" in refusal(save(re.sub(r"\?,.*", "?,", CLEAN)), label="label")
    assert len(followed(save(CLEAN), "--label label")[1]) == 24


def test_a_data_set_of_several_splits_shows_how_to_name_one():
    splits = datasets.DatasetDict(train=datasets.Dataset.from_list(RECORDS))
    with pytest.raises(InputError, match=r"dataset\['train'\]"):
        selfinstruct.data(splits)
    assert len(selfinstruct.data(splits["train"]).records) == 24


# A prompt, words of the advice, and the prompt and the flags once it is followed.
PROMPTS = {
    "braces": ('Sort {text} as {"mood": "joy"}', "twice", 'Sort {text} as {{"mood": "joy"}}', ""),
    "a lone brace": ("Sort {text} }", "twice", "Sort {text} }}", ""),
    "no placeholder": ("Sort this.", "Use {text}", "Sort this. {text}", ""),
    "JSON without a field": ("Reply in JSON. {text}", "task.answer_field=", None, "--set task.answer_field=mood"),
    "JSON with two fields": (
        'Reply in JSON: {{"a": "...", "b": "..."}} {text}',
        "task.answer_field=",
        None,
        "--set task.answer_field=b",
    ),
}


@pytest.mark.parametrize("kind", PROMPTS)
def test_a_refused_prompt_works_once_the_advice_is_followed(kind):
    before, advice, after, flags = PROMPTS[kind]
    source = table(lambda n: {"text": gate(n), "side": "xy"[n % 2], "label": MOODS[n % 3]})
    Path("mine.txt").write_text(before)
    assert advice in refusal(source, prompt="mine.txt")
    Path("mine.txt").write_text(after or before)
    assert len(followed(source, f"--prompt mine.txt {flags}")[1]) == 24


def test_a_placeholder_that_the_named_inputs_leave_out_is_refused():
    source = table(lambda n: {"text": gate(n), "side": "xy"[n % 2], "label": MOODS[n % 3]})
    Path("mine.txt").write_text("{text} {side}")
    assert "--input" in refusal(source, prompt="mine.txt", inputs=["text"])
    assert len(followed(source, "--prompt mine.txt --input text --input side")[1]) == 24
