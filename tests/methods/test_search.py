import json
import math
import random
import re
from collections import Counter
from pathlib import Path

import pytest

import selfinstruct
from selfinstruct import InputError, RunError
from tests.planted import Planted, answer
from tests.server import LABELS, completion, error, is_helper, text_of
from tests.support import ROOT, cli, pairs, read_rows, saved, write_csv

PLANTED = "the golden clue"
LEVERS = ["demonstrations", "retrieval", "rationales", "calibration", "instruction"]
MISTAKES = "It got these items wrong"


def words(row):
    """Rows of one topic share words, by which they are retrieved."""
    return f"On topic{row % 20} and theme{row % 20}."


def topical(count, name):
    rows = enumerate(pairs(count, name))
    return [row | {"hypothesis": f"{row['hypothesis']} {words(number)}", "rationale": ""} for number, row in rows]


class World(Planted):
    """A target that is right 45% of the time, and 85% where the one `lever` that works has been pulled."""

    gives_probabilities = True
    lever = None
    trial = 0
    asked = None

    def generate(self, requests):
        for index, request in enumerate(requests):
            prompt = "\n".join(message["content"] for message in request.prompt.messages)
            World.asked.append((self.model.model, prompt))
            dice = random.Random(f"{World.trial} {prompt} {request.sampling.sample}")
            claims = [int(number) for number in re.findall(r"Claim (\d+)", prompt)]
            if self.model.model == "helper":
                yield index, selfinstruct.Completion(self.helped(prompt, claims[-1], dice))
                continue
            *shown, item = claims
            is_right = dice.random() < (0.85 if self.is_pulled(prompt, shown, item) else 0.45)
            weights = {label: 1 + 2 * (label == LABELS[(item + (not is_right)) % 3]) for label in LABELS}
            weights["neutral"] *= 10 if World.lever == "calibration" else 1
            scores = {label: math.log(weight / sum(weights.values())) for label, weight in weights.items()}
            text = f"The answer is {max(scores, key=scores.get)}."
            text = json.dumps({"label": max(scores, key=scores.get)}) if "in JSON" in prompt else text
            yield index, selfinstruct.Completion(text, log_probabilities=scores if request.decision else None)

    def helped(self, prompt, number, dice):
        if MISTAKES in prompt:
            return f"Mind rule {dice.randrange(10**6)}, and read twice."
        return f"It has {PLANTED} {dice.randrange(10**6)}. {answer(number)}"

    def is_pulled(self, prompt, shown, item):
        return {
            "demonstrations": len(shown) in (3, 6) and random.Random(f"{sorted(shown[:3])}").random() < 0.2,
            "retrieval": sum(number % 20 == item % 20 for number in shown) >= 4,
            "rationales": PLANTED in prompt,
            "calibration": True,
            "instruction": "read twice" in prompt,
        }.get(World.lever)


@pytest.fixture
def world(without_plots, monkeypatch):
    """An experiment with no `search` key, on a `World`."""
    monkeypatch.setitem(selfinstruct.models.BACKENDS, "world", World)
    monkeypatch.setattr(World, "asked", [])
    monkeypatch.setattr(World, "lever", None)
    monkeypatch.setattr(World, "trial", 0)
    sizes = {"demos": 300, "dev": 150, "test": 150}
    data = {split: write_csv(f"{split}.csv", topical(size, split)) for split, size in sizes.items()}
    models = {"target": "world:target", "helper": "world:helper"}
    return {"name": "world", "data": data, **models, "conditions": {"plain": {"shots": 1}}}


def on_development():
    return sum(model == "target" and "The dev scene" in prompt for model, prompt in World.asked)


def gains(run):
    """What each lever gained on the development items, as a share."""
    gained = Counter()
    for turn in run.manifest["search"]["rounds"]:
        right = dict(turn["right"])
        gained[turn["lever"]] += (right[turn["after"]] - right[turn["before"]]) / turn["items"]
    return gained


@pytest.mark.parametrize("lever", LEVERS)
def test_the_default_search_finds_the_one_lever_that_works_and_load_serves_it(world, lever):
    World.lever = lever
    run = selfinstruct.search(world)
    assert gains(run).most_common(1)[0][0] == lever
    assert run.summary.set_index("condition").verdict["searched"] == "better"
    assert run.summary.accuracy[1] > 0.75
    assert (run.best.recommended[0], run.best.reason[0]) == ("searched", "better")
    assert on_development() <= run.manifest["search"]["requests"] <= 1500
    assert re.search(rf"the {lever} \([^+]*\+\d\d", run.render("md"))
    assert selfinstruct.report(run.path).summary.equals(run.summary)

    tested = run.responses.query("condition == 'searched'").set_index("id").predicted[run.items.id].tolist()
    assert selfinstruct.predict(run.path, run.items).predicted.tolist() == tested
    router = selfinstruct.load(selfinstruct.load(run.path).save("router"))
    rows = run.items.head(12)[["premise", "hypothesis"]].to_dict("records")
    assert [router(**row).predicted for row in rows] == tested[:12]

    World.asked.clear()
    again = selfinstruct.search(world, cache_dir="empty")
    assert World.asked == []
    assert again.manifest["search"] == run.manifest["search"]
    assert again.summary.equals(run.summary)


def test_where_no_lever_works_a_gain_is_seldom_claimed(world):
    claims = leads = 0
    for World.trial in range(40):
        folders = {"out": f"run{World.trial}", "cache_dir": f"cache{World.trial}"}
        run = selfinstruct.search(world | {"search": {"requests": 300}}, limit=100, **folders)
        leads += run.manifest["search"]["winner"] != 0
        claims += run.best.reason[0] == "better" or "found a better prompt" in str(run)
    assert leads >= 25
    assert claims <= 2


def test_the_budget_that_is_left_goes_to_the_lever_that_paid(world):
    World.lever = "demonstrations"
    turns = Counter(turn["lever"] for turn in selfinstruct.search(world).manifest["search"]["rounds"])
    assert turns["demonstrations"] > 1 == turns["retrieval"]


def test_of_prompts_that_cannot_be_told_apart_the_cheapest_wins(planted):
    Planted.respond = lambda prompt, number, dice, model: answer(number, number % 5 > 0)
    run = selfinstruct.search(planted | {"conditions": {"long": {"shots": 2}}, "search": {"try": "demonstrations"}})
    assert run.manifest["settings"]["conditions"]["searched"]["shots"] == 0
    assert (run.best.recommended[0], run.best.reason[0]) == ("searched", "cheaper")
    assert "found nothing" not in str(run)


def test_only_the_levers_that_are_named_are_tried(world):
    run = selfinstruct.search(world | {"search": {"try": ["retrieval", "calibration"]}})
    assert set(gains(run)) == {"retrieval", "calibration"}
    assert {model for model, _ in World.asked} == {"target"}


def test_the_report_shows_the_winning_prompt_beside_the_old_one(world):
    World.lever = "instruction"
    table = selfinstruct.search(world | {"search": {"try": "instruction"}}).render("md", table="prompts")
    assert re.search(r"\| user: Decide how the hypothesis[^|]*\| user: Mind rule \d+, and read twice", table)
    shown = [prompt for model, prompt in World.asked if model == "helper"]
    assert all("The dev scene" in prompt and "The test scene" not in prompt for prompt in shown)


def test_an_instruction_that_copies_the_items_it_was_shown_does_not_compete(world, monkeypatch):
    World.lever = "instruction"
    monkeypatch.setattr(World, "helped", lambda self, prompt, number, dice: f"Please read twice. {prompt}")
    run = selfinstruct.search(world | {"search": {"try": "instruction"}})
    assert any(model == "helper" for model, _ in World.asked)
    assert len(run.manifest["search"]["entrants"]) == 1
    assert "scene" not in json.dumps(run.manifest)


def test_without_a_development_split_rows_of_the_pool_are_held_out(world):
    World.lever = "retrieval"
    del world["data"]["dev"]
    run = selfinstruct.search(world)
    rows = [re.findall(r"The (\w+ scene \d+) is set", prompt) for model, prompt in World.asked if model == "target"]
    held_out = {item for *_, item in rows if item.startswith("demos")}
    assert len(held_out) == 33
    assert held_out.isdisjoint(scene for *shown, _ in rows for scene in shown)
    assert run.best.recommended[0] == "searched"


def test_a_stopped_search_resumes_and_pays_for_nothing_twice(world, monkeypatch):
    World.lever = "rationales"
    whole = selfinstruct.search(world, out="whole", cache_dir="other")
    expected = len(World.asked)
    World.asked.clear()
    usual = World.is_pulled
    for stop in (700, expected - 100):

        def stopping(*arguments, stop=stop):
            if len(World.asked) == stop:
                raise KeyboardInterrupt
            return usual(*arguments)

        monkeypatch.setattr(World, "is_pulled", stopping)
        with pytest.raises(KeyboardInterrupt):
            selfinstruct.search(world)
    resumed = selfinstruct.search(world)
    assert len(World.asked) == expected + 2
    assert resumed.manifest["search"] == whole.manifest["search"]
    assert resumed.summary.equals(whole.summary)


def test_the_plan_counts_the_budget_the_helper_and_the_test(world):
    rows = selfinstruct.plan(world, search=True).summary
    assert World.asked == []
    assert rows.set_index("condition").requests[["development", "unsearched", "searched"]].tolist() == [1500, 150, 150]
    assert rows.model.str.startswith("helper").any()


JSON_PROMPT = (
    'Reply in JSON, as {{"label": "..."}}, with entailment, neutral or contradiction.\n\n{premise} {hypothesis}'
)


@pytest.mark.parametrize("prompt", [None, JSON_PROMPT, "Say one word: the label.\n\n{premise} {hypothesis}"])
@pytest.mark.parametrize("classes", [3, 40])
def test_whatever_init_writes_is_searched_and_a_prompt_keeps_its_words_and_its_format(world, prompt, classes):
    names = [*LABELS, *(f"class-{number}" for number in range(37))]
    rows = [row | {"label": names[number % classes]} for number, row in enumerate(topical(600, "any"))]
    write_csv("data.csv", [{key: row[key] for key in ("premise", "hypothesis", "label")} for row in rows])
    Path("own.txt").write_text(prompt or "")
    own = {"prompt": "own.txt"} if prompt else {}
    selfinstruct.init("data.csv", out="data.yaml", target="world:target", **own)
    run = selfinstruct.search("data.yaml", helper="world:helper", limit=40, set={"seeds": [0]})
    assert run.complete
    assert set(gains(run)) >= {"demonstrations", "instruction"}
    if prompt:
        sent = [text for model, text in World.asked if model == "target"]
        assert all(prompt.split("\n")[0].format() in text for text in sent)
        replies = {reply for text in sent for reply in re.findall(r"Response: (.*)", text)}
        assert replies <= {json.dumps({"label": name}) if prompt == JSON_PROMPT else name for name in names}
        assert run.summary.condition.tolist() == ["production", "unsearched", "searched"]
        assert run.summary.baseline[1:].tolist() == ["production", "unsearched"]


def test_the_manuals_experiment_with_a_prompt_of_ones_own_is_searched(server, without_plots):
    prompt = re.search(r"```json\n(.*?)```", (ROOT / "docs/ship-a-prompt.md").read_text(), re.S)[1]
    Path("production.json").write_text(prompt)
    Path("slotted.json").write_text(prompt.replace("Subject:", r"{demos}\n\nSubject:"))
    manual = (ROOT / "docs/experiment.md").read_text()
    queues = ["billing", "bug", "how-to", "account", "feature request"]
    rows = [{"subject": f"Case {n}", "body": f"About matter{n % 5} {n}.", "queue": queues[n % 5]} for n in range(200)]
    task = {"kind": "classification", "inputs": ["subject", "body"], "label": "queue"}
    head = {
        "task": task,
        "data": {"source": write_csv("t.csv", rows)},
        "target": server.model(),
        "helper": server.model(),
    }
    conditions = re.search(r"```yaml\n(baseline: production.*?)```", manual, re.S)[1]
    Path("t.yaml").write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in head.items()) + conditions)

    def reply(body):
        if MISTAKES in text_of(body):
            return "Go by the {matter}."
        matter = re.findall(r"matter(\d)", text_of(body))
        return json.dumps({"queue": queues[int(matter[-1]) if matter and "{matter}" in text_of(body) else 0]})

    server.answer = reply
    run = selfinstruct.search("t.yaml")
    assert run.best.recommended[0] == "searched"
    system, _ = selfinstruct.load(run.path).messages(subject="New", body="About matter3.")
    assert system["content"].startswith('Go by the {matter}.\n\nYou route support tickets. Reply in JSON, as {"queue"')
    assert all(
        "response_format" in body
        for body in server.requests
        if "You route" in str(body["messages"][0]) and MISTAKES not in text_of(body)
    )


def item_of(body):
    """The split and number of the item that is asked."""
    split, number = re.findall(r"The (\w+) scene \d+ is set.\nHypothesis: Claim (\d+)", text_of(body))[-1]
    return split, int(number)


def scripted(on_test=None):
    """A server's target that is right by chance 45% of the time."""

    def reply(body):
        dice = random.Random(f"{body.get('seed')} {text_of(body)}")
        if is_helper(body):
            return f"clue {dice.randrange(10**9)} holds"
        split, number = item_of(body)
        return answer(number, dice.random() < (0.45 if on_test is None or split != "test" else on_test))

    return reply


@pytest.fixture
def searchable(experiment):
    experiment["data"] |= {
        "dev": write_csv("dev.csv", pairs(30, "dev")),
        "test": write_csv("test.csv", pairs(30, "test")),
    }
    search = {"condition": "helper", "try": ["demonstrations", "rationales"], "candidates": 3, "requests": 600}
    return experiment | {"conditions": {"none": {}, "helper": {"rationale": "helper"}}, "search": search | {"sets": 2}}


def is_target(body):
    return not is_helper(body) and "Explain your reasoning briefly" not in text_of(body)


def asked(server, split):
    return [body for body in server.requests if is_target(body) and item_of(body)[0] == split]


def test_one_of_the_helper_s_sampled_rationales_can_win(searchable, server):
    def reply(body):
        if is_helper(body):
            return PLANTED if body.get("temperature") == 0.9 else "a plain clue"
        return answer(item_of(body)[1], PLANTED in text_of(body))

    server.answer = reply
    run = selfinstruct.search(searchable, set={"search.try": "rationales", "search.temperature": 0.9})
    assert PLANTED in selfinstruct.export(run)
    assert run.summary.condition.tolist() == ["no-rationale", "unsearched", "searched"]
    assert {row.get("candidate") for row in read_rows(run.path / "helper.jsonl")} >= {1, 2}


@pytest.mark.parametrize("trial_reply", ["Four.", ""])
def test_a_server_without_probabilities_is_searched_by_the_other_levers(searchable, server, trial_reply):
    usual = scripted()
    server.answer = lambda body: usual(body) if "Claim" in text_of(body) else completion(body, trial_reply, "length")
    run = selfinstruct.search(searchable, set={"search.try": ["calibration", "retrieval"]})
    assert run.complete
    assert set(gains(run)) == {"retrieval"}


def test_selection_never_reads_the_test_split(searchable, server):
    server.answer = scripted(on_test=1)
    first = selfinstruct.search(searchable, out="a", cache_dir="a-cache")
    splits = [item_of(body)[0] for body in server.requests if is_target(body)]
    assert splits == ["dev"] * first.manifest["search"]["requests"] + ["test"] * 90
    before = sorted(map(text_of, asked(server, "dev")))

    server.requests.clear()
    server.answer = scripted(on_test=0)
    write_csv("test.csv", [row | {"label": "neutral"} for row in pairs(50, "test")[35:]])
    second = selfinstruct.search(searchable, out="b", cache_dir="b-cache")
    assert second.manifest["search"] == first.manifest["search"]
    assert sorted(map(text_of, asked(server, "dev"))) == before


def test_development_items_that_are_test_items_are_never_asked(searchable, server):
    write_csv("dev.csv", [*pairs(30, "test"), *pairs(9, "dev")])
    assert selfinstruct.search(searchable).manifest["search"]["development_items"] == 9
    assert Counter(item_of(body) for body in asked(server, "test")).most_common(1)[0][1] <= 3


def test_the_unsearched_prompt_is_the_one_that_run_sends(searchable, server):
    server.answer = scripted()
    searched, sent = selfinstruct.search(searchable), len(server.requests)
    plain = selfinstruct.run(searchable)
    assert selfinstruct.search(searchable).render("json") == searched.render("json")
    assert len(server.requests) == sent
    assert selfinstruct.export(searched, condition="unsearched") == selfinstruct.export(plain, condition="helper")


def test_where_nothing_helps_the_command_says_so_and_keeps_the_old_prompt(searchable, server):
    server.answer = lambda body: None if is_helper(body) else "The answer is neutral."
    searchable["search"] = {"try": "retrieval"}
    done = cli("search", saved(searchable))
    assert done.returncode == 0
    assert "found nothing: on the development items, no prompt beat" in done.stdout
    assert "Use “searched”" not in done.stdout
    assert done.stdout.index("Development:") < done.stdout.index("Test.")
    assert "Searching: retrieval" in done.stderr
    assert "The search found nothing" in Path("results/trial-search/report.html").read_text()


def test_a_second_winner_needs_overwrite_and_is_counted(searchable, server):
    server.answer = scripted()
    selfinstruct.search(searchable)
    sent = len(server.requests)
    with pytest.raises(InputError, match=r"search\.requests: 600 → 90"):
        selfinstruct.search(searchable, set={"search.requests": 90})
    assert len(server.requests) == sent
    again = selfinstruct.search(searchable, set={"seeds": [7]}, overwrite=True)
    assert "2 different winners" in str(again)


@pytest.mark.parametrize("failing", ["dev", "candidate"])
def test_a_failed_request_stops_the_search_and_decides_nothing(searchable, server, failing):
    server.answer = usual = scripted()
    searchable["search"]["try"] = "rationales"
    expected = selfinstruct.search(searchable, out="clean", cache_dir="clean-cache").manifest["search"]

    def faulty(body):
        hit = "seed" in body if is_helper(body) else item_of(body)[0] == "dev"
        spared = random.Random(str(body)).random() < 0.7
        return error(400, "filtered") if hit and not spared and is_helper(body) == (failing != "dev") else usual(body)

    server.answer = faulty
    with pytest.raises(RunError, match="filtered"):
        selfinstruct.search(searchable)
    server.answer = usual
    assert selfinstruct.search(searchable).manifest["search"] == expected


def test_rationales_that_fail_their_checks_do_not_compete(searchable, server):
    usual = scripted()
    server.answer = lambda body: "I cannot help with that." if is_helper(body) and "seed" in body else usual(body)
    search = selfinstruct.search(searchable, set={"search.try": "rationales"}).manifest["search"]
    assert search["unusable_candidates"] == 6
    assert not any(any(entrant["candidates"]) for entrant in search["entrants"])


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"data.dev": "test.csv"}, "needs development items"),
        ({"search.requests": 5}, "at least 16"),
        ({"search.condition": "helpr"}, "Did you mean 'helper'"),
        ({"search.try": ["demos"]}, "search.try"),
        ({"search.try": "calibration", "measure": "recall:neutral"}, "none of these kinds of change applies"),
        ({"conditions.helper.samples": 50}, "at least 800"),
        ({"target": ["openai:a", "openai:b"]}, "one target"),
    ],
)
def test_a_search_that_cannot_work_sends_nothing(searchable, server, changes, message):
    with pytest.raises(InputError, match=message):
        selfinstruct.search(searchable, set=changes)
    assert server.requests == []


def test_the_manifest_holds_no_data(searchable):
    text = json.dumps(selfinstruct.search(searchable).manifest["search"])
    assert "rounds" in text
    assert "scene" not in text
    assert "Reason" not in text


@pytest.fixture
def plain(planted):
    """A prompt that begins with an odd claim makes the target more accurate, and blind to the rare class."""
    rows = [
        row | {"label": "neutral" if number % 10 == 0 else "entailment"} for number, row in enumerate(pairs(90, "x"))
    ]
    dev = write_csv("dev.csv", [row | {"premise": f"Dev {row['premise']}"} for row in rows])
    write_csv("test.csv", rows)
    asked = []

    def respond(prompt, number, dice, model):
        asked.append(prompt)
        is_keen = int(re.search(r"Claim (\d+)", prompt)[1]) % 2 == 0
        if prompt.count("Claim") == 1:
            return answer(2)
        return answer(1 if is_keen and number % 10 < 3 else 0)

    Planted.respond = respond
    planted["data"]["dev"] = dev
    return planted | {
        "conditions": {"plain": {"shots": 1}},
        "search": {"requests": 4000, "try": "demonstrations"},
    }, asked


@pytest.mark.parametrize(("measure", "recall"), [("accuracy", 0), ("macro-f1", 1), ("recall:neutral", 1)])
def test_plain_draws_are_searched_by_the_measure(plain, measure, recall):
    run = selfinstruct.search(plain[0] | {"measure": measure, "design": {"until": "best"}})
    assert run.summary.condition.tolist() == ["unsearched", "searched"]
    assert run.summary["recall.neutral"][1] == recall


@pytest.mark.parametrize("keys", [{"samples": 3}, {"rationale": "dataset", "corrupt": "scrambled"}], ids=str)
def test_any_drawn_condition_is_searched_within_the_budget(plain, keys):
    experiment, asked = plain
    run = selfinstruct.search(experiment, set={"conditions.plain": keys, "search.requests": 900})
    assert run.complete
    assert sum("Dev The" in prompt for prompt in asked) == run.manifest["search"]["requests"] <= 900
