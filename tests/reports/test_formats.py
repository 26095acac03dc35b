import csv
import io
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import selfinstruct
from selfinstruct import InputError
from selfinstruct.reports.formats import terminal
from selfinstruct.reports.latex import latex
from selfinstruct.reports.tables import Document, TextTable, under_headings
from selfinstruct.runs.about import condition_words
from tests.reports.scripted import ITEMS
from tests.support import command_line, need, saved, write_csv


def words(text):
    return " ".join(text.split())


def test_the_terminal_fits_and_shows_markup_as_text(run):
    text = run.render()
    assert max(map(len, text.splitlines())) <= 80
    assert "[red]x|y[/red]" in text
    assert "46.48" in text


def test_headings_take_two_lines_only_where_they_must():
    def heading(columns):
        table = TextTable("title", ["name", *["shared tokens"] * columns], [["a", *["1"] * columns]])
        return terminal(Document("", [table])).splitlines()[1].split()

    assert heading(2) == ["name", "shared", "tokens", "shared", "tokens"]
    assert heading(6) == ["shared"] * 6


def test_a_long_name_breaks_at_its_punctuation_in_the_terminal():
    name = "grid[rationale=dataset,reminder=reiterate,detail=detailed,shots=16]"
    table = TextTable("title", ["name", *["interval"] * 3], [[name, *["-10.0, +20.0"] * 3]])
    lines = terminal(Document("", [table])).splitlines()[3:]
    assert [line.split()[0] for line in lines] == [
        "grid[rationale=dataset,reminder=",
        "reiterate,detail=detailed,shots=16]",
    ]


def test_run_ends_with_one_table_its_verdicts_its_warnings_and_the_page(small):
    small["conditions"] |= {"zero-shot": {"shots": 0}}
    text = command_line("run", saved(small))
    assert len(text.splitlines()) <= 24
    assert len(re.findall("^─", text, re.MULTILINE)) == 1
    assert "beats “none” by 60.0 points" in words(text)
    assert "Warning: over 90% of the answers are 'neutral'" in text
    assert text.endswith("results/trial/report.html\n")
    assert command_line("run", saved(small), "--all-tables").startswith(selfinstruct.report("trial").render())


def test_numbers_explain_themselves(run):
    text = words(run.render())
    assert "small is acme/learner (scripted, quantised to int8)" in text
    assert "Diff. is in points, against none." in text
    assert "corrected for 12 comparisons" in text
    assert "Shots count for each class." in text
    assert "large: accuracy in %" in text


def test_a_gain_comes_with_its_price(run, small):
    price = (
        r"Use “why \(1 shot\)”: it beats “none” by 60.0 points[^.]*\. It costs 250.00 per 1,000 items, against 100.00"
    )
    assert re.search(price, words(run.render()))
    assert r"| why (2 shots) | 93.3 | 400 | 10 | 400.00 |" in run.render("md", table="cost")


def test_the_helper_is_paid_once(experiment):
    experiment["design"] = "crossed"
    experiment["conditions"]["helper"] = {"rationale": "helper"}
    assert "wrote 3 usable rationales with 3 requests" in selfinstruct.run(experiment).render("md")


def test_slices_have_a_table_and_a_frame(run):
    assert r"| fiction | why (1 shot) | 12 | 100.0 | +66.7 |" in run.render("md", table="slices")
    assert set(run.slices.value) == {"news", "fiction"}


def test_a_backends_note_reaches_each_report_with_its_conditions(small):
    selfinstruct.run(small | {"target": "scripted:flaky"})
    run = selfinstruct.report("trial")
    caption = re.search(r"\\caption.*", run.render("latex"))[0]
    other = selfinstruct.run(small, out="other")
    together = (selfinstruct.compare(other, run).render(), selfinstruct.report(other, run).render())
    for text in (run.render(), run.render("md", table="cost"), run._repr_html_(), caption, *together):
        assert "effort. This affects 29 responses, in why." in words(text)
    rows = csv.DictReader(io.StringIO(run.render("csv")))
    assert [row["notes"] for row in rows] == ["", "Requests go without reasoning_effort"]


def test_each_condition_is_put_in_words(small):
    Path("own.txt").write_text("{premise} {hypothesis}")
    small["conditions"] = {
        "zero": {"shots": 0, "system": "Be brief.", "generation": {"max_tokens": 8}},
        "near": {"examples": 4, "choose": "similar"},
        "cut": {"shots": 2, "rationale": "dataset", "corrupt": "truncated", "samples": 2},
        "own": {"prompt": "own.txt"},
    }
    manifest = selfinstruct.run(small, limit=3)._record.manifest
    assert [condition_words(manifest, name) for name in small["conditions"]] == [
        "The instruction alone, with no demonstrations; its own system message; max_tokens 8",
        "4 demonstrations, with answers only; chosen for their likeness to each item",
        "2 demonstrations for each class, with the data set's rationales; each rationale cut to its first half; "
        "a vote of 2 samples",
        "A prompt from a file, sent as written",
    ]


def test_markdown_keeps_its_columns(run):
    text = run.render("md")
    assert r"| \[red\]x\|y\[/red\] |" in text
    assert "<img" not in text
    assert "| why | 2 |" in text


def test_csv_has_factor_columns_and_no_formula(run):
    rows = list(csv.DictReader(io.StringIO(run.render("csv"))))
    assert [row["shots"] for row in rows[:3]] == ["", "1", "2"]
    assert (rows[5]["condition"], float(rows[5]["delta_low"]) < 0) == ("'=1+1", True)


@pytest.mark.parametrize("size", ["10pt", "12pt"])
def test_latex_fits_a_plain_article(run, size):
    need(shutil.which("pdflatex"), "pdflatex")
    long = "why[rationale=dataset,detail=one-sentence,shots=16]" + "W" * 60
    huge = TextTable(long, ["name", *["a long heading"] * 14], [[long, *["-10.0, +20.0"] * 14]] * 12, legend=long)
    names = ["WWWWWWWWW", "mmmmmmmmmmmm", "ENTAILMENT", "[a]*", "0123456789abcdef" * 4]
    named = TextTable("names", ["a", "b", "c", *names], [[name] * 8 for name in names] * 6, text_columns=3)
    body = run.render("latex") + latex(Document("huge", [huge, named]))
    source = (
        rf"\documentclass[{size}]{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
    )
    Path("paper.tex").write_text(source)
    done = subprocess.run(["pdflatex", "-halt-on-error", "-draftmode", "paper.tex"], input=b"", capture_output=True)
    assert done.returncode == 0, done.stdout.decode()
    assert re.findall(r"Overfull.*|Float too large.*", done.stdout.decode()) == []
    labels = re.findall(r"\\label\{(.*?)\}", source)
    assert len(labels) == len(set(labels))
    assert r"a\_b \& 5\% \$x\$" in source


def test_latex_keeps_a_wide_table_whole_and_wraps_its_headings():
    table = TextTable("t", ["name", *["prompt tokens"] * 9], [["run-2", *["-1.0"] * 9]])
    text = latex(Document("wide", [table]))
    assert text.count(r"\begin{table}") == 1
    assert text.count(r"}prompt\\tokens\end") == 9
    assert "run-2" + " & $-$1.0" * 9 in text


def test_a_chosen_table_pivots_the_grid_under_a_caption_that_stands_alone(run):
    text = command_line("report", run.path, "--format", "latex", "--table", "grid")
    assert re.findall(r"\\label\{(.*?)\}", text) == ["tab:i-trial-co-grid", "tab:i-trial-co-grid-2"]
    assert r"condition & shots 1 & shots 2 \\" in text
    assert "why & 93.3 (+60.0{*}) & 93.3 (+60.0{*})" in text
    caption = re.search(r"\\caption.*", text)[0]
    assert "30 test items from t.csv. Model: small is acme/learner" in caption
    assert len(caption.split()) < 30
    assert "against none" in text
    with pytest.raises(InputError, match="Did you mean 'grid'"):
        run.render("latex", table="gird")


def test_a_notebook_gets_a_table_and_frames(run):
    html = run._repr_html_()
    assert html.count("<table>") == 1
    assert "&lt;img src=x" in html
    assert "<img" not in html
    responses = run.responses.merge(run.items, on="id")
    why = responses[(responses.target == "small") & (responses.shots == 2)]
    assert (len(why), why.correct.sum()) == (60, 56)
    assert sorted(why[~why.correct].hypothesis.unique()) == ["Claim 1 is made.", "Claim 2 is made."]


def test_an_output_never_replaces_a_users_file(small):
    run = selfinstruct.run(small)
    Path("mine").write_text("mine")
    for format in ("md", "html"):
        for path in ("mine", run.path / "responses.jsonl"):
            with pytest.raises(InputError, match="selfinstruct did not write it or it has been edited"):
                command_line("report", run.path, "--format", format, "--out", path)
        for _ in range(2):
            command_line("report", run.path, "--format", format, "--out", f"out.{format}")
    assert Path("mine").read_text() == "mine"
    assert run.save_html() == run.path / "report.html"


def test_plan_spells_out_escape_codes(small):
    write_csv("test.csv", [row | {"premise": "Set \x1b]0;title\x07 it \x9b2J."} for row in ITEMS])
    text = command_line("plan", saved(small), "--prompts")
    assert r"Set \x1b]0;title\x07 it \x9b2J." in text
    assert not re.search("[\x1b\x07\x9b]", text)


def test_a_long_heading_between_rows_takes_one_line_and_leaves_the_columns_aligned():
    heading = "On a model with a rather long name, against the baseline, on fewer items"
    rows = under_headings([["a", "1.0"], ["bb", "22.0"]], ["", heading])
    lines = terminal(Document("", [TextTable("Title", ["condition", "accuracy"], rows)])).splitlines()
    assert lines[3:] == ["a               1.0", heading, "  bb           22.0"]
