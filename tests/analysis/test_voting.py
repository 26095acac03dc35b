import pytest

import selfinstruct
from selfinstruct import InputError
from selfinstruct.analysis.scoring import scored
from selfinstruct.core.types import Completion, Example, Reading, Response, Trial
from selfinstruct.prompting.reader import Reader
from tests.server import LABELS, error, text_of
from tests.support import SMALL_MODEL, task


@pytest.mark.parametrize(
    "answers, vote, confidence, tied",
    [
        ("abb", "b", 2 / 3, False),
        ("baab", "b", 1 / 2, True),
        ("-cab", "c", 1 / 4, True),
        ("---a", "a", 1 / 4, False),
        ("--", None, 0, False),
    ],
)
def test_the_majority_wins_and_a_tie_goes_to_the_earliest(answers, vote, confidence, tied):
    given = [letter.strip("-") or None for letter in answers]
    voted = Reader(None).vote([Reading(answer, answer, answer, None, None) for answer in given])
    assert (voted.predicted, voted.confidence, voted.tied) == (vote, confidence, tied)


def test_equal_values_vote_together():
    reader = Reader(task("math"), samples=5)
    responses = [Response(Completion(f"The answer is {text}.")) for text in ["3", "3", "1/2", "0.5", r"\frac{2}{4}"]]
    voted = reader.answered(Trial("", "", Example("", {}, "0.5"), responses=responses), {})
    (trial,) = scored([voted], reader.task, "stated")
    assert trial.scores["correct"]
    assert trial.answer.confidence == 3 / 5


@pytest.fixture
def voting(experiment, server):
    server.answer = lambda body: f"The answer is {LABELS[body.get('seed', 0) % 3]}."
    return experiment | {"conditions": {"vote": {"samples": [1, 5]}}, "baseline": "vote[samples=1]"}


def test_the_vote_is_what_is_scored(voting, server):
    run = selfinstruct.run(voting)
    assert sorted(body["temperature"] for body in server.requests) == [0] * 12 + [0.7] * 60
    samples = run.responses.dropna(subset="sample")
    items = [list(rows.predicted) for _, rows in samples.sort_values("sample").groupby("id")]
    majority = [max(answers, key=answers.count) for answers in items]
    row = run.summary.iloc[1]
    assert list(samples.groupby("id").vote.first()) == majority
    assert row.accuracy == pytest.approx((samples.groupby("id").label.first() == majority).mean())
    assert row.accuracy_one_sample == pytest.approx((samples.label == samples.predicted).mean())
    assert row.confidence == pytest.approx(sum(map(list.count, items, majority)) / 60)
    assert (row.n, row.n_paired, row.missing) == (12, 12, 0)
    assert "Votes" in str(run)
    assert selfinstruct.report(run).render("json") == run.render("json")


def test_each_sample_is_cached_on_its_own(voting, server):
    selfinstruct.run(voting | {"conditions": {"a": {"samples": 3}}, "baseline": "a"}, out="three")
    selfinstruct.run(voting | {"conditions": {"a": {"samples": 5}}, "baseline": "a"}, out="five")
    assert len(server.requests) == len({(text_of(body), body["seed"]) for body in server.requests}) == 60


def test_an_item_with_a_failed_sample_has_no_vote_until_it_is_retried(voting, server):
    voting["design"] = "crossed"
    usual, refused = server.answer, []

    def refuse_one_sample(body):
        if "seed" in body and not refused:
            refused.append(body)
        return error(400) if body in refused else usual(body)

    server.answer = refuse_one_sample
    voting["target"]["concurrency"] = 1
    row = selfinstruct.run(voting).summary.iloc[1]
    assert (row.n, row.errors, row.missing) == (11, 1, 0)
    server.answer = usual
    server.requests.clear()
    assert selfinstruct.run(voting).summary.n[1] == 12
    assert server.requests == refused


def test_greedy_samples_are_refused(experiment):
    with pytest.raises(InputError, match=r"conditions\.none\.temperature: at temperature 0"):
        selfinstruct.run(experiment, set={"conditions.none": {"samples": 3, "temperature": 0}})


def test_a_real_model_draws_different_samples(experiment):
    changes = {"conditions": {"a": {"rationale": "dataset", "samples": 4, "temperature": 2}}}
    run = selfinstruct.run(
        experiment | changes, target=f"transformers:{SMALL_MODEL}", limit=1, set={"generation.max_tokens": 10}
    )
    assert run.responses.response.nunique() > 2
