"""Runs whose answers are decided by the labels' probabilities."""

import math
import re

import pandas
import pytest

import selfinstruct
from selfinstruct import InputError
from selfinstruct.analysis.measures import probability_measures
from selfinstruct.core.types import Example, Reading, Trial
from selfinstruct.models import BACKENDS
from tests.models.listing import listing
from tests.server import LABELS, text_of
from tests.support import pairs, read_rows, write_csv

CONDITIONS = {"text": {"shots": 1}, "likeliest": {"decide": "probability"}, "calibrated": {"decide": "calibrated"}}


def biased(body):
    """It gives the right label twice the weight, and "neutral" five times, so it always says "neutral"."""
    claims = re.findall(r"Claim (\d+)", text_of(body))
    if not claims:
        return listing(body, "Four")
    weights = {f" {label}": 1 for label in ("neutral", "entailment", "contradiction")}
    weights[" neutral"] *= 5
    weights[f" {LABELS[int(claims[-1]) % 3]}"] *= 2
    return listing(body, "The answer is", {token: weight / sum(weights.values()) for token, weight in weights.items()})


@pytest.fixture
def experiment(experiment, server):
    server.answer = biased
    return experiment | {"conditions": CONDITIONS, "baseline": "text", "design": "crossed"}


def summary(run):
    return {row["condition"]: row for row in run.summary.to_dict("records")}


def test_calibration_removes_a_bias_and_costs_no_further_request(experiment, server):
    run = selfinstruct.run(experiment)
    rows = summary(run)
    assert [rows[name]["accuracy"] for name in CONDITIONS] == pytest.approx([1 / 3, 1 / 3, 1])
    assert len(server.requests) == 1 + 2 * 12

    likeliest, calibrated = rows["likeliest"], rows["calibrated"]
    assert likeliest["log_loss"] == pytest.approx(-(2 * math.log(2 / 8) + math.log(10 / 12)) / 3)
    assert likeliest["calibration_error"] == pytest.approx(2 / 3 * 5 / 8 + 1 / 3 * 2 / 12)
    assert (calibrated["mean_confidence"], calibrated["log_loss"]) == pytest.approx((0.5, math.log(2)))
    assert re.search(r"\| calibrated +\| +50\.0 \| +0\.693 \| +50\.0 \|", run.render("md", table="probabilities"))
    assert summary(selfinstruct.report(run.path, scoring="last-word"))["calibrated"]["accuracy"] == 1


def test_only_rows_that_are_decided_so_gain_fields(experiment):
    run = selfinstruct.run(experiment)
    added = {"log_probabilities", "probabilities", "confidence"}
    for row in read_rows(run.path / "responses.jsonl"):
        assert row.keys() & added == (set() if row["condition"] == "text" else added)


def test_a_folder_restores_the_probabilities_that_a_cache_has_lost(experiment, server):
    first = selfinstruct.run(experiment)
    server.requests.clear()
    again = selfinstruct.run(experiment, cache_dir="other")
    assert again.responses.equals(first.responses)
    assert not server.requests


def test_a_run_stops_on_the_calibrated_answers(experiment):
    experiment["data"]["test"] = write_csv("test.csv", pairs(600, "test"))
    conditions = {"likeliest": {"decide": "probability"}, "calibrated": {"decide": "calibrated"}}
    # Before calibration the two are equal, which no number of items here could show within this margin.
    settings = {"design": {"block": 6, "until": "settled"}, "margin": 0.1}
    run = selfinstruct.run(experiment | settings | {"conditions": conditions, "baseline": "likeliest"})
    row = summary(run)["calibrated"]
    assert (row["verdict"], row["accuracy"]) == ("better", 1)
    assert row["n"] < 600


def test_it_is_a_factor_of_a_grid(experiment):
    grid = {"shots": [0, 1], "decide": ["probability", "calibrated"]}
    run = selfinstruct.run(experiment | {"conditions": {"grid": grid}, "baseline": None})
    assert dict(run.summary.groupby("decide").accuracy.mean()) == pytest.approx({"probability": 1 / 3, "calibrated": 1})


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_predict_takes_the_run_s_bias_from_even_one_row(experiment, out):
    run = selfinstruct.run(experiment)
    new = write_csv("new.csv", [{"premise": "A new scene.", "hypothesis": "Claim 2 is made."}])
    labelled = {name: selfinstruct.predict(run, new, condition=name, out=out).iloc[0] for name in CONDITIONS}
    assert "confidence" not in labelled["text"]
    assert (labelled["likeliest"].predicted, labelled["likeliest"].confidence) == ("neutral", pytest.approx(5 / 8))
    assert (labelled["calibrated"].predicted, labelled["calibrated"].confidence) == (LABELS[2], pytest.approx(0.5))
    saved = pandas.read_csv(out) if out.endswith("csv") else pandas.read_parquet(out)
    assert saved.confidence[0] == pytest.approx(0.5)
    assert selfinstruct.export(run, condition="calibrated") == selfinstruct.export(run, condition="text")


def test_each_item_is_decided_among_its_own_options(experiment, server):
    def questions(name):
        options = ['["x", "y"]', '["x", "y", "z"]']
        return [{"question": f"{name} {row}?", "options": options[row % 2], "label": "y"} for row in range(4)]

    server.answer = lambda body: listing(body, "The answer is", {" B": 0.6, " A": 0.2, " C": 0.2}, ".")
    experiment |= {
        "task": {"inputs": ["question"], "options": ["options"]},
        "data": {name: write_csv(f"{name}.csv", questions(name)) for name in ("demos", "test")},
        "conditions": {"text": {"examples": 1, "decide": "probability"}},
    }
    assert sorted(selfinstruct.run(experiment).responses.confidence) == pytest.approx([0.6, 0.6, 0.75, 0.75])


@pytest.mark.parametrize(
    ("change", "condition", "message"),
    [
        ({"task": {"kind": "text", "inputs": ["hypothesis"]}}, {}, "fixed labels or options"),
        ({}, {"samples": 3}, "a vote"),
        ({}, {"choose": "similar"}, "gives each item its own"),
        ({"design": {"block": 1}}, {}, "4 or more items"),
        ({}, {"template": "{% block response %}It is {{ label[:3] }}{% endblock %}"}, "each label by its name"),
        ({"target": {"backend": "own", "model": "any"}}, {}, "its backend gives no probabilities"),
    ],
)
def test_what_cannot_be_decided_is_refused_before_any_request(
    experiment, server, monkeypatch, change, condition, message
):
    class Own(selfinstruct.Backend):
        def generate(self, requests):
            pytest.fail("it was asked")

    monkeypatch.setitem(BACKENDS, "own", Own)
    conditions = {"text": {"rationale": "helper"}, "decided": {"decide": "calibrated", **condition}}
    with pytest.raises(InputError, match=message):
        selfinstruct.run(experiment | change | {"conditions": conditions})
    assert not server.requests


def test_a_server_without_probabilities_is_found_out_before_the_helper_is_paid(experiment, server):
    server.answer = lambda body: None
    experiment["conditions"] = {"text": {"rationale": "helper", "decide": "probability"}}
    selfinstruct.plan(experiment)
    assert not server.requests
    with pytest.raises(InputError, match="gives no log-probabilities"):
        selfinstruct.run(experiment)
    assert len(server.requests) == 1


def test_errors_of_confidence_do_not_cancel_between_bins():
    sure = Reading("a", "a", "a", None, None, 1.0, {"a": 1.0, "b": 0.0})
    torn = Reading("a", "a", "a", None, None, 0.5, {"a": 0.5, "b": 0.5})
    wrong = Trial("", "", Example("", {}, "b"), answer=sure, scores={"correct": False})
    right = Trial("", "", Example("", {}, "a"), answer=torn, scores={"correct": True})
    measures = probability_measures([wrong, right])
    assert measures.calibration_error == 0.75
    assert math.isfinite(measures.log_loss)


def test_a_calibrated_condition_can_be_searched(experiment):
    experiment["data"]["dev"] = write_csv("dev.csv", pairs(24, "dev"))
    experiment |= {"conditions": {"calibrated": {"decide": "calibrated"}}, "baseline": "calibrated"}
    run = selfinstruct.search(experiment | {"search": {"sets": 2, "orders": 1}})
    assert run.summary.accuracy.tolist() == [1, 1]
    first = run.manifest["search"]["rounds"][0]
    assert [right for _, right in first["right"]] == [first["items"]] * 2


@pytest.fixture
def fitted(experiment):
    experiment["data"]["dev"] = write_csv("dev.csv", pairs(24, "dev"))
    conditions = {"text": {}, "fitted": {"decide": "fitted"}, "near": {"decide": "fitted", "choose": "similar"}}
    return experiment | {"conditions": conditions, "design": {"block": 3}}


def test_a_fit_is_stored_and_used_by_report_predict_and_a_saved_program(fitted, server):
    run = selfinstruct.run(fitted)
    assert run.summary.accuracy.tolist() == pytest.approx([1 / 3, 1, 1])
    assert run.responses.query("condition == 'fitted'").prefix.nunique() == 1
    assert sum("The dev scene" in text_of(body) for body in server.requests) == 2 * 24
    server.requests.clear()
    assert selfinstruct.report(run.path).summary.equals(run.summary)
    assert selfinstruct.run(fitted, cache_dir="empty").responses.equals(run.responses)
    assert not server.requests
    for name in ("fitted", "near"):
        assert selfinstruct.predict(run.path, run.items, condition=name).predicted.tolist() == run.items.label.tolist()
        router = selfinstruct.load(selfinstruct.load(run.path, condition=name).save(name))
        assert [router(premise="New.", hypothesis=f"Claim {n}.").predicted for n in range(3)] == list(LABELS)


def test_an_export_says_that_it_lacks_the_fit(fitted, caplog):
    selfinstruct.export(selfinstruct.run(fitted), condition="fitted")
    assert "fitted decision" in caplog.text


def test_a_fit_learns_from_the_development_labels_and_from_no_test_label(fitted):
    write_csv("dev.csv", [row | {"label": "contradiction"} for row in pairs(24, "dev")])
    responses = selfinstruct.run(fitted).responses
    assert set(responses.query("condition != 'text'").predicted) == {"contradiction"}


def test_the_plan_of_a_fit_counts_its_development_requests(fitted, server):
    planned = selfinstruct.plan(fitted).summary.to_send.sum()
    selfinstruct.run(fitted)
    assert planned == len(server.requests) - 1  # one asks whether the server gives probabilities


def test_a_fit_without_development_rows_is_refused(fitted, server):
    with pytest.raises(InputError, match="needs development rows"):
        selfinstruct.run(fitted, set={"data.dev": None})
    assert not server.requests
