"""`init --prompt`: whichever condition wins, it has the user's wording and replies as the user's code expects."""

import json
import re
from pathlib import Path

import pytest
import yaml

import selfinstruct
from tests.server import is_helper
from tests.support import write_csv

FEW = ["billing", "bug", 'café > "to go"']
MANY = [f"queue {letter}" for letter in "abcdefghijkl"]
WORDING = "You route tickets for Acme."


@pytest.fixture(autouse=True)
def only_an_api_key(server, monkeypatch, without_plots):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.answer = lambda body: "The words show it." if is_helper(body) else "bug"


def requests(server, prompt, labels=FEW, name="mine.json"):
    """What the target is sent, by the experiment that `init` writes."""
    Path(name).write_text(prompt if isinstance(prompt, str) else json.dumps(prompt))
    rows = [{"text": f"Note {n} here", "label": labels[n % len(labels)]} for n in range(96)]
    path = selfinstruct.init(write_csv("data.csv", rows), target="openai:any", prompt=name, out="studies/first.yaml")
    assert selfinstruct.run(path, limit=1, set={"seeds": [0]}).complete
    return [body for body in server.requests if not is_helper(body)]


def chat(asked, user="Ticket: {text}"):
    asked = asked.replace("{", "{{").replace("}", "}}")
    return [{"role": "system", "content": f"{WORDING} {asked}"}, {"role": "user", "content": user}]


def replies(bodies):
    return [reply for body in bodies for reply in re.findall("Response: (.*)", body["messages"][-1]["content"])]


ASKED = {
    'Reply in JSON, as {"queue": "..."}.': lambda label: {"queue": label},
    'Reply as {"route": <the queue>}.': lambda label: {"route": label},
    'Answer in JSON with the key "team".': lambda label: {"team": label},
    'Return JSON with the fields "team" (one of "billing", "bug") and "confidence".': (
        lambda label: {"team": label, "confidence": 1}
    ),
    "Return JSON with these keys:\n- intent: the queue\n- confidence: how sure": (
        lambda label: {"intent": label, "confidence": 1}
    ),
    'Reply as {"urgent": false, "goes_to": "billing|bug", "confidence": 0.9}.': (
        lambda label: {"urgent": False, "goes_to": label, "confidence": 0.9}
    ),
    'Reply as {"result": {"intent": "..."}, "note": "{% x {{"}': (
        lambda label: {"result": {"intent": label}, "note": "{% x {{"}
    ),
    'Our plan is {"tier": "gold"}. Use the following JSON format in your response:\n{"category": "..."}': (
        lambda label: {"category": label}
    ),
    'Reply as {"labels": ["..."]}': lambda label: {"labels": [label]},
}


@pytest.mark.parametrize("asked", ASKED)
def test_demonstrations_reply_in_the_json_that_the_prompt_asks_for(asked, server):
    production, *challengers = sorted(requests(server, chat(asked)), key=lambda body: len(str(body)))
    assert challengers
    for body in challengers:
        assert body["messages"][0] == {"role": "system", "content": f"{WORDING} {asked}"}
        assert body["messages"][1]["content"].endswith("\n\n" + production["messages"][1]["content"])
        shown = list(map(json.loads, replies([body])))
        assert sorted(shown, key=str) == sorted(map(ASKED[asked], FEW), key=str)


@pytest.mark.parametrize("slot", ["", "{demos}\n\n"])
def test_retrieved_demonstrations_do_too(slot, server):
    bodies = requests(server, chat('Reply in JSON, as {"queue": "..."}.', slot + "Ticket: {text}"), MANY)
    assert [WORDING in str(body) for body in bodies] == [True, True]
    assert [json.loads(reply)["queue"] in MANY for reply in replies(bodies)] == [True] * 8
    assert Path("studies/first-demos.json").exists() != bool(slot)


def test_a_rationale_goes_in_the_prompt_s_own_field(server):
    bodies = requests(server, chat('Reply as {"why": "one sentence", "queue": "..."}.'))
    shown = list(map(json.loads, replies(bodies)))
    assert {tuple(reply) for reply in shown} == {("why", "queue")}
    assert {reply["why"] for reply in shown} == {"...", "The words show it."}


@pytest.mark.parametrize(
    ("asked", "labels", "expected"),
    [('{"stars": 3}', ["1", "2"], {"1", "2"}), ('{"toxic": true}', ["yes", "no"], {"true", "false"})],
)
def test_a_label_has_the_type_that_the_prompt_shows(asked, labels, expected, server):
    shown = replies(requests(server, chat(f"Reply as {asked}."), labels))
    assert {reply.partition(": ")[2].rstrip("}") for reply in shown} == expected


def test_a_request_s_response_format_is_sent_by_every_condition(server):
    schema = {"type": "object", "properties": {"team": {"enum": FEW}, "sure": {"type": "boolean"}}}
    wanted = {"type": "json_schema", "json_schema": {"name": "ticket", "strict": True, "schema": schema}}
    bodies = requests(server, {"messages": chat(""), "response_format": wanted})
    assert [body["response_format"] for body in bodies] == [wanted] * 2
    assert {tuple(json.loads(reply)) for reply in replies(bodies)} == {("team", "sure")}


@pytest.mark.parametrize(
    ("asked", "reply"),
    [
        ("Give only the queue, and do not explain.", "bug"),
        ("The ticket may hold JSON.", "bug"),
        ("Give the queue for this JSON ticket.", "bug"),
        ('Our plan is {{"tier": "gold"}}.', "bug"),
        ("Put it in <answer></answer>.", "<answer>bug</answer>"),
        ("Use this form:\nQueue: <name>", "Queue: bug"),
    ],
)
def test_a_prompt_in_plain_text_keeps_its_form_too(asked, reply, server):
    bodies = requests(server, f"{WORDING} {asked}\n\nTicket:\n{{text}}\nQueue?", name="mine.txt")
    assert [body["messages"][0]["content"].startswith(f"{WORDING} {asked.format()}\n\n") for body in bodies] == [
        True
    ] * 2
    assert all(re.search(r"\n\nTicket:\nNote \d+ here\nQueue\?$", body["messages"][0]["content"]) for body in bodies)
    assert reply in replies(bodies)


def test_a_prompt_that_asks_for_reasoning_is_compared_with_rationales(server):
    assert any("words show it" in reply for reply in replies(requests(server, chat("Explain, then name the queue."))))


def test_no_file_of_the_user_s_is_replaced(server):
    Path("studies").mkdir()
    Path("studies/first-demos.json").write_text("mine")
    requests(server, chat("Name the queue."))
    assert Path("studies/first-demos.json").read_text() == "mine"
    assert json.loads(Path("mine.json").read_text()) == chat("Name the queue.")
    slotted = yaml.safe_load(Path("studies/first.yaml").read_text())["conditions"]["no-rationale"]["prompt"]
    assert "{demos}" in Path("studies", slotted).read_text()


@pytest.mark.parametrize("columns", [["subject", "mail body"], ["mail body"]])
def test_the_prompt_s_placeholders_name_the_inputs(columns):
    rows = [
        {"subject": f"Topic {7 * n % 60}", "mail body": f"Case {n} is about thing {13 * n % 97}.", "queue": FEW[n % 3]}
        for n in range(500)
    ]
    Path("mine.txt").write_text("Route it.\n\n" + "\n".join(f"{{{column}}}" for column in columns).replace(" ", "_"))
    path = selfinstruct.init(write_csv("data.csv", rows), target="openai:any", prompt="mine.txt")
    assert yaml.safe_load(path.read_text())["task"]["inputs"] == columns
