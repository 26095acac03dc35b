import json
import random
import re
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import selfinstruct
from selfinstruct import InputError, RunError
from selfinstruct.methods.search.halving import Race, schedule, smallest_budget
from tests.planted import Planted, answer
from tests.server import LABELS, error, is_helper, text_of
from tests.support import cli, pairs, read_rows, saved, write_csv

PLANTED = "the golden clue"


def item_of(body):
    """The split and number of the item that is asked."""
    split, number = re.findall(r"The (\w+) scene \d+ is set.\nHypothesis: Claim (\d+)", text_of(body))[-1]
    return split, int(number)


def scripted(trial=0, planted_at=None, on_test=None):
    """A target that is right by chance 45% of the time, or 85% with the planted candidate before it."""
    written = []

    def reply(body):
        dice = random.Random(f"{trial} {body.get('seed')} {text_of(body)}")
        if is_helper(body):
            written.append(body)
            return PLANTED if len(written) == planted_at else f"clue {dice.randrange(10**9)} holds"
        split, number = item_of(body)
        chance = 0.85 if PLANTED in text_of(body) else 0.45
        right = dice.random() < (chance if on_test is None or split != "test" else on_test)
        return f"The answer is {LABELS[(number + (not right)) % 3]}."

    return reply


@pytest.fixture
def searchable(experiment):
    experiment["data"] |= {
        "dev": write_csv("dev.csv", pairs(30, "dev")),
        "test": write_csv("test.csv", pairs(30, "test")),
    }
    return experiment | {
        "conditions": {"none": {}, "helper": {"rationale": "helper"}},
        "search": {"candidates": 3, "sets": 2, "orders": 1, "requests": 60},
    }


def asked(server, split):
    return [body for body in server.requests if not is_helper(body) and item_of(body)[0] == split]


@pytest.mark.parametrize("planted_at", [17, 28, 33])
def test_a_planted_candidate_is_found_with_a_third_of_the_requests(searchable, server, planted_at):
    write_csv("dev.csv", pairs(120, "dev"))
    write_csv("test.csv", pairs(90, "test"))
    server.answer = scripted(planted_at=planted_at)
    searchable["helper"]["concurrency"] = 1
    run = selfinstruct.search(searchable | {"search": {"requests": 960}})
    search = run.manifest["search"]
    assert len(search["entrants"]) == 24
    assert len(asked(server, "dev")) == search["requests"] <= 24 * 120 / 3
    assert PLANTED in selfinstruct.export(run)
    assert "The search found a better prompt" in str(run)
    assert "“searched” beats “unsearched”" in str(run)
    assert "“searched” beats “no-rationale”" in str(run)


def test_with_nothing_planted_a_gain_is_seldom_claimed(searchable, server):
    claims = leads = 0
    for trial in range(40):
        server.answer = scripted(trial)
        run = selfinstruct.search(searchable, out=f"run{trial}", cache_dir=f"cache{trial}")
        leads += run.manifest["search"]["winner"] != 0
        claims += "“searched” beats" in str(run) or "The search found nothing" not in str(run)
    assert leads >= 25
    assert claims <= 2


def test_selection_never_reads_the_test_split(searchable, server):
    server.answer = scripted(on_test=1)
    first = selfinstruct.search(searchable, out="a", cache_dir="a-cache")
    splits = [item_of(body)[0] for body in server.requests if not is_helper(body)]
    assert splits == ["dev"] * first.manifest["search"]["requests"] + ["test"] * 90
    assert len({text_of(body) for body in asked(server, "test")}) == 90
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


def test_a_tie_keeps_the_unsearched_prompt_and_says_so(searchable, server):
    searchable["design"] = "crossed"
    server.answer = lambda body: None if is_helper(body) else "The answer is neutral."
    done = cli("search", saved(searchable))
    assert done.returncode == 0
    assert "found nothing: no prompt beat" in done.stdout
    assert done.stdout.index("Development:") < done.stdout.index("Test.")
    assert len(asked(server, "test")) == 60
    assert "The search found nothing" in Path("results/trial-search/report.html").read_text()
    assert {row["candidate"] for row in read_rows("results/trial-search/helper.jsonl")} == {0, 1, 2}


def test_a_second_winner_needs_overwrite_and_is_counted(searchable, server):
    server.answer = scripted()
    selfinstruct.search(searchable)
    sent = len(server.requests)
    with pytest.raises(InputError, match=r"search\.requests: 60 → 90"):
        selfinstruct.search(searchable, set={"search.requests": 90})
    assert len(server.requests) == sent
    again = selfinstruct.search(searchable, set={"seeds": [7]}, overwrite=True)
    assert "2 different winners" in str(again)


@pytest.mark.parametrize("failing", ["dev", "candidate"])
def test_a_failed_request_stops_the_search_and_decides_nothing(searchable, server, failing):
    server.answer = usual = scripted()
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


def test_candidates_that_fail_their_checks_do_not_compete(searchable, server):
    usual = scripted()
    server.answer = lambda body: "I cannot help with that." if is_helper(body) and "seed" in body else usual(body)
    search = selfinstruct.search(searchable).manifest["search"]
    assert search["unusable_candidates"] == 2 * len({name for each in search["entrants"] for name in each["ids"]})
    assert [entrant["candidates"] for entrant in search["entrants"]] == [[0, 0, 0]] * 2


def test_a_helper_that_repeats_itself_leaves_one_prompt(searchable, server):
    server.answer = lambda body: "It is plain." if is_helper(body) else None
    assert "found nothing" in str(selfinstruct.search(searchable, set={"search.sets": 1}))


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"data.dev": None}, "needs development items"),
        ({"data.dev": "test.csv"}, "needs development items"),
        ({"search.requests": 5}, "6 prompts need at least 18"),
        ({"search": {"candidates": 1, "sets": 1, "orders": 1}}, "nothing to choose from"),
        ({"search.condition": "helpr"}, "Did you mean 'helper'"),
        ({"search.condition": "none", "conditions.none.shots": 0}, "shows no demonstrations"),
        ({"search.condition": "none", "conditions.none.choose": "similar"}, "does not draw its demonstrations"),
        ({"conditions": {"none": {"shots": 0}}}, "needs a condition with drawn demonstrations"),
        ({"conditions.helper.samples": 5}, "6 prompts need at least 90"),
        ({"target": ["openai:a", "openai:b"]}, "one target"),
    ],
)
def test_a_search_that_cannot_work_sends_nothing(searchable, server, changes, message):
    with pytest.raises(InputError, match=message):
        selfinstruct.search(searchable, set=changes)
    assert server.requests == []


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 70), st.integers(1, 300), st.integers(0, 3000), st.randoms(use_true_random=False))
def test_halving_keeps_its_budget_and_finds_a_prompt_that_is_always_ahead(entrants, items, spare, dice):
    budget, best, seen = smallest_budget(entrants) + spare, dice.randrange(entrants), {}

    def grade(field, size):
        seen.update(dict.fromkeys(field, size))
        return [size if entrant == best else dice.randrange(size) for entrant in field]

    race = Race(schedule(entrants, items, budget))
    while not race.is_over:
        race.finish_round(dict(zip(race.field(), grade(race.field(), race.round.items), strict=True)))
    standings = race.standings
    assert next(iter(standings[-1])) == best
    assert all(0 in standing for standing in standings)
    assert len(seen) == entrants
    assert sum(seen.values()) <= budget
    assert max(seen.values()) <= items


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
        return answer(1 if is_keen and number % 10 < 3 else 0)

    Planted.respond = respond
    planted["data"]["dev"] = dev
    return planted | {"conditions": {"plain": {"shots": 1}}, "search": {"requests": 4000}}, asked


@pytest.mark.parametrize(("measure", "recall"), [("accuracy", 0), ("macro-f1", 1), ("recall:neutral", 1)])
def test_plain_draws_are_searched_by_the_measure(plain, measure, recall):
    run = selfinstruct.search(plain[0] | {"measure": measure, "design": {"until": "best"}})
    assert run.summary.condition.tolist() == ["unsearched", "searched"]
    assert len(run.manifest["search"]["entrants"]) == 24
    assert run.summary["recall.neutral"][1] == recall


@pytest.mark.parametrize("keys", [{"samples": 3}, {"rationale": "dataset", "corrupt": "scrambled"}], ids=str)
def test_any_drawn_condition_is_searched_within_the_budget(plain, keys):
    experiment, asked = plain
    run = selfinstruct.search(experiment, set={"conditions.plain": keys, "search.requests": 900})
    assert run.complete
    assert sum("Dev The" in prompt for prompt in asked) == run.manifest["search"]["requests"] <= 900


def test_a_finished_search_asks_nothing_again_without_its_cache(searchable, server):
    server.answer = scripted(planted_at=2)
    first = selfinstruct.search(searchable)
    server.requests.clear()
    again = selfinstruct.search(searchable, cache_dir="empty")
    assert server.requests == []
    assert again.manifest["search"] == first.manifest["search"]
    assert again.summary.equals(first.summary)
