"""The docs' commands and experiment files are held to the product."""

import json
import re
import shlex
from pathlib import Path

import pytest
import typer.main

from selfinstruct.cli.commands import app
from selfinstruct.core.rows import grouped
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.data import Data
from selfinstruct.experiment.load import load
from selfinstruct.experiment.model import Generation, Model
from selfinstruct.experiment.schema import Experiment, Search
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.experiment.yaml_file import parse
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
README = PAGES[0].read_text()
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
    assert load(SMALLEST | parse(text, "docs").value).grid.variants


@pytest.mark.parametrize(
    ("section", "pages"),
    [
        (Experiment, ["experiment"]),
        (Condition, ["experiment"]),
        (Generation, ["experiment"]),
        (Data, ["data", "experiment"]),
        (TaskSpec, ["your-own-data", "scoring"]),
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


def results(name):
    return json.loads((ROOT / "results" / name).read_text())


def difference(row):
    return tuple(round(100 * row[key], 1) for key in ("delta", "delta_low", "delta_high"))


@pytest.mark.parametrize("page", ["docs/replication.md"])
def test_differences_are_those_of_the_reference_runs(page):
    measured = differences("".join(path.read_text() for path in ROOT.glob("results/reference/*/table.md")))
    measured |= {(-delta, -high, -low) for delta, low, high in measured}
    quoted = differences((ROOT / page).read_text())
    assert quoted
    assert quoted <= measured


def settled_findings(path):
    """A difference rests on the items that both sides have, which are fewer where the baseline stopped early."""
    paired = {(row["target"], row["condition"]): row["n_paired"] for row in results(path.with_name("summary.json"))}
    for row in results(path):
        if row.get("verdict") not in (None, "undecided"):
            items = paired[row["target"], row["condition"]]
            yield row["measure"], f"{items:,}", difference(row), row["verdict"]


def test_the_readme_gives_settled_findings_with_their_items_and_verdicts():
    published = {found for path in ROOT.glob("results/reference/*/measures.json") for found in settled_findings(path)}
    lines = [line.strip("| ").split(" | ") for line in README.splitlines() if differences(line)]
    quoted = {
        (measure.replace(" F1", "-f1"), n, *differences(found), verdict) for *_, measure, n, found, verdict in lines
    }
    assert quoted
    assert quoted <= published


def test_the_readme_gives_the_figures_of_the_benchmarks():
    speed, compact, auc = results("speed.json"), results("compact.json"), results("judge.json")["auc"]
    phrases = [
        f"{speed['lm-eval']['speedup']['lm-eval']:.0f}× as fast as lm-evaluation-harness",
        f"{speed['speedup']['vllm']}× as fast as a tuned vLLM",
        f"{speed['rounds']['vllm'][0] / speed['seconds']['selfinstruct']:.0f}× with vLLM's defaults",
        f"{speed['openvino']['speedup']}× as fast as in OpenVINO",
        f"{compact['animals']['compression']:.0f}× keeps {compact['all']['kept']['compact']:.0%}",
        f"an AUC of {auc['quality']:.3f}, where GPT-3's own likelihood gives {auc['likelihood']:.3f}",
    ]
    assert [phrase for phrase in phrases if phrase not in README] == []


@pytest.mark.parametrize(
    ("task", "run"), [("e-SNLI", "search"), ("Banking77", "search-banking77"), ("SVAMP", "search-svamp")]
)
def test_the_figures_for_search_are_those_of_its_runs(task, run):
    manual = (ROOT / "docs" / "search.md").read_text()
    (searched,) = [row for row in results(f"reference/{run}/summary.json") if row["condition"] == "searched"]
    (gain,) = [line for line in manual.splitlines() if line.startswith(f"| [{task}]")]
    assert differences(gain.replace("*", "")) == {difference(searched)}
    measured = results("search.json")[run]
    cells = {name: f"{own['accuracy']:.0f} ({own['requests']:,})" for name, own in measured.items()}
    lead = measured["ours, half the budget"]["against_the_best"]
    interval = "{:+} ({:+}, {:+})".format(lead["difference"], *lead["interval"]).replace("-", "−")
    half, default, *peers = cells.values()
    assert " | ".join([task, half, *peers, interval, default]) in manual


def test_the_figures_for_the_best_are_those_of_the_simulation():
    manual = (ROOT / "docs" / "statistics.md").read_text()
    for row in results("best.json")["best"]:
        shares = " | ".join(f"{100 * row[key]:.3g}" for key in ("changed", "changed_wrongly", "named_wrongly"))
        assert f"| {row['contest'].capitalize()} | {shares} | {row['requests']:,.0f} |" in manual


def test_the_figures_for_power_are_those_of_the_simulation():
    manual = (ROOT / "docs" / "statistics.md").read_text()
    for row in grouped(results("verdicts.json")["power"], lambda row: (row["world"], row["gain"])).values():
        cells = [f"{100 * each['found']:.0f} ({100 * each['dunnett_found']:.0f})" for each in row]
        assert f"| {100 * row[0]['gain']:.0f} | {' | '.join(cells)} |" in manual


@pytest.mark.parametrize("part", ["colours", "animals", "all", "esnli", "shipped"])
def test_the_figures_for_compression_are_those_of_its_benchmark(part):
    measured = results("compact.json")[part]
    cells = [f"{measured['items']}"]
    for name in ("full", "instruction", "compact", "permuted", "cut", "soft", "gist"):
        cell = f"{100 * measured['accuracy'][name]:.1f}" if name in measured["accuracy"] else ""
        cells.append(f"{cell} ({measured['kept'][name]:.0%})" if name == "compact" else cell)
    assert " ".join(f"| {' | '.join(cells)} |".split()) in (ROOT / "docs" / "compression.md").read_text()


def test_make_commands_exist():
    named = {target for page in PAGES for target in re.findall(r"(?:`|^)make ([\w-]+)", page.read_text(), re.M)}
    assert named
    assert named <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M))
