import re
import sys
from collections import Counter

import pytest

import selfinstruct
from selfinstruct import InputError
from selfinstruct.corpus.examples import content_key
from selfinstruct.experiment.condition import Condition
from selfinstruct.models import BACKENDS
from selfinstruct.prompting.pool import Pool
from selfinstruct.prompting.retrieval import Retriever
from selfinstruct.runs.rationales import write_rationales
from tests.server import LABELS, error, is_helper, text_of
from tests.support import pairs, read_rows, shared, write_csv

TOPICS = {"card": "my card was swallowed", "rate": "what is the exchange rate", "pin": "I forgot the secret number"}


@pytest.fixture
def tickets(experiment):
    def rows(count, name):
        return [
            {"id": f"{name}{n}{label}", "text": f"{text} {name} {n}", "label": label, "thread": f"{label}{n}"}
            for label, text in TOPICS.items()
            for n in range(count)
        ]

    write_csv("pool.csv", rows(6, "old"))
    write_csv("test.csv", rows(2, "new"))
    return experiment | {"task": {"inputs": ["text"], "cluster": "thread"}}


@pytest.mark.parametrize("design", ["crossed", {"block": 2}])
def test_each_item_gets_its_nearest_rows_but_none_of_its_cluster(tickets, server, design):
    server.answer = lambda body: "The words show it."
    tickets |= {"design": design, "conditions": {"near": {"examples": 2, "choose": "similar", "rationale": "helper"}}}
    plan = selfinstruct.plan(tickets)
    run = selfinstruct.run(tickets)
    for demo in run.demos.itertuples():
        assert demo.id[4:] == demo.item[4:]
        assert demo.id[3] != demo.item[3]
    assert sum(map(is_helper, server.requests)) == run.demos.id.nunique() < 18
    assert plan.summary.to_send.sum() == len(server.requests)
    assert run.complete
    for row, response in run.responses.iterrows():
        assert str(run.prompt(row).prefix).count(TOPICS[response.label]) == 2
    with pytest.raises(InputError, match="retrieves different demonstrations for each item"):
        selfinstruct.export(run)


def test_shots_retrieve_for_each_class_with_the_nearest_last(tickets):
    demos = selfinstruct.run(tickets | {"conditions": {"near": {"shots": 1, "choose": "similar"}}}).demos
    for item, own in demos.groupby("item"):
        assert set(own.label) == set(TOPICS)
        assert own.label.iloc[-1] == item[4:]


def test_an_embedding_model_finds_what_shares_no_word(tickets):
    write_csv("test.csv", [{"id": "x", "text": "currency conversion fees?", "label": "rate", "thread": "t"}])
    choose = {"embeddings": "sentence-transformers/all-MiniLM-L6-v2"}
    run = selfinstruct.run(tickets | {"conditions": {"near": {"examples": 3, "choose": choose}}})
    assert set(run.demos.label) == {"rate"}
    assert list(selfinstruct.predict(run, "test.csv").response) == list(run.responses.response)


def test_embeddings_name_the_extra_that_they_need(tickets, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(InputError, match=r"`embeddings` needs the `local` extra.*selfinstruct\[local\]"):
        selfinstruct.plan(tickets | {"conditions": {"near": {"examples": 3, "choose": {"embeddings": "any"}}}})


def test_ids_fix_the_demonstrations_in_their_order(tickets):
    ids = ["old3pin", "old0card"]
    run = selfinstruct.run(tickets | {"design": {"block": 2}, "conditions": {"mine": {"choose": {"ids": ids}}}})
    assert list(run.demos.id) == ids * run.responses.draw.nunique() != ids
    assert run.responses.prefix.nunique() == 1
    for condition, message in [
        ({"choose": {"ids": ["new0pin"]}}, "the pool has no row new0pin"),
        ({"choose": {"ids": ids}, "shots": 2}, "`ids` fixes the demonstrations"),
        ({"choose": "simlar"}, "Did you mean 'similar'"),
    ]:
        with pytest.raises(InputError, match=message):
            selfinstruct.plan(tickets | {"conditions": {"a": condition}})


def test_the_rows_that_ids_name_are_in_the_pool_wherever_the_split_would_put_them(tickets):
    tickets |= {"data": {"source": "pool.csv"}}
    tested = list(selfinstruct.run(tickets | {"conditions": {"a": {}}}, out="other").items.id)
    run = selfinstruct.run(tickets | {"conditions": {"mine": {"choose": {"ids": tested[:2]}}}})
    assert set(run.demos.id) == set(tested[:2])
    assert list(run.items.id) == tested[2:]


def test_a_draw_that_cannot_show_every_class_is_pointed_out(tickets):
    run = selfinstruct.run(tickets | {"conditions": {"few": {"examples": 2}, "all": {"examples": 3}}})
    assert run.manifest["warnings"][0].startswith("A draw cannot show all 3 classes in few,")


def test_banking77_s_right_class_is_nearly_always_retrieved():
    def examples(name):
        rows = selfinstruct.data(shared(f"data/banking77/{name}.csv"), task={"inputs": ["text"], "label": "category"})
        keys = [content_key({"text": row["text"]}) for row in rows.records]
        return [
            selfinstruct.Example(key, {"text": row["text"]}, row["label"], cluster=key, key=key)
            for key, row in zip(keys, rows.records, strict=True)
        ]

    items = examples("test")
    found = Retriever(Pool(examples("train"), ()), None).nearest(items, Condition(examples=8))
    hits = [item.label in {demo.label for demo in demos} for item, demos in zip(items, found, strict=True)]
    assert len(hits) == 3080
    assert sum(hits) / len(hits) >= 0.93


def solver(body):
    """It solves the claims with an even number, and every tenth only on a retry."""
    if "step by step" not in text_of(body):
        return None
    number = int(re.findall(r"Claim (\d+)", text_of(body))[-1])
    is_right = number % 2 == 0 and (number % 10 or "seed" in body)
    return f"Step {number} shows it. The answer is {LABELS[(number + (not is_right)) % 3]}."


@pytest.mark.parametrize("design", ["crossed", {"block": 3}, {"block": 3, "until": "settled"}], ids=str)
def test_what_a_helper_cannot_solve_is_replaced_in_all_conditions(experiment, server, design):
    server.answer = solver
    experiment["conditions"] |= {"solved": {"rationale": "helper", "helper_sees": "question"}, "more": {"shots": 2}}
    run = selfinstruct.run(experiment | {"design": design, "seeds": [0, 1], "helper_checks": False})
    demos = run.demos
    assert run.complete
    assert set(run.summary.n) == {12}
    assert set(demos.groupby(["draw", "position"]).id.nunique()) == {1}
    assert {int(inputs["hypothesis"].split()[1]) % 2 for inputs in demos.inputs} == {0}
    assert all(re.fullmatch(r"Step \d+ shows it\.", text) for text in demos[demos.condition == "solved"].rationale)
    attempts = read_rows("results/trial/helper.jsonl")
    assert not any("Correct answer" in row["prompt"] for row in attempts)
    assert max(r["attempt"] for r in attempts) == 3
    (helper,) = run.manifest["helpers"]
    assert helper["solves"]
    assert demos.id.nunique() == helper["usable"] < helper["asked"]
    assert f"solved {helper['usable']} of the {helper['asked']} demonstrations" in run.render("md")


@pytest.mark.parametrize("design", ["crossed", {"block": 3}, {"block": 3, "until": "settled"}], ids=str)
@pytest.mark.parametrize("solved", [True, False], ids=["solved", "unsolved"])
def test_after_one_failed_request_to_a_solver_the_same_command_finishes_the_run(experiment, server, design, solved):
    experiment |= {"design": design, "helper": server.model(retries=0)}
    experiment["conditions"] |= {"solved": {"rationale": "helper", "helper_sees": "question"}}
    server.answer = solver
    clean = selfinstruct.run(experiment, out="clean", cache_dir="other")
    paid = len(server.requests)
    failing = next(row["prompt"] for row in read_rows("clean/helper.jsonl") if (row["fault"] is None) == solved)
    server.requests.clear()

    server.answer = lambda body: error(500) if text_of(body) == failing else solver(body)
    assert not selfinstruct.run(experiment).complete
    failures = sum(text_of(body) == failing for body in server.requests)
    server.answer = solver
    resumed = selfinstruct.run(experiment)
    assert resumed.complete
    assert resumed.responses.equals(clean.responses)
    assert len(server.requests) == paid + failures


class Solver(selfinstruct.Backend):
    """It solves one claim in as many as its name says."""

    def generate(self, requests):
        for index, request in enumerate(requests):
            number = int(re.findall(r"Claim (\d+)", request.prompt.text)[-1])
            is_right = number // 3 % int(self.model.model) == 0
            yield index, selfinstruct.Completion(f"It shows. The answer is {LABELS[(number + (not is_right)) % 3]}.")


@pytest.fixture
def solving(experiment, monkeypatch):
    monkeypatch.setitem(BACKENDS, "solver", Solver)

    def run(items, pool, one_in=2, **condition):
        write_csv("pool.csv", pairs(pool, "pool"))
        write_csv("test.csv", pairs(items, "test"))
        conditions = {"solved": {"rationale": "helper", "helper_sees": "question", **condition}}
        models = {"target": "solver:1", "helper": f"solver:{one_in}", "helper_attempts": 1}
        return selfinstruct.run(
            experiment | models | {"conditions": conditions, "design": {"block": 1}}, overwrite=True
        )

    return run


@pytest.mark.parametrize("choose", ["random", "similar"])
def test_replacing_what_a_helper_cannot_solve_takes_work_in_step_with_the_items(solving, monkeypatch, choose):
    lines = Counter()

    def count(frame, event, argument):
        if "selfinstruct" in frame.f_globals.get("__name__", ""):
            lines[items] += event == "line"
            return count
        return None

    def traced(*arguments):
        before = sys.gettrace()
        sys.settrace(count)
        try:
            return write_rationales(*arguments)
        finally:
            sys.settrace(before)

    monkeypatch.setattr("selfinstruct.runs.runner.write_rationales", traced)
    for items in (20, 200):
        assert solving(items, pool=10 * items, choose=choose).complete
    assert 0 < lines[200] < 13 * lines[20]


def test_a_draw_may_need_many_more_replacements_than_most(solving):
    assert solving(150, pool=900, one_in=5).complete


def test_a_helper_that_solves_nothing_is_reported(experiment, server):
    server.answer = lambda body: "No idea."
    run = selfinstruct.run(experiment, set={"conditions.solved": {"rationale": "helper", "helper_sees": "question"}})
    assert not run.complete
    assert "solved too few of the pool" in run.manifest["problems"][0]
    assert list(run.summary.condition) == ["none", "dataset"]


def test_the_controls_keep_or_halve_the_words_and_length_is_what_was_shown(experiment):
    write_csv("pool.csv", [row | {"rationale": "Because one two three four five."} for row in pairs(9, "pool")])
    conditions = {name: {"rationale": "dataset", "corrupt": name} for name in ("none", "scrambled", "truncated")}
    conditions["hidden"] = {"rationale": "dataset", "template": "{% block response %}{{ label }}{% endblock %}"}
    run = selfinstruct.run(experiment | {"conditions": conditions})
    real, scrambled, truncated = (
        list(run.demos[run.demos.condition == name].rationale) for name in list(conditions)[:3]
    )
    assert all(text != real[0] and sorted(text.split()) == sorted(real[0].split()) for text in scrambled)
    assert set(truncated) == {"Because one two"}
    lengths = run.summary.set_index("condition").rationale_length
    assert (lengths["none"], lengths["truncated"], lengths["hidden"]) == (len("one two three four five"), 7, 0)
