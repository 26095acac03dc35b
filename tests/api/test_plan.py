import itertools

import pytest

import selfinstruct
from tests.server import is_helper
from tests.support import pairs, write_csv


def test_plan_counts_and_prices_without_calling(experiment, server):
    experiment["design"] = "crossed"
    experiment["conditions"]["helper"] = {"rationale": "helper"}
    experiment["target"]["price"] = {"input": 2, "output": 10}
    selfinstruct.run(experiment, limit=4, set={"conditions.helper.rationale": "dummy"})
    plan = selfinstruct.plan(experiment)
    rows = plan.summary.set_index("condition")
    assert len(server.requests) == 12
    assert (list(rows.to_send), list(rows.cached)) == ([3, 8, 8, 12], [0, 4, 4, 0])
    assert rows.expected_cost["none"] == pytest.approx(
        (2 * (rows.shared_tokens + rows.new_tokens)["none"] + 10 * 8 * 256) / 1e6
    )
    assert any("prompt cache may lower it" in sentence for sentence in plan.totals)
    write_csv("test.csv", pairs(300, "test"))
    assert 0.05 < selfinstruct.plan(experiment).detectable_difference < 0.15 < plan.detectable_difference


def test_plan_counts_what_a_run_sends_though_no_rationale_is_written_yet(experiment, server):
    helpers = [server.model(model=name) for name in ("a", "b")]
    numbers = itertools.count()  # equal rationales would make equal prompts, which are sent once
    server.answer = lambda body: f"{body['model']} sees {next(numbers)}." if is_helper(body) else None
    experiment["seeds"] = [0, 1]
    experiment["conditions"] = {
        "zero": {"shots": 0},
        "helped": {"rationale": "helper", "helper": helpers, "corrupt": ["none", "random-rationale"]},
    }
    plan = selfinstruct.plan(experiment)
    assert selfinstruct.run(experiment).complete
    assert plan.summary.to_send.sum() == len(server.requests)
    assert "Not sent, since they duplicate other requests: 12 requests." in str(plan)


@pytest.mark.parametrize("design", ["blocks", "crossed"])
def test_a_large_run_is_estimated_from_a_sample_of_its_items(experiment, server, monkeypatch, design):
    write_csv("test.csv", pairs(1200, "test"))
    write_csv("pool.csv", pairs(300, "pool"))
    experiment["design"] = design
    experiment["conditions"] = {"zero": {"shots": 0}, "helper": {"rationale": "helper"}}
    experiment["baseline"] = "zero"
    exact = selfinstruct.plan(experiment)
    monkeypatch.setattr("selfinstruct.api.plan._SAMPLED_REQUESTS", 400)
    sampled = selfinstruct.plan(experiment)
    assert "estimated from 200 items" in str(sampled)
    assert "estimated from" not in str(exact)
    assert list(sampled.summary.requests[1:]) == [1200, 1200]
    for column in ("to_send", "shared_tokens", "new_tokens"):
        assert list(sampled.summary[column]) == pytest.approx(list(exact.summary[column]), rel=0.1)
    assert sampled.detectable_difference == pytest.approx(exact.detectable_difference, rel=0.1)

    selfinstruct.run(experiment, limit=9, out="elsewhere")
    assert "estimated from" not in str(selfinstruct.plan(experiment))
    with_cached_rationales = selfinstruct.plan(experiment | {"target": server.model(model="another")})
    assert "estimated from" not in str(with_cached_rationales)
