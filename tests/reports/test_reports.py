import csv
import io
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import selfinstruct
from selfinstruct.reports.formats import terminal
from selfinstruct.reports.tables import Document, TextTable
from tests.browser import CHROMIUM, launch
from tests.server import Server, text_of
from tests.support import need, pairs, write_csv

AWKWARD = ["a_b & 5% $x$ #{~^\\}", "[red]x|y[/red]", "=1+1", "<img src=x onerror=alert(1)>"]
SCRIPT = "</script><script>document.title = 'broken'</script><!--"
ITEMS = pairs(30, "{{ x }} <b>")


def answer(body):
    """Without rationales it says neutral. With them it is right, but for item 1, and silent on item 2."""
    number = next(n for n, row in enumerate(ITEMS) if text_of(body).endswith(row["hypothesis"]))
    if "Because ground" not in text_of(body):
        return "neutral"
    label = {1: "entailment", 2: "unknown"}.get(number, ITEMS[number]["label"])
    return f"Because 🙂 {SCRIPT}, the answer is {label}.\n\nPremise: More."


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    with Server() as server:
        server.answer = answer
        experiment = {
            "name": "<i>trial & co",
            "data": {
                "demos": write_csv(folder / "p.csv", pairs(30, "pool")),
                "test": write_csv(folder / "t.csv", ITEMS),
            },
            "target": server.model(),
            "seeds": [0, 1],
            "conditions": {"none": {}, "why": {"rationale": "dataset", "shots": [1, 2]}}
            | {name: {} for name in AWKWARD},
            "published": {"none": 46.48},
        }
        return selfinstruct.run(experiment, out=folder / "run", cache_dir=folder)


def test_the_terminal_fits_and_shows_markup_as_text(run):
    text = run.render()
    assert max(map(len, text.splitlines())) <= 80
    assert "[red]x|y[/red]" in text and "46.48" in text


def test_headings_take_two_lines_only_where_they_must():
    def heading(columns):
        table = TextTable("title", ["name", *["shared tokens"] * columns], [["a", *["1"] * columns]])
        return terminal(Document("", [table])).splitlines()[1].split()

    assert heading(2) == ["name", "shared", "tokens", "shared", "tokens"]
    assert heading(6) == ["shared"] * 6


def test_markdown_keeps_its_columns(run):
    text = run.render("md")
    assert r"| \[red\]x\|y\[/red\] |" in text and "<img" not in text
    assert "| why | 2 |" in text


def test_csv_has_factor_columns_and_no_formula(run):
    rows = list(csv.DictReader(io.StringIO(run.render("csv"))))
    assert [row["shots"] for row in rows[:3]] == ["", "1", "2"]
    assert (rows[5]["condition"], float(rows[5]["delta_low"]) < 0) == ("'=1+1", True)


def test_latex_compiles(run):
    need(shutil.which("pdflatex"), "pdflatex")
    source = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{run.render('latex')}\end{{document}}"
    Path("paper.tex").write_text(source)
    done = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()
    assert r"a\_b \& 5\% \$x\$" in source


@pytest.mark.parametrize(("format", "magic"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xm")])
def test_plots(run, format, magic):
    files = {path.name: path.read_bytes()[:4] for path in run.save_plots(format, "plots")}
    assert files == {f"forest.{format}": magic, f"shots.{format}": magic}


@pytest.fixture(scope="module")
def browser():
    need(CHROMIUM, "Chromium")
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def page(browser, run):
    page, trouble = browser.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog))
    page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request.url))
    page.goto((run.path / "report.html").as_uri())
    yield page
    page.close()
    assert trouble == []


def test_the_page_shows_text_as_text_and_marks_answers(page):
    assert page.title() == "<i>trial & co · selfinstruct" and page.locator("img").count() == 0
    row = page.locator("#items tbody tr").first
    expect(row.locator("th")).to_contain_text("The {{ x }} <b> scene 0")
    cell = row.locator("td").nth(1)
    expect(cell).to_contain_text(SCRIPT)
    expect(cell.locator("mark")).to_have_text("entailment")
    expect(cell.locator(".run-on")).to_have_text("Premise: More.")
    expect(page.locator("figure").first).to_contain_text(AWKWARD[0])
    expect(page.locator("#demos tbody tr")).to_have_count(6)
    assert page.locator(".matrix").first.locator("td").all_inner_texts() == ["0", "20", "0", "0"] * 3


@pytest.mark.parametrize(
    ("show", "count"), [("all", 30), ("disagreement", 21), ("fixed", 19), ("broken", 1), ("unanswered", 1)]
)
def test_filters(page, show, count):
    page.select_option("#show", show)
    expect(page.locator("#count")).to_contain_text(f"of {count} items")


def test_label_text_and_paging(page):
    page.click("#next")
    expect(page.locator("#items tbody tr")).to_have_count(5)
    page.select_option("#label", "neutral")
    page.fill("#text", "CLAIM 1")
    expect(page.locator("#items tbody tr")).to_have_count(5)
    expect(page.locator("#count")).to_have_text("1–5 of 5 items")


def test_the_exact_prompt_is_reached_by_keyboard(page, run):
    page.focus("#next")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert page.locator("#prompt pre").all_text_contents() == [message["content"] for message in run.prompt(0).messages]
    page.keyboard.press("Escape")
    expect(page.locator("#prompt")).to_be_hidden()


def test_a_vote_shows_its_samples(browser, experiment, server):
    server.answer = lambda body: f"{SCRIPT} The answer is neutral."
    run = selfinstruct.run(experiment | {"conditions": {"vote": {"samples": 3}}})
    with browser.new_page() as page:
        page.goto((run.path / "report.html").resolve().as_uri())
        samples = page.locator("#items details").first
        samples.get_by_text("3 of 3 samples").click()
        expect(samples.locator("p")).to_have_text([f"neutral: {SCRIPT} The answer is neutral."] * 3)


def test_dark_and_narrow(page):
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 23, 29)")
    page.click("#theme")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
