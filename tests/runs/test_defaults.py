"""Under default settings, no verdict, gate, choice or bill goes beyond its evidence."""

import json
import random
import re
import shutil
import sqlite3
import time
from pathlib import Path

import openpyxl
import pytest

import selfinstruct
from selfinstruct import InputError, RunError
from selfinstruct.experiment.load import load
from tests.server import LABELS, completion, error, is_helper, text_of
from tests.support import ROOT, command_line, pairs, saved, write_csv


def claim(body):
    return int(re.findall(r"Claim (\d+)", text_of(body))[-1])


def has_rationales(body):
    return "Because ground" in text_of(body)


def answer_with(body, accuracy):
    """Right for this share of the prompts."""
    is_right = random.Random(text_of(body)).random() < accuracy
    return f"The answer is {LABELS[(claim(body) + (not is_right)) % 3]}."


def by_condition(without, with_rationales):
    return lambda body: answer_with(body, with_rationales if has_rationales(body) else without)


def words(text):
    return " ".join(text.split())


@pytest.fixture
def larger(experiment):
    write_csv("pool.csv", pairs(300, "pool"))
    write_csv("test.csv", pairs(150, "test"))
    return experiment


# Verdicts


def test_blocks_are_the_default_and_the_shipped_tables_use_them(larger):
    assert selfinstruct.run(larger).summary.draws.min() > 12
    assert all(load(f"table{number}").experiment.design for number in range(1, 6))


@pytest.mark.parametrize("design", ["blocks", "crossed"])
def test_a_limit_samples_a_sorted_file(larger, design):
    rows = [row | {"premise": row["hypothesis"]} for row in pairs(300, "test")]
    write_csv("test.csv", sorted(rows, key=lambda row: row["label"]))
    assert selfinstruct.run(larger | {"design": design}, limit=60).items.label.value_counts().min() > 10


@pytest.mark.parametrize("case", ["many draws", "one draw", "small pool", "fixed"])
def test_a_finding_says_when_it_is_about_its_demonstrations(larger, server, case):
    fixed = {
        "rationale": "dataset",
        "choose": {"ids": [selfinstruct.rationales(larger, sheet="ids.csv").summary.id[0]]},
    }
    changes = {
        "one draw": {"design": "crossed"},
        "small pool": {"design.pool": 9},
        "fixed": {"conditions.dataset": fixed},
    }
    server.answer = lambda body: answer_with(body, 0.9 if "Because" in text_of(body) else 0.4)
    printed = words(selfinstruct.run(larger, set=changes.get(case)).render())
    scope = re.search(r"“dataset” beats “none” by [\d.]+ points on \d+ items(.*?)\.", printed)[1]
    assert scope == ("" if case == "many draws" else ", for these demonstrations only")


def test_a_difference_has_one_interval_and_people_read_no_p_value(larger):
    larger["conditions"] |= {"dummy": {"rationale": "dummy"}, "more": {"shots": 2}}
    run = selfinstruct.run(larger | {"margin": 18})
    for row in run.summary.dropna(subset="verdict").itertuples():
        is_within = max(-row.delta_low, row.delta_high) < 0.18
        by_eye = (
            "better"
            if row.delta_low > 0
            else "worse"
            if row.delta_high < 0
            else "equivalent"
            if is_within
            else "undecided"
        )
        assert row.verdict == by_eye
    for text in (run.render(), run.render("latex"), (run.path / "report.html").read_text()):
        assert not re.search(r"corr(\.|ected) p|p-value|Ruled out", text)


def test_the_advice_on_items_comes_true_under_the_first_plan(larger, server):
    write_csv("test.csv", pairs(1500, "test"))
    server.answer = by_condition(0.8, 0.8)
    first = selfinstruct.run(larger | {"margin": 15}, limit=64)
    row = first.summary.iloc[1]
    assert row.verdict == "undecided"
    assert f"About {int(row.more_items)} more items " in words(first.render())
    second = selfinstruct.run(larger | {"margin": 15}, limit=64 + int(row.more_items))
    assert second.summary.verdict[1] == "equivalent"
    assert second.manifest["plan"] == first.manifest["plan"] | {"reported": [64]}


def test_a_new_seed_gets_a_plan_with_less_error_to_spend(larger):
    assert selfinstruct.run(larger).manifest["plan"]["extensions"] == 0
    for _ in range(2):
        assert selfinstruct.run(larger | {"seeds": [0, 1]}).manifest["plan"]["extensions"] == 1


@pytest.fixture
def stopped(larger, server):
    """`dataset` stops at once, while `none` goes on beside `dummy`."""
    write_csv("test.csv", pairs(300, "test"))
    server.answer = by_condition(0.45, 1)
    larger["conditions"]["dummy"] = {"rationale": "dummy"}
    return larger | {"design": {"until": "settled"}}


def test_an_early_stop_is_marked_and_shows_both_accuracies_on_its_items(stopped):
    run = selfinstruct.run(stopped)
    none, dataset, _ = run.summary.itertuples()
    shared = run.responses[run.responses.id.isin(run.responses.query("condition == 'dataset'").id)]
    on_shared = shared.query("condition == 'none'").correct.mean()
    assert dataset.n < none.n
    assert dataset.baseline_accuracy_paired == pytest.approx(on_shared)
    assert re.search(rf"100.0 vs {100 * on_shared:.1f} .* better \(early stop\)", run.render("md"))


def test_compare_counts_the_items_that_were_paired(stopped):
    del stopped["conditions"]["dummy"]
    run = selfinstruct.run(stopped, out="a")
    assert f"Paired on {run.summary.n[0]} items" in selfinstruct.compare(
        run, selfinstruct.run(stopped, out="b")
    ).render("md")
    assert run.summary.n[0] < 300


def test_compare_and_a_joint_report_say_when_rationales_differ(experiment, server):
    experiment["conditions"]["dataset"] = {"rationale": "helper"}
    runs = []
    for name in ("a", "b"):
        server.answer = lambda body, name=name: f"Reason {name} holds." if is_helper(body) else None
        runs.append(selfinstruct.run(experiment, out=name, cache_dir=f"cache-{name}"))
    for result in (selfinstruct.compare(*runs), selfinstruct.report(*runs)):
        assert re.search(r"in dataset, the rationales of \d+ demonstrations differ", result.render("md"))


def test_a_helper_that_is_added_later_replaces_demonstrations_in_the_stored_conditions(larger, server):
    failing = selfinstruct.run(larger).demos.inputs[0]["hypothesis"]
    server.answer = lambda body: "Sorry, no." if is_helper(body) and failing in text_of(body) else None
    run = selfinstruct.run(larger, set={"conditions.helper.rationale": "helper"})
    assert list(run.summary.n) == [150] * 3
    assert set(run.demos.groupby(["draw", "position"]).id.nunique()) == {1}


def test_a_replacement_is_a_row_that_a_person_s_sheet_has(larger, server):
    sheet = selfinstruct.rationales(larger, sheet="mine.csv").summary.assign(rationale="Mine.")
    sheet.to_csv("mine.csv")
    server.answer = lambda body: "Sorry, no." if is_helper(body) and sheet.hypothesis[0] in text_of(body) else None
    larger["conditions"] = {"mine": {"rationale": {"file": "mine.csv"}}, "helper": {"rationale": "helper"}}
    run = selfinstruct.run(larger)
    assert run.complete
    assert set(run.demos.id) == set(sheet.id[1:])


# The token cap


def long_winded(needed, most=None):
    """With rationales it is always right, but for every other item only after so many tokens."""

    def answer(body):
        if most and body["max_tokens"] > most:
            return error(400, f"max_tokens may be at most {most}")
        if has_rationales(body) and claim(body) % 2 and body["max_tokens"] < needed:
            return completion(body, "Let me think about", "length")
        return answer_with(body, 1 if has_rationales(body) else 0.8)

    return answer


@pytest.mark.parametrize("needed", [300, 5000])
def test_a_default_cap_decides_no_verdict(larger, server, needed):
    server.answer = long_winded(needed)
    run = selfinstruct.run(larger)
    assert (run.summary.verdict[1], run.summary.accuracy[1], run.summary.cut_off[1]) == ("better", 1, 0)
    sent = len(server.requests)
    shutil.rmtree("cache")
    assert selfinstruct.run(larger).responses.equals(run.responses)
    assert len(server.requests) == sent
    labelled = selfinstruct.predict(run, "pool.csv", condition="dataset")
    assert list(labelled.predicted) == list(labelled.label)


@pytest.mark.parametrize(("changes", "most"), [({"generation.max_tokens": 256}, None), ({}, 256)])
def test_a_cap_that_the_user_or_the_provider_set_is_named_in_the_finding(larger, server, changes, most):
    server.answer = long_winded(300, most)
    run = selfinstruct.run(larger, set=changes)
    assert run.complete
    assert re.search(
        r"is worse than “none” by [\d.]+ points on \d+ items, but responses that were cut off", words(run.render())
    )
    sent = len(server.requests)
    selfinstruct.run(larger, set=changes, out="again")
    assert len(server.requests) == sent


def test_a_reasoning_model_gets_room_as_helper_and_target(experiment, server):
    server.answer = lambda body: completion(body, "", "length") if body["max_tokens"] < 1000 else None
    run = selfinstruct.run(experiment, set={"conditions.dataset.rationale": "helper"})
    assert run.complete
    assert list(run.summary.unanswered) == [0, 0]


STEPS = (
    "Work out what the premise says about the weather, and who stands outside in it.",
    "Compare that with each claim of the hypothesis, taking them one by one.",
    "Check again whether anything was missed, such as a colour, place or number.",
)


@pytest.mark.parametrize(
    "text",
    ["neutral, and so on, " * 50, "".join(f"Step {n}: {STEPS[n % 3]}\n" for n in range(60))],
    ids=["words", "steps"],
)
def test_a_response_that_loops_is_not_asked_for_again(experiment, server, text):
    server.answer = lambda body: completion(body, text, "length")
    selfinstruct.run(experiment)
    assert {body["max_tokens"] for body in server.requests} == {256}


# No answers


def test_conditions_that_answer_nothing_get_no_verdict(experiment, server):
    server.answer = lambda body: "Hm."
    run = selfinstruct.run(experiment | {"margin": 100})
    assert run.summary.verdict.isna().all()
    assert "none gave no answer in 12 of 12 responses" in words(run.render())


@pytest.mark.parametrize(
    ("changes", "reply", "advice"),
    [
        ({}, ("Hm.", "stop"), "`task.labels`"),
        ({"generation.max_tokens": 9}, ("", "length"), "Raise `generation.max_tokens`"),
        ({"target.generation.max_tokens": 9}, ("Well,", "length"), "Raise `target.generation.max_tokens`"),
    ],
)
def test_a_target_that_answers_nothing_is_stopped_early(larger, server, changes, reply, advice):
    server.answer = lambda body: completion(body, *reply)
    run = selfinstruct.run(larger, set=changes)
    assert not run.complete
    assert advice in run.manifest["problems"][0]
    assert len(server.requests) == 24


# Which model answered


def serving(name, accuracy):
    return lambda body: completion(body, answer_with(body, accuracy)) | {"model": name}


def test_two_models_are_never_mixed(larger, server):
    server.answer = serving("old", 0.97)
    assert "which answered as old" in selfinstruct.run(larger).render("md")
    server.answer = serving("new", 0.5)
    for out in ("results/trial", "elsewhere"):
        run = selfinstruct.run(larger, set={"conditions.dummy.rationale": "dummy"}, out=out)
        assert "now answers as 'new'" in run.manifest["problems"][0]
        assert set(run.responses.model) == {"old"}


def test_a_gated_or_overwritten_run_checks_who_answers_now(larger, server):
    command = ("run", saved(larger), "--fail-under", 90)
    server.answer = serving("old", 0.97)
    command_line(*command)
    command_line(*command, "--overwrite")
    assert len(server.requests) == 300 + 1
    server.answer = serving("new", 0.5)
    with pytest.raises(RunError, match="now answers as 'new'"):
        command_line(*command)
    command_line(*command, "--overwrite", exit_code=3)
    assert set(selfinstruct.report("trial").responses.model) == {"new"}
    sent = len(server.requests)
    server.answer = serving("old", 0.97)
    command_line(*command, "--overwrite")
    assert len(server.requests) == sent + 1


def test_a_gate_does_not_trust_cached_responses_of_an_unknown_model(experiment, server):
    server.answer = serving("old", 1)
    selfinstruct.run(experiment, out="first")
    with sqlite3.connect("cache/completions.sqlite") as cache:  # as earlier releases stored them
        cache.execute("UPDATE completions SET completion = json_remove(completion, '$.model')")
    server.answer = serving("new", 0)
    command_line("run", saved(experiment), "--fail-under", 90, exit_code=3)


def test_overwriting_does_not_refill_the_cache_from_the_folder(experiment, server):
    selfinstruct.run(experiment)
    shutil.rmtree("cache")
    selfinstruct.run(experiment, overwrite=True)
    assert len(server.requests) == 2 * 24


def test_predict_refuses_another_model_behind_the_same_name(experiment, server):
    server.answer = serving("old", 1)
    run = selfinstruct.run(experiment)
    server.answer = serving("new", 1)
    with pytest.raises(RunError, match="now answers as 'new'"):
        selfinstruct.predict(run, "pool.csv")


# Warnings


def test_a_warning_about_the_data_reaches_every_report(larger):
    write_csv(
        "test.csv", [row | {"hypothesis": f"{row['hypothesis']} It is {row['label']}."} for row in pairs(60, "t")]
    )
    printed = command_line("run", saved(larger))
    stored = selfinstruct.report("trial")
    for text in (printed, stored.render("md"), (stored.path / "report.html").read_text()):
        assert "so a model may just copy it" in words(text)


# Gates


def test_a_gate_fails_a_second_target_that_is_worse(larger, server):
    server.answer = lambda body: answer_with(body, 0.95 if body["model"] == "scripted" else 0.1)
    larger["target"] = [server.model(), server.model(model="weak")]
    command_line("run", saved(larger), "--fail-if", "worse", exit_code=3)


def test_a_paused_run_passes_no_gate(larger):
    larger["design"] = {"until": "settled", "pause_after": 80}
    command_line("run", saved(larger), "--fail-if", "worse", exit_code=1)


def test_a_gate_fails_a_condition_that_met_few_of_its_items(caplog):
    shutil.copytree(ROOT / "tests/stored/version-3/run", "run")
    rows = [json.loads(line) for line in Path("run/responses.jsonl").read_text().splitlines()]
    command_line("report", "run", "--fail-if", "worse")
    kept = [row for row in rows if row["condition"] == "none" or row["draw"] == 0]
    Path("run/responses.jsonl").write_text("".join(json.dumps(row) + "\n" for row in kept))
    manifest = json.loads(Path("run/manifest.json").read_text())
    Path("run/manifest.json").write_text(json.dumps(manifest | {"responses": len(kept)}))
    command_line("report", "run", "--fail-if", "worse", exit_code=3)
    assert "answered only 3 of 6 items" in caplog.text


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [
        ({"a": {"shots": [1, 2]}, "b": {"shots": [1, 2, 3], "rationale": "dataset"}}, "is compared with nothing"),
        ({"a": {}, "b": {"shots": 2}, "c": {"rationale": {"file": "no.csv"}, "optional": True}}, "was skipped"),
    ],
)
def test_a_gate_fails_a_condition_that_was_not_compared(experiment, conditions, cause, caplog):
    command_line("run", saved(experiment | {"conditions": conditions}), "--fail-if", "worse", exit_code=3)
    assert cause in caplog.text


def test_a_gate_fails_a_prompt_that_stops_answering(experiment, server):
    server.answer = lambda body: "Hm." if has_rationales(body) else None
    command_line("run", saved(experiment), "--fail-if", "worse", exit_code=3)


def test_compare_s_gate_fails_a_condition_without_a_partner(experiment, caplog):
    selfinstruct.run(experiment, out="a")
    selfinstruct.run(experiment, out="b", set={"conditions.dummy.rationale": "dummy"})
    command_line("compare", "a", "a", "--fail-if", "worse")
    command_line("compare", "a", "b", "--fail-if", "worse", exit_code=3)
    assert "'dummy' on openai:scripted, of the second run, was compared with nothing" in caplog.text


def test_an_early_stop_passes_a_threshold_only_if_its_interval_does(stopped, server, caplog):
    del stopped["conditions"]["dummy"]
    row = selfinstruct.run(stopped).summary.iloc[1]
    command_line("report", "trial", "--fail-under", 100 * row.ci_low - 1)
    command_line("report", "trial", "--fail-under", 100 * row.accuracy - 1, exit_code=3)
    assert "stopped early" in caplog.text


# Choosing a prompt


@pytest.mark.parametrize(("with_rationales", "chosen"), [(0.74, "none"), (1, "dataset")])
def test_predict_takes_the_cheapest_prompt_that_is_not_beaten(larger, server, with_rationales, chosen):
    server.answer = by_condition(0.7, with_rationales)
    run = selfinstruct.run(larger)
    assert selfinstruct.predict(run, run.items.head(2)).attrs["condition"] == chosen


def test_a_search_s_winner_that_lost_its_test_is_not_taken(larger, server):
    Path("production.txt").write_text("In production: {premise} {hypothesis}")
    larger["data"]["dev"] = write_csv("dev.csv", pairs(12, "dev"))
    larger["conditions"] = {"production": {"prompt": "production.txt"}, "helper": {"rationale": "helper"}}
    server.answer = lambda body: (
        None if is_helper(body) else answer_with(body, 1 if "production" in text_of(body) else 0.5)
    )
    run = selfinstruct.search(larger | {"search": {"candidates": 1, "sets": 2, "orders": 1, "requests": 24}})
    assert selfinstruct.predict(run, run.items.head(2)).attrs["condition"] == "production"
    assert selfinstruct.export(run) == selfinstruct.export(run, condition="production")
    assert "Keep “production”" in run.render()


def test_an_incomplete_run_chooses_no_prompt(experiment, server):
    server.answer = lambda body: error(400) if has_rationales(body) and claim(body) > 1 else None
    with pytest.raises(InputError, match="not complete"):
        selfinstruct.predict(selfinstruct.run(experiment), "pool.csv")


def test_predict_leaves_no_sheet_unlabelled(experiment):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("May")):
        sheet.append(["premise", "hypothesis"])
        sheet.append(["A scene.", "Claim 1."])
    book.save("new.xlsx")
    with pytest.raises(InputError, match="the rows of 'May'"):
        selfinstruct.predict(selfinstruct.run(experiment), "new.xlsx")


# Money


def test_search_and_predict_give_their_estimate_first(experiment, server, caplog):
    caplog.set_level("INFO", "selfinstruct")
    said = []
    server.answer = lambda body: said.append(caplog.text)
    experiment["data"]["dev"] = write_csv("dev.csv", pairs(12, "dev"))
    experiment |= {"conditions": {"a": {"rationale": "helper"}}, "search": {"candidates": 1, "requests": 60}}
    assert "The search would send" in selfinstruct.plan(experiment).render("md")
    run = selfinstruct.search(experiment)
    assert "The search would send" in said[0]
    said.clear()
    selfinstruct.predict(run, "pool.csv")
    assert "This will take 30 requests with about" in said[0]


def test_a_helper_that_never_solves_is_stopped_early(larger, server):
    server.answer = lambda body: "No idea." if len(body["messages"]) == 1 else None
    larger["conditions"]["dataset"] = {"rationale": "helper", "helper_sees": "question"}
    assert not selfinstruct.run(larger).complete
    assert sum(len(body["messages"]) == 1 for body in server.requests) == 12 * 3


@pytest.mark.parametrize("until", ["end", "best"])
def test_a_run_that_is_out_of_budget_is_told_to_raise_the_budget(larger, server, until):
    write_csv("test.csv", pairs(1500, "test"))
    server.answer = by_condition(0.7, 0.75)
    run = selfinstruct.run(larger | {"design": {"until": until}, "margin": 10, "budget": {"tokens": 50_000}}, limit=200)
    for result in (run, selfinstruct.report(run.path)):
        assert "raise `budget`" in words(result.render())
        assert "`limit`" not in result.render()


def test_requests_that_time_out_count_toward_the_budget(experiment, server):
    server.answer = lambda body: time.sleep(0.5)
    run = selfinstruct.run(experiment | {"budget": {"tokens": 1000}}, target=server.model(timeout=0.1, concurrency=1))
    assert "budget is used up" in run.manifest["problems"][0]
    assert len(server.requests) <= 3


@pytest.mark.parametrize("target", ["openai:m", "transformers:m", "mine:m"])
def test_a_money_budget_needs_a_price(experiment, target):
    with pytest.raises(InputError, match="needs a `price`"):
        selfinstruct.run(experiment | {"budget": {"money": 1}, "target": target, "helper": None})


def test_a_target_given_by_name_keeps_the_file_s_settings_or_says_what_it_drops(experiment, server, caplog):
    experiment["target"] |= {"extra_body": {"reasoning_effort": "low"}, "price": {"input": 1, "output": 1}}
    selfinstruct.run(experiment, target="openai:other")
    assert {(body["model"], body["reasoning_effort"]) for body in server.requests} == {("other", "low")}
    assert "are dropped: price." in caplog.text
    load(experiment, {"target": "transformers:other"})
    assert "are dropped: base_url, extra_body, price." in caplog.text


def test_a_gateway_s_key_does_not_go_to_openai_s_host(experiment, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "the gateway's")
    monkeypatch.setattr("selfinstruct.models.api.backend.OpenAI.generate", lambda *_: pytest.fail("it was sent"))
    shared = saved(experiment | {"target": server.model(base_url="https://api.openai.com/v1")})
    with pytest.raises(InputError, match=r"--allow-host api\.openai\.com"):
        selfinstruct.run(shared)
