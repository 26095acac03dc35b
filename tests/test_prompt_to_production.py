"""docs/from-prompt-to-production.md, followed from top to bottom."""

import csv
import json
import re
import shlex
from pathlib import Path

import openpyxl
import pandas

from tests.support import ROOT, command_line, write_csv

PAGE = (ROOT / "docs" / "from-prompt-to-production.md").read_text()
with (ROOT / "experiments" / "samples" / "tickets.csv").open(encoding="utf-8-sig") as file:
    SAMPLES = list(csv.DictReader(file))
# Each sample stands for four tickets, since the gate needs more test items than the file has.
TICKETS = [
    ticket | {"id": f"{ticket['id']}-{copy}", "body": f"{ticket['body']} Order {copy}{number:03}."}
    for copy in range(1, 5)
    for number, ticket in enumerate(SAMPLES)
]


def write_workbook(name, queues):
    """The sample tickets as a person keeps them."""
    book = openpyxl.Workbook()
    for cells in (["Support export, March"], [], ["Ticket ID", "subject", "body", "queue", "agent"]):
        book.active.append(cells)
    for number, (ticket, queue) in enumerate(zip(TICKETS, queues, strict=True)):
        typed = f" {queue.upper()}" if number % 9 == 8 else queue
        book.active.append([ticket["id"], ticket["subject"], ticket["body"], typed, "Ann" if number % 2 else None])
        if number == 20:
            book.active.append([])
    book.active.append(["T999", "Hello", "Not sorted yet.", "TBD"])
    book.save(name)


def write_files():
    """The spreadsheet has some billing tickets under account."""
    queues = [ticket["queue"] for ticket in TICKETS]
    write_workbook("corrected.xlsx", queues)
    write_workbook("tickets.xlsx", [q.replace("billing", "account") if n < 20 else q for n, q in enumerate(queues)])
    new = [{"No": f"00{n}", "Subject": f"Re: {t['subject']}", "Body": t["body"]} for n, t in enumerate(TICKETS[:6])]
    write_csv("new.csv", new, "utf-8-sig")


def follow(run_command):
    for before, language, block in re.findall(r"(.*?)```(\w+)\n(.*?)```", PAGE, re.S):
        if language == "sh":
            for line in block.splitlines():
                run_command(*shlex.split(line)[1:])
        elif language == "json":
            Path(re.findall(r"`(\w+\.json)`", before)[-1]).write_text(block)
        elif language == "yaml":
            kept = Path("tickets.yaml").read_text().partition("\nbaseline:")[0]
            Path("tickets.yaml").write_text(f"{kept}\n{block}")
        else:
            exec(block, {})


def answer(body):
    """A model that knows the tickets, but says how-to only when it is shown examples."""
    *demos, item = body["messages"][-1]["content"].split("\n\n")
    queue = next(ticket["queue"] for ticket in TICKETS if ticket["body"] in item)
    return json.dumps({"queue": queue if demos else queue.replace("how-to", "bug"), "reason": "It is not billing."})


def test_the_page_leads_from_a_spreadsheet_to_labelled_rows_and_a_gate(server, monkeypatch, without_plots):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.answer = answer
    write_files()
    requests = {}

    def run_command(*arguments):
        before = len(server.requests)
        command_line(*arguments)  # the production prompt is under the floor, but it is replaced
        requests[arguments[0]] = server.requests[before:]

    follow(run_command)
    assert {body["response_format"]["json_schema"]["strict"] for body in server.requests} == {True}
    assert [len(requests[command]) for command in ("plan", "report", "predict")] == [0, 0, 6]
    shown = [body["messages"][-1]["content"].count('Response: {"queue": "') for body in requests["predict"]]
    assert shown == [8] * 6

    def accuracy(run):
        rows = json.loads(command_line("report", run, "--format", "json"))
        return {row["condition"]: row["accuracy"] for row in rows}

    assert accuracy("accepted")["production"] < accuracy("accepted")["retrieved"] < 1
    assert accuracy("results/tickets")["retrieved"] == 1  # its labels were corrected

    labelled = pandas.read_excel("labelled.xlsx", dtype=str)
    assert list(labelled) == ["No", "Subject", "Body", "predicted", "response"]
    assert list(labelled.No) == [f"00{number}" for number in range(6)]
    assert list(labelled.predicted) == [ticket["queue"] for ticket in TICKETS[:6]]

    # The production prompt, which is the baseline, is edited for the worse.
    server.answer = lambda body: '{"queue": "billing"}' if "Guess" in body["messages"][0]["content"] else answer(body)
    Path("production.json").write_text(Path("production.json").read_text().replace("You route", "Guess. You route"))
    run, compare = (shlex.split(line)[1:] for line in re.findall(r"```sh\n(.*?)```", PAGE, re.S)[-1].splitlines())
    command_line(*run)
    assert "“production” is worse than the first run" in command_line(*compare, exit_code=3)
    assert set(pandas.read_csv("changed.csv").condition) == {"production"}
    command_line("report", "results/ci", "--fail-if", "worse")  # a run by itself cannot see that its baseline fell

    # The prompts are as they were accepted, and the model behind the name has changed.
    Path("production.json").write_text(Path("production.json").read_text().replace("Guess. ", ""))
    server.answer = lambda body: answer(body).replace("account", "bug")
    command_line(*run, exit_code=3)
    command_line(*compare, exit_code=3)
