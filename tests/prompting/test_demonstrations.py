import csv
import os
import statistics
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import selfinstruct
from selfinstruct import InputError
from selfinstruct.core.types import Demonstration, Example
from selfinstruct.corpus.examples import content_key
from selfinstruct.corpus.split import split_examples
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.data import Split
from selfinstruct.prompting.ablations import corrupted
from selfinstruct.prompting.pool import Pool
from tests.support import cli, pairs, saved, task, write_csv

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
seeds, shots, class_sizes = (
    st.integers(-(2**40), 2**40),
    st.integers(1, 5),
    st.lists(st.integers(6, 15), min_size=2, max_size=6),
)


def examples(sizes, cluster_size=1):
    rows = [(f"class {label}", f"text {label} {row}") for label, size in enumerate(sizes) for row in range(size)]
    return [
        Example(text, {"text": text}, label, f"why {text}", str(index // cluster_size), key=content_key({"text": text}))
        for index, (label, text) in enumerate(rows)
    ]


def labels(sizes):
    return [f"class {label}" for label in range(len(sizes))]


def draw(sizes, seed, **condition):
    return Pool(examples(sizes), labels(sizes)).draw(Condition(**condition), seed)


def corrupt(sizes, k, seed, how):
    demos = [Demonstration(e, e.label, e.rationale, "dataset") for e in draw(sizes, seed, shots=k)]
    return demos, corrupted(demos, how, task(inputs=["text"], labels=labels(sizes)), seed)


@quick
@given(class_sizes, shots, seeds)
def test_draws_are_balanced_distinct_and_nested(sizes, k, seed):
    drawn = draw(sizes, seed, shots=k)
    assert Counter(e.label for e in drawn) == dict.fromkeys(labels(sizes), k)
    assert len({e.id for e in drawn}) == len(drawn)
    assert draw(sizes, seed, shots=k + 1)[: len(drawn)] == drawn
    assert draw(sizes, seed, examples=len(drawn) - 1) == drawn[:-1]
    assert Pool(examples(sizes)[::-1] * 2, labels(sizes)).draw(Condition(shots=k), seed) == drawn


def test_seeds_vary_the_rows_and_order_seed_only_their_order():
    firsts = Counter(draw([6, 6], seed, shots=1)[0].id for seed in range(600))
    assert len(firsts) == 12
    assert min(firsts.values()) > 25
    orders = {tuple(e.id for e in draw([6, 6, 6], 0, examples=5, order_seed=order)) for order in range(20)}
    assert len(orders) > 4
    assert len({frozenset(order) for order in orders}) == 1


def test_every_row_of_a_large_class_is_about_as_likely_to_be_drawn():
    pool = Pool(examples([1000]), ())
    counts = Counter(row.id for seed in range(4000) for row in pool.draw(Condition(examples=10), seed))
    assert len(counts) == 1000
    assert statistics.stdev(counts.values()) < 1.2 * 40**0.5  # what chance alone gives, around a mean of 40
    assert sorted(pool.draw(Condition(examples=1000), 0), key=pool.examples.index) == pool.examples


@pytest.mark.parametrize("size", [20, 600])
def test_a_new_row_changes_about_as_many_draws_as_show_it(size):
    *rows, new = examples([size, size])
    before, after = (Pool(own, labels([size, size])) for own in (rows, [*rows, new]))
    draws = [[pool.draw(Condition(shots=2), seed) for pool in (before, after)] for seed in range(3000)]
    showing = sum(new in drawn for _, drawn in draws)
    changed = sum(old != drawn for old, drawn in draws)
    assert 0 < showing <= changed <= (showing if size == 20 else 4 * showing)


def test_a_capped_pool_is_that_of_stored_runs_and_their_sheets():
    capped = Pool(examples([9, 9]), labels([9, 9])).capped(4)
    assert {e.id for e in capped.examples} == {"text 0 2", "text 0 8", "text 1 6", "text 1 7"}


def test_rare_classes_need_a_total():
    assert Counter(e.label for e in draw([1, 9, 9], 0, examples=7)) == {"class 0": 1, "class 1": 3, "class 2": 3}
    with pytest.raises(InputError, match=r"'class 0' has 1 row.*examples: N"):
        draw([1, 9, 9], 0, shots=2)


@quick
@given(class_sizes, shots, seeds)
def test_a_random_label_is_always_wrong_and_keeps_its_rationale(sizes, k, seed):
    for before, after in zip(*corrupt(sizes, k, seed, "random-label"), strict=True):
        assert after.shown_label in set(labels(sizes)) - {before.shown_label}
        assert after.rationale == before.rationale


@quick
@given(st.lists(st.integers(0, 6), min_size=2, max_size=6), seeds)
def test_random_labels_keep_the_class_counts_as_far_as_all_can_be_wrong(counts, seed):
    demos = [Demonstration(e, e.label, None, "none") for e in examples(counts)]
    after = corrupted(demos, "random-label", task(inputs=["text"], labels=labels(counts)), seed)
    assert all(demo.shown_label != demo.example.label for demo in after)
    lost = Counter(demo.shown_label for demo in demos) - Counter(demo.shown_label for demo in after)
    assert lost.total() == max(0, 2 * max(counts) - sum(counts))


def test_random_labels_are_no_mere_renaming_of_the_classes():
    draws = (corrupt([6, 6, 6], 2, seed, "random-label")[1] for seed in range(40))
    renamings = [len({(demo.example.label, demo.shown_label) for demo in demos}) == 3 for demos in draws]
    assert sum(renamings) < 20


@quick
@given(st.integers(-50, 10**7))
def test_a_wrong_number_is_never_the_right_one(number):
    wrong = task("math").wrong_labels(Example("", {}, str(number)))
    assert wrong
    assert str(number) not in wrong


@quick
@given(class_sizes, shots, seeds, st.sampled_from(["random-rationale", "random-rationale-and-label"]))
def test_shuffles_keep_the_same_rationales_and_labels(sizes, k, seed, how):
    before, after = corrupt(sizes, k, seed, how)
    assert [demo.example for demo in before] == [demo.example for demo in after]
    for field in ("rationale", "shown_label"):
        old, new = ([getattr(demo, field) for demo in demos] for demos in (before, after))
        assert sorted(old) == sorted(new)
        assert (old == new) == (field == "shown_label" and how == "random-rationale")


@quick
@given(class_sizes, seeds, st.integers(1, 3))
def test_a_split_is_whole_stratified_and_keeps_clusters_together(sizes, seed, cluster_size):
    rows, split = examples([5 * size for size in sizes], cluster_size), Split(dev=0.2, test=0.6, seed=seed)
    parts = split_examples(rows, split, stratified=True)
    assert sorted(e.id for part in parts.values() for e in part) == sorted(e.id for e in rows)
    assert sum(len({e.cluster for e in part}) for part in parts.values()) == len({e.cluster for e in rows})
    for label, size in zip(labels(sizes), sizes, strict=True):
        assert abs(sum(e.label == label for e in parts["demos"]) - size) <= 2 * cluster_size
    assert split_examples(rows[::-1], split, stratified=True) == parts


@quick
@given(st.lists(st.integers(1, 12), min_size=2, max_size=12), seeds)
def test_a_small_file_gives_each_class_to_the_pool_and_then_to_the_test(sizes, seed):
    parts = split_examples(examples(sizes), Split(dev=0.2, test=0.6, seed=seed), stratified=True)
    demos, test = (Counter(row.label for row in parts[name]) for name in ("demos", "test"))
    for label, size in zip(labels(sizes), sizes, strict=True):
        assert demos[label] == max(1, round(size / 5))
        assert test[label] >= (size > 1)
        assert abs(test[label] - 0.6 * size) < 2


@quick
@given(st.lists(st.integers(1, 200), min_size=2, max_size=5), seeds)
def test_a_few_clusters_of_any_size_leave_some_for_the_test(sizes, seed):
    rows = [replace(row, cluster=row.label) for row in examples(sizes)]
    parts = split_examples(rows, Split(dev=0.2, test=0.6, seed=seed), stratified=False)
    assert parts["demos"]
    assert parts["test"]


def test_conditions_share_demonstrations_that_are_never_test_items(experiment, caplog):
    shouted = [row | {"premise": row["premise"].upper()} for row in pairs(24, "pool")]
    write_csv("test.csv", shouted)
    experiment["conditions"] |= {
        "helper": {"rationale": "helper"},
        "wrong": {"corrupt": "random-label", "reminder": "both"},
    }
    demos = selfinstruct.run(experiment | {"seeds": range(5)}, limit=2).demos
    assert (demos.groupby(["seed", "position"]).id.nunique() == 1).all()
    assert {inputs["hypothesis"] for inputs in demos.inputs} <= {row["hypothesis"] for row in pairs(30, "pool")[24:]}
    assert "left 24 rows out of the pool" in caplog.text


def test_another_process_builds_the_same_prompts(experiment):
    experiment["conditions"] = {
        "a": {"shots": 3, "rationale": "dataset", "corrupt": ["random-label", "random-rationale-and-label"]}
    }
    outputs = {cli("plan", saved(experiment), "--prompts", env=os.environ | {"PYTHONHASHSEED": n}).stdout for n in "12"}
    assert len(outputs) == 1
    assert outputs.pop().count("Because ground") == 18


def sheet_rows():
    with Path("mine.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("matched_by", ["id", "text"])
def test_a_sheet_is_written_filled_in_and_read_back(experiment, server, matched_by):
    experiment["design"] = "crossed"
    write_csv("pool.csv", [row | {"premise": "=1+1 " + row["premise"]} for row in pairs(30, "pool")])
    experiment["conditions"]["mine"] = {"rationale": {"file": "mine.csv"}, "optional": True}
    for _ in ("missing", "blank"):
        run = selfinstruct.run(experiment)
        assert run.complete
        assert "mine needs your rationales" in run.render()
        assert "mine" not in set(run.summary.condition)
        selfinstruct.rationales(experiment, sheet="mine.csv")
    rows = sheet_rows()
    assert [row["premise"][:5] for row in rows] == ["'=1+1"] * 3
    texts = ['-3 is "less", {{ x }}\nsurely', "Café.", "NA"]
    kept = ["id"] if matched_by == "id" else ["premise", "hypothesis"]
    filled = [{key: row[key] for key in kept} | {"Rationale ": text} for row, text in zip(rows, texts, strict=True)]
    write_csv("mine.csv", filled[::-1], "cp1252", delimiter=";")
    demos = selfinstruct.run(experiment).demos
    assert list(demos[demos.condition == "mine"].rationale) == texts

    with pytest.raises(InputError, match=r"mine\.csv has no rationale for 3 demonstrations: x\w+ \('=1\+1 The pool"):
        selfinstruct.run(experiment, set={"conditions.mine.shots": 2})
    selfinstruct.rationales(experiment, sheet="mine.csv", set={"conditions.mine.shots": 2})
    assert [row["Rationale"].lstrip("'") for row in sheet_rows()] == [*texts[::-1], "", "", ""]
