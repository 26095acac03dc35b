import json
import re
from pathlib import Path

import pytest

import selfinstruct
from selfinstruct import InputError
from selfinstruct.api.several import report_several
from tests.server import LABELS, text_of
from tests.support import pairs, write_csv


def test_costs_follow_the_counts_with_a_vote_s_samples_and_the_helper_apart(experiment, server):
    experiment["design"] = "crossed"
    priced = server.model(price={"input": 2, "output": 10})
    conditions = {"one": {"rationale": "helper"}, "vote": {"rationale": "helper", "samples": 3}}
    run = selfinstruct.run(experiment | {"target": priced, "helper": priced, "conditions": conditions})
    one, vote = (row for _, row in run.summary.iterrows())
    assert one.prompt_tokens == pytest.approx(vote.prompt_tokens) == run.responses.prompt_tokens.mean()
    assert one.cost_per_1000 == pytest.approx((2 * one.prompt_tokens + 10 * 10) / 1000) == vote.cost_per_1000 / 3
    (helper,) = run.manifest["helpers"]
    assert helper["cost"] == pytest.approx((2 * helper["prompt_tokens"] + 10 * 30) / 1e6)
    assert 0 < one.latency_p50 <= one.latency_p95
    shown = rf"\| one .*\| +{one.cost_per_1000:.2f} \| +{one.latency_p50:.2f} \| +{one.latency_p95:.2f} \|"
    assert re.search(shown, run.render("md", table="cost"))
    assert selfinstruct.run(experiment, out="free").summary.cost_per_1000.isna().all()


def helps_where(helped):
    """A target that says neutral, but is right with rationales on the items that are `helped`."""

    def answer(body):
        number = int(re.findall(r"Claim (\d+)", text_of(body))[-1])
        return LABELS[number % 3] if "Because ground" in text_of(body) and helped(number) else "neutral"

    return answer


def test_each_slice_has_its_own_accuracy_and_verdict(experiment, server):
    write_csv("test.csv", [row | {"genre": "news" if n < 45 else "=tales"} for n, row in enumerate(pairs(90, "test"))])
    server.answer = helps_where(lambda number: number < 45)
    selfinstruct.run(experiment, set={"data.slices": ["genre"]})
    rows = {(row["value"], row["condition"]): row for row in json.loads(Path("results/trial/slices.json").read_text())}
    news, tales = rows["news", "dataset"], rows["=tales", "dataset"]
    assert (news["n"], news["accuracy"], news["verdict"], news["delta"]) == (45, 1, "better", pytest.approx(2 / 3))
    assert (tales["delta"], tales["verdict"], rows["news", "none"]["verdict"]) == (0, "undecided", None)
    write_csv("test.csv", pairs(200, "test"))
    with pytest.raises(InputError, match="'hypothesis' has 200 values"):
        selfinstruct.plan(experiment, set={"data.slices": ["hypothesis"]})


def test_a_slice_that_holds_every_item_has_the_interval_of_the_whole(experiment, server):
    """Also for a prompt without demonstrations, which is the same in every block."""
    write_csv("test.csv", [row | {"genre": "news"} for row in pairs(90, "test")])
    server.answer = lambda body: "neutral"
    experiment["conditions"]["zero"] = {"examples": 0}
    whole = selfinstruct.run(experiment, set={"data.slices": ["genre"], "design": "blocks"}).summary
    rows = json.loads(Path("results/trial/slices.json").read_text())
    assert [row["ci_low"] for row in rows] == pytest.approx(list(whole.ci_low), abs=1e-4)


def test_runs_on_other_data_add_evidence_and_runs_on_the_same_do_not(experiment, server):
    server.answer = helps_where(lambda number: number in (0, 3, 6))
    experiment["design"] = "crossed"
    names = "abcdefghij"
    for name in names:
        data = {
            "demos": write_csv(f"{name}p.csv", pairs(9, name)),
            "test": write_csv(f"{name}.csv", pairs(24, 2 * name)),
        }
        own = selfinstruct.run(experiment | {"data": data}, out=name).summary.iloc[1]
    several = report_several(list(names))
    pooled = several.effects.iloc[0]
    assert (own.verdict, pooled.verdict, pooled.delta) == ("undecided", "better", pytest.approx(own.delta))
    assert list(several.summary.run) == sorted(names * 2)
    assert "“dataset” beats “none”" in several.render("md")
    selfinstruct.run(experiment | {"data": data}, out="twin", set={"target.model": "other"})
    twins = report_several(["j", "twin"])
    assert twins.effects.delta_low[0] == pytest.approx(twins.summary.delta_low[1])
    with pytest.raises(InputError, match="named twice"):
        report_several(["a", "./a"])
