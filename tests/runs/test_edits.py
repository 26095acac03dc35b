"""An edit to the data disturbs only what it touches, and each item gets its own draw where that is free."""

import random
import statistics
from pathlib import Path
from typing import ClassVar

import pytest

import selfinstruct
from selfinstruct.api.run import prompter_for
from selfinstruct.experiment.load import load
from selfinstruct.models import BACKENDS
from selfinstruct.runs.blocks import design_of
from selfinstruct.runs.study import Study
from tests.support import pairs, write_csv

EDITS = ("label", "typo", "new row", "removal")


class Counting(selfinstruct.Backend):
    sent: ClassVar[list] = []
    answer = "queue 0"

    def generate(self, requests):
        self.sent.extend(requests)
        text = "The wording of the message shows it." if self.model.model == "helper" else self.answer
        return enumerate([selfinstruct.Completion(text)] * len(requests))


class Hosted(Counting):
    remote = True
    answer = "neutral"


@pytest.fixture(autouse=True)
def backends(monkeypatch, without_plots):
    monkeypatch.setitem(BACKENDS, "counting", Counting)
    monkeypatch.setitem(BACKENDS, "hosted", Hosted)
    monkeypatch.setattr(Counting, "sent", [])


def tickets(dice, classes):
    return [{"text": f"Message {dice.random()}", "label": f"queue {dice.randrange(classes)}"} for _ in range(500)]


def edited(rows, edit, dice):
    position = dice.randrange(len(rows))
    row = rows[position]
    other_label = dice.choice(sorted({other["label"] for other in rows} - {row["label"]}))
    replacements = {
        "label": [row | {"label": other_label}],
        "typo": [row | {"text": row["text"] + "s"}],
        "new row": [row | {"text": f"Message {dice.random()}"}, row],
        "removal": [],
    }
    return [*rows[:position], *replacements[edit], *rows[position + 1 :]]


def save(rows, has_ids):
    """Ids are row numbers, so a new row gives all later ones another."""
    return write_csv("tickets.csv", [{"id": n} | row for n, row in enumerate(rows)] if has_ids else rows)


def requests_and_items(experiment):
    with Study(load(experiment), {}) as study:
        design = design_of(study)
        cells = prompter_for(design).cells(design.assignments()).values()
        return {key for cell in cells for key in cell.keys}, {item.key for item in design.items}


@pytest.mark.parametrize(
    ("classes", "has_ids", "target", "limit"),
    [(3, False, "counting", None), (3, True, "hosted", 100), (6, True, "counting", 100), (10, False, "counting", None)],
)
def test_one_edit_to_500_rows_changes_few_requests_and_hardly_any_items(classes, has_ids, target, limit):
    """`pytest -s` prints the figures that results/speed.md gives."""
    experiment = {
        "task": {"inputs": ["text"], "label": "label"},
        "data": {"source": "tickets.csv"} | ({"limit": limit} if limit else {}),
        "target": f"{target}:target",
        "conditions": {"few-shot": {}},
    }
    dice = random.Random(0)
    changed, replaced = [], []
    for _ in range(10):
        rows = tickets(dice, classes)
        save(rows, has_ids)
        requests, items = requests_and_items(experiment)
        for edit in EDITS * 3:
            save(edited(rows, edit, dice), has_ids)
            new_requests, new_items = requests_and_items(experiment)
            changed.append(len(new_requests - requests) / len(new_requests))
            replaced.append(len(items - new_items))
    print(f"{classes} classes: {statistics.mean(changed):.1%} of requests, {statistics.mean(replaced):.2f} items")
    assert 0 < statistics.mean(changed) <= 0.05
    assert statistics.mean(replaced) < 1
    assert max(replaced) <= 3


def test_what_init_writes_pays_for_little_after_an_edit():
    dice = random.Random(0)
    rows = tickets(dice, classes=4)
    path = selfinstruct.init(save(rows, has_ids=True), target="counting:target")
    settings = {"helper": "counting:helper", "set": {"design.until": "end"}}
    selfinstruct.run(path, **settings)
    first = len(Counting.sent)
    for number, edit in enumerate(EDITS * 2):
        rows = edited(rows, edit, dice)
        save(rows, has_ids=True)
        place = {"overwrite": True} if number < len(EDITS) else {"out": f"fresh-{number}"}
        assert selfinstruct.run(path, **settings, **place).complete
    assert 0 < (len(Counting.sent) - first) / (2 * len(EDITS)) <= 0.05 * first


def test_a_run_is_not_resumed_on_edited_rows_and_says_why():
    rows = tickets(random.Random(0), classes=3)
    path = selfinstruct.init(save(rows, has_ids=True), target="counting:target")
    selfinstruct.run(path, helper="counting:helper", limit=8)
    save(rows[1:], has_ids=True)
    with pytest.raises(selfinstruct.InputError, match=r"data\.source: its content has changed"):
        selfinstruct.run(path, helper="counting:helper", limit=8)


@pytest.fixture
def hosted():
    data = {"demos": write_csv("pool.csv", pairs(30, "pool")), "test": write_csv("test.csv", pairs(48, "test"))}
    conditions = {"none": {}, "dataset": {"rationale": "dataset"}}
    return {"name": "trial", "data": data, "target": "hosted:a", "helper": "hosted:helper", "conditions": conditions}


def api(**settings):
    return {"backend": "openai", "model": "a", **settings}


@pytest.mark.parametrize(
    ("change", "block"),
    [
        ({}, 1),
        ({"target": api()}, 1),
        ({"target": api(base_url="https://gateway.example/v1"), "design.until": "best"}, 1),
        ({"conditions.long": {"shots": 0, "instruction": "Words. " * 1000}}, 1),  # every block has that prefix
        ({"design.block": 8}, 8),
        ({"target": ["hosted:a", "counting:b"]}, 8),
        ({"target": api(server="vllm", base_url="https://gpu.example/v1")}, 8),
        ({"target": api(base_url="http://127.0.0.1:11434/v1")}, 8),
        ({"target": api(prompt_cache=True)}, 8),
        ({"conditions.none.rationale": "helper"}, 8),
        ({"conditions.none": {"rationale": {"file": "mine.csv"}, "optional": True}}, 8),
        ({"conditions.none.decide": "calibrated"}, 8),
        ({"conditions.none.instruction": "Words. " * 1000}, 8),
        ({"conditions.none": {"prompt": "long.txt", "shots": 1}}, 8),
        ({"conditions.dataset": {"rationale": "dataset", "shots": 10, "reminder": "both"}}, 8),
    ],
)
def test_each_item_gets_its_own_draw_where_sharing_saves_nothing(hosted, change, block):
    Path("long.txt").write_text("Words. " * 1000 + "{demos}\n{premise} {hypothesis}")
    design = design_of(Study(load(hosted, change), {}))
    assert design.settings()["block"] == block
    assert (len(design.draws) == 48 // 3) == (block == 1)  # three items share a premise


def test_one_very_long_row_does_not_change_the_size_of_blocks(hosted):
    write_csv("pool.csv", [*pairs(30, "pool"), pairs(1, "long " * 20_000)[0]])
    assert design_of(Study(load(hosted), {})).settings()["block"] == 1


def test_a_resumed_run_keeps_its_size_of_blocks_and_plan_and_sheets_follow_it(hosted):
    before = selfinstruct.run(hosted, limit=12)
    selfinstruct.rationales(hosted, sheet="mine.csv").summary.assign(rationale="Mine.").to_csv("mine.csv")
    hosted["conditions"]["mine"] = {"rationale": {"file": "mine.csv"}}
    to_send = selfinstruct.plan(hosted).summary.to_send.sum()
    Counting.sent.clear()
    after = selfinstruct.run(hosted)
    assert after.manifest["design"]["block"] == before.manifest["design"]["block"] == 1
    assert len(Counting.sent) == to_send == len(after.responses) - len(before.responses)


def test_a_sheet_that_is_written_before_its_condition_covers_the_run(hosted):
    write_csv("pool.csv", pairs(900, "pool"))
    selfinstruct.rationales(hosted, sheet="mine.csv").summary.assign(rationale="Mine.").to_csv("mine.csv")
    assert selfinstruct.run(hosted, set={"conditions.mine.rationale": {"file": "mine.csv"}}).complete
