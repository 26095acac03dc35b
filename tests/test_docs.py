"""The docs' commands, experiment files and figures are held to the product."""

import re
import shlex
from pathlib import Path

import pytest
import typer.main

from benchmarks import tables
from selfinstruct.cli.commands import app
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.data import Data
from selfinstruct.experiment.load import load
from selfinstruct.experiment.model import Generation, Model
from selfinstruct.experiment.schema import Experiment, Search
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.experiment.yaml_file import parse
from tests.support import ROOT

PAGES = [*tables.PAGES, ROOT / "CONTRIBUTING.md"]
SMALLEST = {"data": {"source": "data.csv"}, "conditions": {"a": {}}}


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)]


@pytest.mark.parametrize(
    "line", [line for block in blocks("sh") for line in block.splitlines() if line.startswith("selfinstruct ")]
)
def test_commands_parse(line):
    _, name, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
    command = typer.main.get_command(app).commands[name]
    command = command.commands[arguments.pop(0)] if name in ("gist", "judge") else command
    assert command.make_context(name, arguments).args == []


@pytest.mark.parametrize("text", blocks("yaml"), ids=lambda text: text[:20])
def test_experiments_load(text):
    text = f"conditions:\n{text}" if text.startswith(" ") else text  # a guide adds one condition
    assert load(SMALLEST | parse(text, "docs").value).grid.variants


@pytest.mark.parametrize(
    ("section", "pages"),
    [
        (Experiment, ["experiment"]),
        (Condition, ["experiment"]),
        (Generation, ["experiment"]),
        (Data, ["data"]),
        (TaskSpec, ["tasks"]),
        (Search, ["search"]),
        (Model, ["models"]),
    ],
)
def test_every_key_has_a_row_on_its_page(section, pages):
    manual = "".join(page.read_text() for page in PAGES if page.stem in pages)
    first_cells = " ".join(re.findall(r"^\|([^|]*)\|", manual, re.M))
    keys = {field.alias or name for name, field in section.model_fields.items()}
    assert keys - set(re.findall(r"`(\w+)`", first_cells)) == set()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    pages = [*PAGES, ROOT / "CHANGELOG.md"]
    links = [
        (page, *link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links
    for page, name, anchor in links:
        target = Path(page.parent, name) if name else page
        assert target.exists(), page
        assert not anchor or anchor in anchors(target), page


def differences(text):
    number = r"([-+]\d+\.\d)"
    found = re.findall(rf"{number} (?:\(|\| ){number}, {number}", text.replace("−", "-"))
    return {tuple(map(float, figures)) for figures in found}


@pytest.mark.parametrize("page", ["README.md", "docs/replication.md"])
def test_no_difference_of_a_reference_run_is_typed(page):
    text = (ROOT / page).read_text()
    assert differences(text) or "95% CI" in text
    assert differences(tables.REGION.sub("", text)) == set()


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_tables_are_those_that_the_results_give(page, without_plots):
    assert page.read_text() == tables.filled(page.read_text()), "run: make docs"


def test_every_generated_table_stands_on_one_page():
    marked = [name for page in tables.PAGES for name in tables.REGION.findall(page.read_text())]
    assert sorted(marked) == sorted(tables.TABLES)


def test_make_commands_exist():
    named = {target for page in PAGES for target in re.findall(r"(?:`|^)make ([\w-]+)", page.read_text(), re.M)}
    assert named
    assert named <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M))
