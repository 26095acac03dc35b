"""The three guides, each followed from top to bottom against the scripted server."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import openpyxl
import pandas
import pytest

import selfinstruct
from selfinstruct.experiment.yaml_file import parse
from tests.server import is_helper, text_of
from tests.support import ROOT, command_line, write_csv

SAMPLE = ROOT / "experiments" / "samples" / "tickets.csv"
with SAMPLE.open(encoding="utf-8-sig") as file:
    TICKETS = list(csv.DictReader(file))


@pytest.fixture
def follow(server, monkeypatch, without_plots):
    """Does what a guide says, and returns the requests that the last use of each command sent."""
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)

    def follow(name, edit_experiment=None):
        requests = {}
        for before, language, block in re.findall(r"(.*?)```(\w+)\n(.*?)```", guide(name), re.S):
            if language == "sh":
                for arguments in commands(block):
                    sent = len(server.requests)
                    command_line(*arguments)
                    requests[arguments[0]] = server.requests[sent:]
                    if "--sheet" in arguments:
                        pandas.read_csv("mine.csv").assign(rationale="I say so.").to_csv("mine.csv", index=False)
            elif language == "python":
                exec(block, {})
            elif language == "yaml":
                edit_experiment(Path("tickets.yaml"), block)
            elif (named := re.findall(r"`(\S+)`:", before)[-1]) == "tickets.csv":
                assert SAMPLE.read_text("utf-8-sig").startswith(block)
            else:
                Path(named).write_text(block)
        return requests

    return follow


def guide(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def commands(block):
    return [shlex.split(line)[1:] for line in block.splitlines()]


def queue_of(body):
    item = text_of(body).rpartition("Subject:")[2]
    return next(ticket["queue"] for ticket in TICKETS if ticket["body"] in item)


def test_comparing_rationales_finds_the_source_that_helps(server, follow):
    def answer(body):
        if is_helper(body):
            return "The wording shows it."
        return f"The answer is {queue_of(body) if 'wording shows' in text_of(body) else 'bug'}."

    def edit_experiment(path, block):
        if block.startswith("baseline:"):  # the guide quotes what init wrote
            assert parse(block, "guide").value.items() <= parse(path.read_text(), "init").value.items()
        else:
            path.write_text(path.read_text() + block)

    server.answer = answer
    shutil.copy(SAMPLE, "tickets.csv")
    requests = follow("compare-rationales", edit_experiment)

    assert [requests[command] for command in ("init", "rationales", "plan", "report")] == [[]] * 4
    assert any("I say so" in text_of(body) for body in requests["run"])
    run = selfinstruct.report("results/tickets")
    assert (len(run.items), run.best.recommended[0]) == (30, "helper")
    assert list(run.summary.condition[run.summary.verdict == "better"]) == ["helper"]
    assert Path("results/tickets/report.html").exists()


def answer_in_json(body):
    """A model that knows the tickets, but says how-to only after the advice that it gives as a helper."""
    if not body["messages"][0]["content"].endswith("feature request."):
        return "Mind the questions."
    queue = queue_of(body)
    return json.dumps({"queue": queue if "Mind the questions" in text_of(body) else queue.replace("how-to", "bug")})


def test_shipping_a_prompt_leads_from_a_search_to_labelled_rows_and_a_gate(server, follow):
    def edit_experiment(path, block):
        path.write_text(path.read_text().partition("\nbaseline:")[0] + "\n" + block)

    # Each sample stands for four tickets, since the gate needs more test items than the file has.
    rows = [
        ticket | {"id": f"{ticket['id']}-{copy}", "body": f"{ticket['body']} Order {copy}{number:03}."}
        for copy in range(1, 5)
        for number, ticket in enumerate(TICKETS)
    ]
    write_csv("corrected.csv", rows)
    mislabelled = [row | {"queue": row["queue"].replace("billing", "account")} for row in rows[:20]]
    write_csv("tickets.csv", mislabelled + rows[20:])
    server.answer = answer_in_json
    requests = follow("ship-a-prompt", edit_experiment)

    def accuracy(run):
        return selfinstruct.report(run).summary.set_index("condition").accuracy

    assert [len(requests[command]) for command in ("plan", "report", "predict", "export")] == [0, 0, 2, 0]
    assert accuracy("accepted")["production"] < 0.9  # under the gate's floor, but it is replaced
    assert 0.9 < accuracy("accepted")["shipped"] < 1
    assert accuracy("results/tickets-search")["searched"] == 1  # its labels were corrected
    labelled = pandas.read_csv("labelled.csv")
    assert list(labelled) == ["subject", "body", "predicted", "response"]
    assert list(labelled.predicted) == ["billing", "how-to"]
    assert selfinstruct.load("router")(**TICKETS[2]).predicted == "how-to"

    # The production prompt, which is the baseline, is edited for the worse.
    production = Path("production.json").read_text()
    Path("production.json").write_text(production.replace("You route", "Guess. You route"))
    server.answer = lambda body: '{"queue": "billing"}' if "Guess." in text_of(body) else answer_in_json(body)
    run, compare = commands(re.findall(r"```sh\n(.*?)```", guide("ship-a-prompt"), re.S)[-1])
    command_line(*run)
    assert "“production” is worse than the first run" in command_line(*compare, exit_code=3)
    assert set(pandas.read_csv("changed.csv").condition) == {"production"}
    command_line("report", "results/ci", "--fail-if", "worse")  # a run by itself cannot see that its baseline fell

    # The prompts are as they were accepted, and the model behind the name has changed.
    Path("production.json").write_text(production)
    server.answer = lambda body: answer_in_json(body).replace("account", "bug")
    command_line(*run, exit_code=3)
    command_line(*compare, exit_code=3)


def test_the_rows_can_be_in_a_spreadsheet_as_a_person_keeps_it(server, monkeypatch, without_plots):
    def write_workbook(name, queues):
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

    queues = [ticket["queue"] for ticket in TICKETS]
    write_workbook("corrected.xlsx", queues)
    write_workbook("tickets.xlsx", [q.replace("billing", "account") if n < 20 else q for n, q in enumerate(queues)])
    new = [{"No": f"00{n}", "Subject": t["subject"], "Body": t["body"]} for n, t in enumerate(TICKETS[:6])]
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.answer = lambda body: "The wording shows it." if is_helper(body) else f"The answer is {queue_of(body)}."

    command_line("init", "tickets.xlsx", "--target", "openai:MODEL")
    assert selfinstruct.run("tickets.yaml").summary.accuracy.max() < 1
    command_line("report", "results/tickets", "--labels", "corrected.xlsx")
    assert selfinstruct.report("results/tickets").summary.accuracy.min() == 1
    command_line("predict", "results/tickets", write_csv("new.csv", new, "utf-8-sig"), "--out", "labelled.xlsx")
    labelled = pandas.read_excel("labelled.xlsx", dtype=str)
    assert list(labelled) == ["No", "Subject", "Body", "predicted", "response"]
    assert list(labelled.No) == [row["No"] for row in new]
    assert list(labelled.predicted) == queues[:6]


def test_comparing_outputs_calls_no_model_and_gives_what_the_guide_explains(server, follow):
    follow("compare-outputs")
    reasoned = selfinstruct.report("results/sums").summary.set_index("condition").loc["reasoned"]
    assert (reasoned.baseline, reasoned.delta, reasoned.verdict) == ("direct", 0.25, "undecided")
    assert server.requests == []
