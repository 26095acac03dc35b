"""docs/from-prompt-to-production.md, followed from top to bottom."""

import csv
import re
import shlex
from pathlib import Path

import openpyxl
import pandas

from tests.server import is_helper
from tests.support import ROOT, command_line, write_csv

PAGE = (ROOT / "docs" / "from-prompt-to-production.md").read_text()
with (ROOT / "experiments" / "samples" / "tickets.csv").open(encoding="utf-8-sig") as file:
    TICKETS = list(csv.DictReader(file))


def write_files():
    """The sample tickets as a person keeps them, and a few of them without labels."""
    book = openpyxl.Workbook()
    for cells in (["Support export, March"], [], ["subject", "body", "queue", "agent"]):
        book.active.append(cells)
    for number, ticket in enumerate(TICKETS):
        queue = f" {ticket['queue'].upper()}" if number % 9 == 8 else ticket["queue"]
        book.active.append([ticket["subject"], ticket["body"], queue, "Ann" if number % 2 else None])
        if number == 20:
            book.active.append([])
    book.active.append(["Hello", "Not sorted yet.", "TBD"])
    book.save("tickets.xlsx")
    new = [{"No": f"00{n}", "Subject": row["subject"], "Body": row["body"]} for n, row in enumerate(TICKETS[:6])]
    write_csv("new.csv", new, "utf-8-sig")


def follow(run_command):
    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.S):
        if language == "sh":
            for line in block.splitlines():
                run_command(*shlex.split(line)[1:])
        elif language == "json":
            Path("production.json").write_text(block)
        elif language == "yaml":
            kept = Path("tickets.yaml").read_text().partition("\nbaseline:")[0]
            Path("tickets.yaml").write_text(f"{kept}\n{block}")
        else:
            exec(block, {})


def answer(body):
    """A model that knows the tickets, but under the production prompt never says how-to."""
    if is_helper(body):
        return "The customer's words show what is wanted."
    last = body["messages"][-1]["content"]
    queue = next(ticket["queue"] for ticket in TICKETS if ticket["body"] in last)
    if "Reply with one of" in body["messages"][0]["content"]:
        return queue.replace("how-to", "bug")
    return f"The answer is {queue}."


def test_the_page_leads_from_a_spreadsheet_to_labelled_rows(server, monkeypatch, without_plots):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.answer = answer
    write_files()
    # The gate fails, rightly: the production prompt is under its floor.
    follow(lambda *arguments: command_line(*arguments, exit_code=3 if "--fail-under" in arguments else 0))

    queues = [ticket["queue"] for ticket in TICKETS[:6]]
    labelled = pandas.read_excel("labelled.xlsx", dtype=str)
    assert list(labelled) == ["No", "Subject", "Body", "predicted", "response"]
    assert list(labelled.No) == [f"00{number}" for number in range(6)]
    assert list(labelled.predicted) == queues and "how-to" in queues
    assert list(pandas.read_csv("before.csv").predicted) == [queue.replace("how-to", "bug") for queue in queues]
    assert "production" in command_line("report", "results/tickets-search")

    # The production prompt, which is the baseline, is edited for the worse.
    server.answer = lambda body: "billing" if "Guess" in body["messages"][0]["content"] else answer(body)
    Path("production.json").write_text(Path("production.json").read_text().replace("You route", "Guess. You route"))
    run, compare = (shlex.split(line)[1:] for line in re.findall(r"```sh\n(.*?)```", PAGE, re.S)[-1].splitlines())
    command_line(*run, exit_code=3)
    assert "“production” is worse than the first run" in command_line(*compare, exit_code=3)
    command_line("report", "results/ci", "--fail-if", "worse", "--fail-under", "50")
