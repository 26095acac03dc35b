import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import selfinstruct
from selfinstruct import Example, InputError
from selfinstruct.corpus.examples import content_key
from selfinstruct.methods.judge.cases import Case, UnrelatedItems, case_of
from selfinstruct.methods.judge.classifier import label_pattern, masked
from selfinstruct.methods.judge.data import read_ratings
from selfinstruct.methods.judge.reader import Reader
from selfinstruct.prompting.template import PromptTemplate
from tests.server import is_helper, text_of
from tests.support import ROOT, SMALL_MODEL, backend, cli, command_line, read_rows, shared, task, write_csv

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
NLI = task("nli")
ITEM = Example("x", {"premise": "A dog runs.", "hypothesis": "An animal moves."}, "entailment")


@pytest.mark.parametrize(
    "labels, text, expected",
    [
        (None, "It Entails, is ENTAILED, a non-entailment.", "It #, is #, a #."),
        (None, "An entailment, or a contradiction", "a #, or a #"),
        (None, "contradictory contradicts uncontradicted neutrality neutrally", "# # # # #"),
        (None, "the tail of a neutron is central", "the tail of a neutron is central"),
        ({"bug": ["defect", "1"], "how-to": []}, "bugs, defective, How To, howto; 1 bugle", "#, #, #, #; 1 bugle"),
        (["billing", "no"], "bills billed billing, no billboard, not now", "# # #, # billboard, not now"),
        (["好评", "C++"], "这是好评的 c++.", "这是#的 #."),
    ],
)
def test_every_form_of_a_label_is_masked(labels, text, expected):
    assert masked(text, label_pattern(task(inputs=["text"], labels=labels) if labels else NLI), "#") == expected


@pytest.mark.parametrize(
    "response, rationale",
    [
        ("Because dogs are animals, the answer is entailment.", "dogs are animals"),
        ("The answer is neutral, because dogs are animals.", "dogs are animals"),
        ("Dogs are animals. So the answer is **entailment**.\n\nPremise: A cat.\nHypothesis: x", "dogs are animals"),
        ("<think>Hm.</think>Dogs are animals, so the answer is neutral. They run.", "dogs are animals. They run"),
        ("The answer is entailment.", None),
        ("Entailment", None),
        ("", None),
    ],
)
def test_the_answer_and_any_run_on_are_cut_off(response, rationale):
    assert case_of(ITEM, response, NLI) == (rationale and Case(ITEM, rationale))


def test_a_rationale_moves_to_another_cluster_of_its_label():
    items = [Example(str(n), {}, "ab"[n % 2], cluster=str(n // 4), key=str(n)) for n in range(12)]
    for item in items:
        other = UnrelatedItems(items).moved(Case(item, "r")).example
        assert other.label == item.label
        assert other.cluster != item.cluster
    assert UnrelatedItems(items[:4]).moved(Case(items[0], "r")) is None


def test_rationales_read_together_score_as_they_do_alone():
    reader = Reader(local := backend(SMALL_MODEL), PromptTemplate(NLI))
    texts = ["dogs are animals", "running is a way of moving", "x"]
    lead = local.tokenizer.encode(
        "Premise: A dog runs.\nHypothesis: An animal moves.\nResponse: The answer is entailment, because"
    )
    for text, reading in zip(texts, reader.read([Case(ITEM, text) for text in texts]), strict=True):
        tail = local.tokenizer.encode(f" {text}.")
        logits = local.load()(torch.tensor([lead + tail]).detach()).logits[0, len(lead) - 1 : -1]
        alone = torch.nn.functional.cross_entropy(logits, torch.tensor(tail), reduction="none")
        assert reading.surprisal == pytest.approx(alone.detach().numpy(), abs=1e-3)


def test_the_published_ratings_are_read_by_majority():
    ratings = read_ratings(shared("data/rationales/snli_train_acceptability.csv"), NLI)
    assert len(ratings) == 4998  # two of the 5,000 repeat another word for word
    assert {example.label for example, _ in ratings} == set(NLI.labels)
    assert 0.25 < sum(accepted for _, accepted in ratings) / len(ratings) < 0.35


def test_ratings_are_pooled_and_checked():
    def rows(*verdicts, **changes):
        return [{**ITEM.inputs, "label": "neutral", "rationale": "r", "accepted": v, **changes} for v in verdicts]

    path = Path(write_csv("r.csv", rows("Yes", "1", "no") + rows("TRUE", "0", rationale="s")))
    assert [accepted for _, accepted in read_ratings(path, NLI)] == [True, False]
    for bad, message in [
        (rows("yes", "maybe"), "line 3: 'accepted' must be yes or no, not 'maybe'"),
        (rows("yes", rationale=""), "line 2: 'rationale' is blank"),
        (rows("yes") + rows("no", premise=""), r"a blank input \(line 3\)"),
    ]:
        with pytest.raises(InputError, match=message):
            read_ratings(Path(write_csv("r.csv", bad)), NLI)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A small judge on real e-SNLI, whose pool also holds the test items."""
    folder = tmp_path_factory.mktemp("judge")
    test = read_rows(shared("data/esnli/test.jsonl"))[:30]
    pool = write_csv(folder / "pool.csv", [*test, *read_rows(shared("data/esnli/train.jsonl"))[::10]])
    data = {"demos": pool, "test": write_csv(folder / "test.csv", test), "limit": 12}
    settings = {
        "name": "trial",
        "data": data,
        "design": {"block": 8},
        "conditions": {"dataset": {"rationale": "dataset"}},
    }
    summary = selfinstruct.judge_train(settings, encoder=ENCODER, epochs=3, out=folder / "judge", cache_dir=folder)
    return settings, folder / "judge", summary.summary.iloc[0], test


def test_only_quality_tells_a_moved_rationale_from_its_own(trained):
    _, folder, about, test = trained
    assert about.label_accuracy > 0.6
    assert about["controls.moved"]["masked_auc"] == pytest.approx(0.5)
    assert about["controls.moved"]["quality_auc"] > 0.9
    assert about["controls.dummy"]["quality_auc"] > 0.9
    keys = {content_key({name: row[name].strip() for name in NLI.inputs}) for row in test}
    seen = json.loads((folder / "judge.json").read_text())["trained_on"]
    assert len(seen) == about.rationales
    assert not keys & set(seen)


@pytest.fixture
def answered(trained, experiment, server):
    """The target gives each item its e-SNLI explanation, or in the bare condition the answer alone."""
    settings, folder, _, test = trained
    shutil.copytree(folder, "results/trial-judge")

    def answer(body):
        row = next(row for row in test if body["messages"][-1]["content"].endswith(row["hypothesis"].strip()))
        return f"Because {row['explanation_1']}, the answer is neutral." if "Because" in text_of(body) else "neutral"

    server.answer = answer
    return settings | {"target": server.model(), "conditions": {"bare": {}, **settings["conditions"]}}


def test_scores_reach_the_rows_the_report_and_the_next_run(answered):
    before = selfinstruct.run(answered)
    assert "Rationales: masked" in command_line("judge", "score", "trial")
    run = selfinstruct.judge_score("trial")
    bare, row = run.summary.iloc[0], run.summary.iloc[1]
    assert (bare.with_rationale, row.with_rationale) == (0, 1)
    assert row.accuracy == before.summary.accuracy[1]
    assert row.masked == row.masked_moved
    assert row.quality > 3 * max(row.quality_moved, row.quality_dummy)
    stored = read_rows("results/trial/responses.jsonl")
    assert [r["masked"] for r in stored[:12]] == [None] * 12
    assert sum(r["quality"] for r in stored[12:]) / 12 == pytest.approx(row.quality)
    masked = [demo["masked"] for demo in read_rows("results/trial/demos.jsonl") if demo["condition"] != "bare"]
    assert masked
    assert all(0 < each < 1 for each in masked)
    assert "Rationales: quality" in cli("report", "trial").stdout
    assert "inflates" not in str(run)

    longer = selfinstruct.run(answered, limit=15)
    assert longer.summary.quality[1] == row.quality
    new_rows = len(longer.responses) - len(run.responses) + len(longer.demos) - len(run.demos)
    assert f"Not judged yet: {new_rows} texts" in str(longer)
    assert "Not judged" not in str(selfinstruct.judge_score(longer))


def test_a_judge_that_saw_a_test_item_is_refused(answered, server):
    server.answer = lambda body: None
    selfinstruct.run(answered, set={"data.test": answered["data"]["demos"], "data.demos": "pool.csv"}, limit=40)
    with pytest.raises(InputError, match=r"was trained on \d+ test items"):
        selfinstruct.judge_score("trial")


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda record: record | {"format_version": 99}, "has format 99"),
        (lambda record: record | {"labels": ["a", "b"]}, "labels are a, b"),
        (lambda record: {"format_version": 1}, "damaged"),
        (lambda record: [], "damaged"),
    ],
)
def test_an_unusable_judge_leaves_the_run_alone(answered, change, message):
    selfinstruct.run(answered)
    manifest, path = Path("results/trial/manifest.json").read_text(), Path("results/trial-judge/judge.json")
    path.write_text(json.dumps(change(json.loads(path.read_text()))))
    with pytest.raises(InputError, match=message):
        selfinstruct.judge_score("trial")
    with pytest.raises(InputError, match="no judge here"):
        selfinstruct.judge_score("trial", judge="elsewhere")
    assert Path("results/trial/manifest.json").read_text() == manifest


def test_ratings_teach_quality_what_people_accept(experiment, server):
    rows = [
        {"premise": f"A dog {n} runs.", "hypothesis": "It moves.", "label": NLI.labels[n % 3]}
        | {"rationale": text.format(n), "accepted": verdict}
        for n in range(24)
        for text, verdict in (("dog {} moves if it runs", "yes"), ("runs {} zebra if dog moves qx", "no"))
    ]
    rows.append(rows[0] | {"premise": "The test scene 0 is set.", "hypothesis": "Claim 0 is made."})
    experiment["design"] = "crossed"  # whose three demonstrations are kept from the judge
    options = {"encoder": ENCODER, "epochs": 1, "rationale": "helper"}
    about = selfinstruct.judge_train(experiment, ratings=write_csv("r.csv", rows), **options).summary.iloc[0]
    assert about["auc.quality"] == 1
    assert about.ratings + about.ratings_held_out == 48
    assert len(server.requests) == 27
    assert all(map(is_helper, server.requests))
    selfinstruct.run(experiment, limit=3)
    assert selfinstruct.judge_score("trial").summary.quality.between(0, 1).all()


def test_a_file_can_be_the_source_and_a_judge_is_replaced_only_on_request(experiment):
    experiment["design"] = "crossed"  # so that its demonstrations leave 27 rows of the pool
    options = {"encoder": ENCODER, "epochs": 1, "rationale": "pool.csv", "column": "rationale", "examples": 24}
    first = selfinstruct.judge_train(experiment, **options).summary.iloc[0]
    assert first.rationales + first.held_out == 24
    with pytest.raises(InputError, match="holds a judge already"):
        selfinstruct.judge_train(experiment, **options)
    selfinstruct.judge_train(experiment, overwrite=True, **options)
    assert [path.name for path in Path("results").iterdir()] == ["trial-judge"]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"examples": 6}, "needs at least 4 for each class"),
        ({"encoder": "./missing"}, "cannot be loaded as a classifier"),
        ({"out": ".", "overwrite": True}, "something other than a judge"),
        ({"column": "x"}, "--column names a column of the file"),
        ({"reader": "x"}, "no effect without --ratings"),
        ({"rationale": "helpr"}, "helpr"),
        ({"set": {"task": "math", "data": {"source": "sums.csv"}}}, "no fixed classes"),
    ],
)
def test_training_refuses_what_cannot_work(experiment, options, message):
    write_csv("sums.csv", [{"question": f"{n} + 1?", "answer": n + 1} for n in range(20)])
    with pytest.raises(InputError, match=message):
        selfinstruct.judge_train(experiment, **options)
    assert not Path("results/trial-judge").exists()


@pytest.mark.parametrize("command", ["train", "score"])
def test_a_plain_install_is_told_which_extra_the_judge_needs(command):
    absent = ["torch", "transformers", "accelerate", "peft", "numba", "llvmlite", "safetensors"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); from selfinstruct.cli import main; main()"
    arguments = [sys.executable, "-c", script, "judge", command, "table2"]
    ended = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == 2, ended.stderr
    assert f"`judge {command}` needs the `local` extra" in ended.stderr
