import json

import pytest

import selfinstruct
from tests.support import read_rows, shared, task, write_csv
from tests.tasks.helpers import stated

NLI, MATH = task("nli"), task("math")
E, N, C = "entailment", "neutral", "contradiction"


@pytest.mark.parametrize("kind", ["nli", "math"])
def test_every_shared_case(kind):
    selfinstruct.score(shared(f"cases/{kind}_responses.jsonl"), task=kind, out="scored.jsonl")
    rows = read_rows("scored.jsonl")
    assert [row for row in rows if row["predicted"] != row["stated"]] == []
    assert [row for row in rows if row["predicted_last_word"] != row.get("last_word", row["predicted_last_word"])] == []


def test_every_further_shared_case():
    scorers = {"nli": NLI, "math": MATH, "choice": task(inputs=["question"], options="options")}
    rows = read_rows(shared("cases/more_responses.jsonl"))
    answers = [stated(scorers[row["task"]], row["response"], row.get("options", ())) for row in rows]
    # An expression is null there, and its exact value is allowed.
    assert [answer for row, answer in zip(rows, answers, strict=True) if answer != row["stated"]] == [r"3\sqrt{2}"]


@pytest.mark.parametrize(("prompt", "published"), [("direct", 0.728), ("cot", 0.976)])
def test_real_yes_and_no_responses_have_their_published_accuracy(prompt, published):
    rows = json.loads(shared(f"data/bbh/codex-outputs/sports_understanding.{prompt}.json").read_text())["outputs"]
    scorer = task(inputs=["input"], labels=["yes", "no"])
    assert sum(stated(scorer, row["prediction"]) == row["target"] for row in rows) / len(rows) == published


def test_real_run_on_responses():
    scores = selfinstruct.score(shared("data/responses/palm_esnli_validation.jsonl"))
    rows = scores.responses.fillna("")
    assert (rows.predicted == rows.stated).mean() >= 0.999
    assert scores.summary.unanswered_last_word[0] == 1685


def test_real_choices_mostly_agree_with_their_publisher():
    choice = {"inputs": ["question"], "options": "options"}
    rows = selfinstruct.score(shared("data/responses/mmlu_pro_sample.jsonl"), task=choice).responses.fillna("")
    assert (rows.predicted != rows.publisher).sum() <= 99  # results/scoring.md says who is right there


def test_real_worked_solutions():
    rows = selfinstruct.score(shared("data/responses/gpt3_gsm8k_test.jsonl"), task="math").responses
    assert ((rows.predicted == rows.label.str.replace(",", "")) == rows.is_correct).mean() >= 0.998


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("__Label__: _entailment_", E),
        ('```json\n{\n  "answer": "Contradiction",\n  "why": "it is not neutral"\n}\n```', C),
        ('{"final_answer": "neutral", "rejected": "entailment"}', N),
        ("<final_answer>\nneutral\n</final_answer> Entailment needs more.", N),
        ("The answer is:\n\n> **Entailment**\n\nNeutral was tempting.", E),
        ("The correct label for this pair is 'neutral', as a contradiction needs a conflict.", N),
        ("Neutral - nothing here entails it.", N),
        ("**Entailment**\n\nThere is no contradiction, and it is more than neutral.", E),
        ("Neutral, because an entailment needs proof.", N),
        ("Entailment\nA contradiction would need a conflict.", E),
        ("Neutral is the correct answer. Entailment is wrong.", N),
        ("I would classify this as a contradiction rather than neutral.", C),
        ("The answer is not entailment but contradiction.", C),
        ("The answer is not neutral.", None),
        ("It isn't entailment.", None),
        ("I don't think the answer is neutral.", None),
        ("There is no contradiction here.", None),
        ("The premise neither entails nor contradicts the hypothesis.", None),
        ("The premise doesn't necessarily entail it.", None),
        ("It is not entailment, and it is not neutral.", None),
        ("It could be entailment or maybe neutral.", None),
        ("It might be neutral, but it might also be a contradiction.", None),
        ("The answer is neutral (or possibly entailment).", None),
        ("The answer could be neutral or entailment. Final answer: neutral", N),
        ("The answer is neutral. On reflection, the answer is neutral or entailment.", None),
        ("Is it entailment? Is it neutral?", None),
        ("Options:\n- entailment\n- neutral\n- contradiction", None),
        ("I must pick one of entailment, neutral, contradiction. The hypothesis is entailed by the premise.", E),
        ("Answer: entailment. Actually, no, it's a contradiction.", C),
        ("Answer: entailment\nHmm, that is wrong. Answer: neutral", N),
        ("The answer is neutral. Wait, it is not neutral.", None),
        ("The answer is neutral. If he were asleep, the answer would be contradiction.", N),
        ("The answer is neutral. It would be a contradiction if he slept.", N),
        ("So the hypothesis that they are raising money for a school is neutral.", N),
        ("For entailment we would need more.", None),
        ("The two statements are contradictory.", C),
        ("He has a neutral expression on his face.", None),
        ("The car is in neutral gear, so the premise entails the hypothesis.", E),
        ("<thinking>entailment, surely</thinking>Neutral.", N),
        ("<think>a</think><think>the answer is neutral</think>", None),
        ("The answer is neutral.<|im_start|>user\nIs the answer contradiction? The answer is contradiction.", N),
        ("neutral\n\n**Premise:** A cat sits.\n**Hypothesis:** It runs.\n**Answer:** contradiction", N),
        ("Answer: neutral\n\nExample 2:\nPremise: A cat sits.\nHypothesis: It runs.\nAnswer: contradiction", N),
        ("It contradicts the premise.\n\nPremise: A.\nHypothesis: B.\nAnswer: neutral", C),
        ("The man is holding a\n\nPremise: A dog digs.\nHypothesis: It digs.\nAnswer: entailment", None),
        ("Here is the pair:\nPremise: She wears neutral tones.\nHypothesis: She is dressed.\nIt is entailment.", E),
        ("Premise: A.\nHypothesis: B.\nAnswer: neutral\n\nPremise: C.\nHypothesis: D.\nAnswer: entailment", N),
        ("Look at the premise: he naps. So the answer is contradiction.", C),
        ("Entailment: no.\nContradiction: no.\nNeutral: yes.", N),
        ("答案是entailment。", E),
    ],
)
def test_stated_label(response, answer):
    assert stated(NLI, response) == answer


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("So she has 1,000,000 grains", "1000000"),
        ("The answer is 3 + 4 = 7.", "7"),
        ("The answer is 12. Check: 12 * 2 = 24", "12"),
        ("Answer: -$5.50", "-5.5"),
        ("The answer is −3", "-3"),
        ("10-3", "3"),
        ("The answer is 1/2.", "0.5"),
        (r"$\boxed{\frac{3}{4}}$ of 8", "0.75"),
        (r"\boxed{\$1,200} for 3 days", "1200"),
        ("The final answer is **42** apples, over 2 days.", "42"),
        ("The answer is 12 or 13.", None),
        ("The answer is 5. Wait, 2 * 3 = 6. The answer is 6.", "6"),
        ("She has 4 left, so the answer is", None),
        ("**Step 1**: add.\n**2.** She has 9 left.", "9"),
        ("#### 1. Setup\nShe has 30 pens.", "30"),
        ("It takes .5 hours", "0.5"),
        ("She has 7.\n\nQuestion: Ben has 3 pens.\nResponse: The answer is 5.", "7"),
        ("<think>It is 30", None),
    ],
)
def test_stated_number(response, answer):
    assert stated(MATH, response) == answer


@pytest.mark.parametrize(
    ("labels", "response", "answer"),
    [
        (["positive", "very positive"], "The answer is very positive.", "very positive"),
        (["positive", "very positive"], "The answer is Positive", "positive"),
        (["entailment", "not_entailment"], "So it is not entailment", "not_entailment"),
        (["how-to", "bug"], "Answer: How to", "how-to"),
        (["正面", "负面"], "这条评论是负面。", "负面"),
        (["спам", "не спам"], "Ответ: НЕ СПАМ", "не спам"),
        (["yes", "no"], "There is no doubt. The answer is yes.", "yes"),
        (["yes", "no"], "No.", "no"),
        (["C", "C++", "C#"], "The answer is C++", "C++"),
        (["1", "5", "10"], "The answer is 10.", "10"),
        ({"billing": ["invoice", "0"], "bug": ["1"]}, "1 thing: it is an invoice", "billing"),
    ],
)
def test_own_labels_under_both_rules(labels, response, answer):
    scorer = task(inputs=["text"], labels=labels)
    assert (stated(scorer, response), scorer.read_response(response).predicted_last_word) == (answer, answer)


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("A whale breathes air. The answer is B.", "B"),
        ("The answer is A because it swims.", "A"),
        ("(c)", "C"),
        ("B. a whale", "B"),
        ("The answer is a whale.", "B"),
        ("A or B", None),
        ("The answer is D.", None),
    ],
)
def test_multiple_choice(response, answer):
    assert stated(task(inputs=["question"], options="choices"), response, ("a shark", "a whale", "a crab")) == answer


def test_spans_point_into_the_raw_response():
    response = "<think>hm</think> 🙂 The answer is **Neutral**.\n\nPremise: x"
    verdict = NLI.read_response(response)
    assert response[slice(*verdict.answer_span)] == "Neutral"
    assert response[verdict.run_on_at :] == "Premise: x"


def test_score_keeps_every_row_and_counts_only_labelled_ones():
    rows = [{"Response": "neutral", "label": 1, "x": "a"}, {"Response": "neutral", "label": -1, "x": "b"}]
    scores = selfinstruct.score(write_csv("responses.csv", rows), out="scored.jsonl")
    assert (scores.summary.n[0], scores.summary.accuracy[0]) == (1, 1.0)
    assert [(row["x"], row["predicted"]) for row in read_rows("scored.jsonl")] == [("a", N), ("b", N)]
    assert "1 row with no label (line 3)" in scores.render()
