import json
import random
import re
import statistics
from collections import Counter
from pathlib import Path
from typing import ClassVar

import pytest

import selfinstruct
from selfinstruct import InputError
from selfinstruct.corpus.split import shuffled_clusters
from selfinstruct.experiment.load import load
from selfinstruct.models import BACKENDS
from selfinstruct.reports.document import condition_lines
from selfinstruct.reports.plots import plots
from selfinstruct.runs.blocks import deal
from tests.server import LABELS, error, is_helper, text_of
from tests.support import command_line, pairs, read_rows, write_csv


class Scripted(selfinstruct.Backend):
    """As a target it is right 50% of the time, or 80% with the data set's rationales."""

    events: ClassVar[list] = []
    requests: ClassVar[list] = []
    stop_after = None
    is_loaded = False

    def load(self):
        if not self.is_loaded:
            self.events.append(f"load {self.model.model}")
        self.is_loaded = True

    def close(self):
        self.is_loaded = False

    def generate(self, requests):
        for index, request in enumerate(requests):
            if self.events.count("request") == self.stop_after:
                raise KeyboardInterrupt
            self.events.append("request")
            self.requests.append(request)
            yield index, selfinstruct.Completion(self.text(request))

    def text(self, request):
        prompt = str(request.prompt.messages)
        number = int(re.findall(r"Claim (\d+)", prompt)[-1])
        if "Correct answer" in prompt:
            return f"Clue {number} holds."
        dice = random.Random(f"{self.model.model} {prompt} {request.sampling.sample}")
        is_right = dice.random() < (0.8 if "Because ground" in prompt else 0.5)
        return f"The answer is {LABELS[(number + (not is_right)) % 3]}."


@pytest.fixture
def blocks(experiment, monkeypatch):
    monkeypatch.setitem(BACKENDS, "scripted", Scripted)
    monkeypatch.setattr(Scripted, "events", [])
    monkeypatch.setattr(Scripted, "requests", [])
    write_csv("test.csv", pairs(120, "test"))
    return experiment | {"design": {"block": 6}, "target": "scripted:target", "helper": "scripted:helper"}


@pytest.fixture
def settling(blocks):
    write_csv("test.csv", pairs(900, "test"))
    write_csv("pool.csv", pairs(900, "pool"))
    conditions = blocks["conditions"] | {"helper": {"rationale": "helper"}}
    return blocks | {"design": {"until": "settled"}, "margin": 15, "conditions": conditions}


def sent():
    return Scripted.events.count("request")


def test_each_block_has_its_own_draw_which_all_conditions_share(blocks):
    run = selfinstruct.run(blocks | {"seeds": [0, 1]})
    responses, demos = run.responses, run.demos
    assert set(responses.groupby(["condition", "seed", "id"]).size()) == {1}
    assert len(responses) == 2 * 2 * 120
    assert set(responses.groupby(["seed", "id"]).draw.nunique()) == set(responses.groupby("draw").seed.nunique()) == {1}
    assert set(demos.groupby(["draw", "position"]).id.nunique()) == {1}
    assert demos.groupby("draw").id.apply(tuple).nunique() > 35
    clusters = {item["id"]: item["cluster"] for item in read_rows("results/trial/items.jsonl")}
    assert set(responses.groupby(["seed", responses.id.map(clusters)]).draw.nunique()) == {1}
    first, second = (set(rows.groupby("draw").id.apply(frozenset)) for _, rows in responses.groupby("seed"))
    assert set(map(len, first)) <= set(range(6, 10))
    assert len(first & second) < 12
    assert list(run.summary.draws) == [len(first) + len(second)] * 2
    for row in range(0, len(responses), 37):
        shown = demos[(demos.draw == responses.draw[row]) & (demos.condition == responses.condition[row])]
        assert all(inputs["hypothesis"] in str(run.prompt(row).prefix) for inputs in shown.inputs)
    assert selfinstruct.report("trial").render("json") == run.render("json")


def dealt(names, limit, size, seed):
    """Each item's block, by the block's first item."""
    items = [selfinstruct.Example(name, {}, "", cluster=name, key=name) for name in names]
    return {item.id: block[0].id for block in deal(shuffled_clusters(items), limit, size, seed) for item in block}


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("size", [1, 2, 8, 32])
def test_blocks_have_about_their_size_and_neither_a_higher_limit_nor_a_new_item_reshuffles_them(size, seed):
    names = [f"item {number}" for number in range(600)]
    whole = dealt(names, 600, size, seed)
    sizes = Counter(whole.values()).values()
    assert sorted(whole) == sorted(names)
    assert size / 2 <= min(sizes) <= max(sizes) <= 1.5 * size
    assert statistics.mean(sizes) == pytest.approx(size, rel=0.2)
    for limit in (1, 7, 100, 333):
        head = dealt(names, limit, size, seed)
        assert len(head) == limit
        assert head.items() <= whole.items()
    moved = [len(whole.items() - dealt([*names, f"new {n}"], 601, size, seed).items()) for n in range(40)]
    assert statistics.mean(moved) < 4


@pytest.mark.parametrize("change", [{"data.limit": 77}, {"seeds": [2, 0, 1]}, {"conditions.dummy.rationale": "dummy"}])
def test_a_run_is_extended_and_keeps_every_response(blocks, change):
    blocks["seeds"] = [0, 1]
    before = selfinstruct.run(blocks, limit=40).responses
    after = selfinstruct.run(blocks, limit=40, set=change).responses
    assert set(before.key) < set(after.key)
    assert sent() == after.key.nunique()


@pytest.mark.parametrize("change", [{"design.block": 9}, {"design": "crossed"}, {"design.pool": 9}])
def test_other_blocks_are_another_run(blocks, change):
    selfinstruct.run(blocks, limit=12)
    with pytest.raises(InputError, match="other settings:\n  design"):
        selfinstruct.run(blocks, limit=12, set=change)


def test_conditions_stop_when_settled_and_models_seldom_swap(settling, caplog):
    caplog.set_level("INFO", "selfinstruct")
    run = selfinstruct.run(settling)
    none, dataset, helper = (row for _, row in run.summary.iterrows())
    assert run.complete
    assert (dataset.verdict, helper.verdict) == ("better", "equivalent")
    assert dataset.n < helper.n == none.n < 900
    assert list(run.summary.missing) == [0] * 3
    assert caplog.text.count("Still undecided") >= 4
    assert Scripted.events.count("load target") <= 2
    assert caplog.text.count("dataset") < caplog.text.count("helper")
    assert re.search(
        r"“helper” is equivalent to “none” on \d+ items: .* within the margin of 15 points", run.render("md")
    )
    before = sent()
    assert selfinstruct.run(settling).render("json") == run.render("json")
    assert sent() == before


@pytest.mark.parametrize("until", ["settled", "end"])
def test_every_report_says_when_accuracies_rest_on_different_items(settling, until, monkeypatch):
    monkeypatch.setattr("selfinstruct.reports.page.plots", plots)
    Path("trial.yaml").write_text(json.dumps(settling | {"design": {"until": until}}))
    printed = command_line("run", "trial.yaml", "--limit", 300)
    run = selfinstruct.report("trial")
    page = (run.path / "report.html").read_text()
    figure = page[page.index("<figcaption") : page.index("</figure>")]
    ranked = [line.condition for line in condition_lines(run._results)[0]]
    counts = [str(count) for count in run.summary.set_index("condition").n[ranked]]
    assert re.findall(r">(\d+) items<", figure) == counts * 2  # for a desktop and a phone
    assert re.findall(r"^ *(?:none|dataset|helper) +(\d+) ", printed, re.M) == (counts if until == "settled" else [])
    for text in (figure, printed, run.render("md")):
        assert ("only the items that both sides have" in " ".join(text.split())) == (until == "settled")


@pytest.mark.parametrize("share_done", [0.3, 0.6, 0.9])
@pytest.mark.parametrize("keeps_folder", [True, False])
def test_a_broken_run_ends_as_an_unbroken_one(settling, monkeypatch, share_done, keeps_folder):
    """Without its folder's last save, a run is as `kill -9` leaves it."""
    unbroken = selfinstruct.run(settling, out="unbroken", cache_dir="other")
    total = sent()
    with monkeypatch.context() as broken, pytest.raises(KeyboardInterrupt):
        broken.setattr(Scripted, "stop_after", total + int(share_done * total))
        selfinstruct.run(settling)
    resumed = selfinstruct.run(settling, overwrite=not keeps_folder)
    assert resumed.render("json") == unbroken.render("json")
    assert resumed.responses.equals(unbroken.responses)
    since = Scripted.requests[total:]
    assert len(set(since)) == len(since) > share_done * total


def test_a_paused_run_goes_on_to_end_as_an_unbroken_one(settling):
    unbroken = selfinstruct.run(settling, out="unbroken", cache_dir="other")
    total = sent()
    paused = selfinstruct.run(settling, set={"design.pause_after": 120})
    reached = max(look for look in paused.manifest["plan"]["looks"] if look <= 120)
    assert paused.complete
    assert paused.summary.n.max() == reached < unbroken.summary.n.max()
    assert f"paused, with some comparisons undecided after {reached} of 900 items" in paused.render("md")
    resumed = selfinstruct.run(settling)
    assert resumed.render("json") == unbroken.render("json")
    assert "paused" not in resumed.render("md")
    since = Scripted.requests[total:]
    assert len(set(since)) == len(since)
    # How far ahead the helper has written depends on where the run paused.
    assert {request for request in set(since) ^ set(Scripted.requests[:total]) if request.prompt.prefix.turns} == set()
    assert selfinstruct.run(settling, set={"design.pause_after": 1}).responses.equals(unbroken.responses)


def test_only_a_run_that_settles_can_pause(blocks):
    with pytest.raises(InputError, match=r"design.pause_after: only a run with `until: settled`"):
        selfinstruct.run(blocks, set={"design.pause_after": 50})


def test_a_settled_run_keeps_its_responses_when_a_looser_margin_would_stop_sooner(settling):
    first = selfinstruct.run(settling).responses
    assert selfinstruct.run(settling | {"margin": 40}).responses.equals(first)


def test_a_demonstration_that_the_helper_fails_on_is_replaced_in_all_conditions(blocks, server):
    blocks |= {"helper": server.model(), "conditions": {"none": {}, "helper": {"rationale": "helper"}}}
    drawn = selfinstruct.run(blocks, out="sound", cache_dir="other").demos
    server.answer = lambda body: "Sorry, no." if "Claim 3 is" in text_of(body) else None
    run = selfinstruct.run(blocks)
    assert "Claim 3 is" in str(list(drawn.inputs))
    assert "Claim 3 is" not in str(list(run.demos.inputs))
    assert run.complete
    assert list(run.summary.n) == [120, 120]
    assert set(run.demos.groupby(["draw", "position"]).id.nunique()) == {1}


@pytest.mark.parametrize(
    "answer",
    [lambda body: "Sorry, no.", lambda body: error(400) if "Claim 3 is" in text_of(body) else None],
    ids=["all unusable", "one request failed"],
)
def test_a_hopeless_or_unreachable_helper_leaves_the_run_incomplete(blocks, server, answer):
    server.answer = answer
    run = selfinstruct.run(blocks | {"helper": server.model(), "conditions": {"a": {}, "b": {"rationale": "helper"}}})
    assert not run.complete
    assert run.manifest["problems"][0].startswith("Not run: b (draw ")


def test_a_capped_pool_keeps_a_sheet_short(blocks):
    assert len(selfinstruct.rationales(blocks, sheet="long.csv").summary) > 20
    blocks["design"]["pool"] = 9
    rows = selfinstruct.rationales(blocks, sheet="mine.csv").summary.assign(rationale="Mine.")
    rows.to_csv("mine.csv")
    run = selfinstruct.run(blocks, set={"conditions.mine.rationale": {"file": "mine.csv"}})
    assert run.complete
    assert run.demos.id.nunique() == len(rows) == 9
    assert "capped at 9 rows" in run.render("md")
    with pytest.raises(InputError, match=r"too few for 4 shots.*design\.pool"):
        selfinstruct.plan(blocks, set={"conditions.none.shots": 4})


def test_votes_ablations_and_plan(blocks):
    blocks["conditions"] |= {"vote": {"samples": 3}, "moved": {"rationale": "helper", "corrupt": "random-rationale"}}
    plan = selfinstruct.plan(blocks)
    run = selfinstruct.run(blocks)
    assert plan.summary.to_send.sum() == sent()
    assert "The helper gets" in plan.render("md")
    assert list(run.summary.n) == [120] * 4
    assert run.summary.confidence.notna().sum() == 1


def test_a_batch_serves_each_round(settling, server):
    server.answer = lambda body: None if is_helper(body) else "neutral"
    run = selfinstruct.run(settling | {"margin": 8}, target=server.model(batch=True), limit=200)
    assert set(run.summary.verdict.dropna()) == {"equivalent"}
    assert len(server.batches) > 1


def test_export_names_a_draw(blocks):
    run = selfinstruct.run(blocks, limit=24)
    row = 20
    item = next(item for item in read_rows("results/trial/items.jsonl") if item["id"] == run.responses.id[row])
    template = json.loads(command_line("export", "trial", "--condition", "none", "--draw", run.responses.draw[row]))
    assert [m | {"content": m["content"].format(**item["inputs"])} for m in template] == run.prompt(row).messages
    assert json.loads(selfinstruct.export(run, condition="none", item=item["id"])) == run.prompt(row).messages
    assert json.loads(selfinstruct.export(run, condition="none")) != template


def test_compare_pairs_blocks_with_blocks_and_with_a_crossed_run(blocks):
    selfinstruct.run(blocks, out="a")
    for name, design in (("b", blocks["design"]), ("c", "crossed")):
        selfinstruct.run(blocks | {"design": design, "conditions": {"none": {"rationale": "dataset"}}}, out=name)
        row = selfinstruct.compare("a", name).summary.iloc[0]
        assert (row.verdict, row.n_paired) == ("better", 120)


def test_a_grid_s_effects_are_pooled(blocks):
    conditions = {"none": {"shots": [1, 2]}, "why": {"shots": [1, 2], "rationale": ["dataset", "dummy"]}}
    run = selfinstruct.run(blocks | {"conditions": conditions, "target": ["scripted:a", "scripted:b"]})
    effects = run.effects.set_index(["target", "condition", "baseline"])
    rows = run.summary[run.summary.target == "scripted:a"]
    assert effects.delta["scripted:a", "why", "none"] == pytest.approx(rows.delta.mean())
    assert effects.verdict["scripted:a", "why[rationale=dummy]", "why[rationale=dataset]"] == "worse"
    by_target = run.summary.groupby("target").accuracy.mean()
    assert effects.delta["all", "scripted:b", "scripted:a"] == pytest.approx(by_target.diff().iloc[1])
    assert len(effects) == len(json.loads(Path("results/trial/effects.json").read_text())) == 2 * 4 + 1
    assert "On “scripted:a”, averaged over the grid, “why (dummy rationales)” is worse than" in run.render("md")
    assert "“why” beats “none”" not in run.render("md")  # since its dummy members do not


def test_a_search_tests_one_prompt_against_a_fresh_draw_for_each_block(settling):
    settling["data"]["dev"] = write_csv("dev.csv", pairs(30, "dev"))
    run = selfinstruct.search(settling | {"search": {"try": "demonstrations", "sets": 3, "requests": 60}})
    prefixes = run.responses.groupby("condition").prefix.nunique()
    draws = run.summary.set_index("condition").draws
    assert run.complete
    assert prefixes["searched"] == 1
    assert prefixes["unsearched"] == draws["unsearched"] > 8
    assert run.summary.verdict[1] == "equivalent"
    assert "found nothing" in str(run)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"design": "block"}, "Did you mean 'blocks'"),
        ({"design": {"block": 0}}, "design.block: input should be greater"),
        ({"design": {"until": "sure"}}, "design.until"),
        ({"margin": 0}, "margin: input should be greater"),
        ({"design": "blocks", "conditions": {"a": {"compress": {"method": "soft", "tokens": 2}}}}, "one prefix"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        load({"data": {"source": "x.csv"}, "conditions": {"a": {}}} | settings)


def test_a_key_can_be_set_inside_the_short_form():
    settings = {"data": {"source": "x.csv"}, "conditions": {"a": {}}, "design": "blocks"}
    design = load(settings, {"design.until": "settled"}).experiment.design
    assert (design.block, design.until) == (8, "settled")
