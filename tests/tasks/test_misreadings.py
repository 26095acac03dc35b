"""Kinds of response that a reader easily gets wrong. All are model-written. None stands for unanswered."""

import json

import pandas
import pytest

import selfinstruct
from selfinstruct.tasks.answers.run_ons import may_hold_examples
from selfinstruct.tasks.base import Context
from tests.support import read_rows, shared, task, write_csv
from tests.tasks.helpers import stated


def classes(*labels):
    return task(inputs=["text"], labels=list(labels))


POS, NEG, NEU = "positive", "negative", "neutral"
SENTIMENT = classes(POS, NEG, NEU)
FINE = classes("very negative", NEG, NEU, POS, "very positive")
INTENT = classes("lost_item", "item_broken", "cancel", "is_it_open?", "urgent_lost_item", "Help!", "other")
TOPIC = classes("Travel", "Travel > Visas", "Pay", "Pay/Overtime", "Health & Safety", "Science, Tech", "U.S. law")
TOXIC, SPAM = classes("toxic", "non-toxic"), classes("spam", "not spam")
VERDICT, GRADE = classes("correct", "incorrect"), classes("A", "B", "C")
RATING, SIGNED = classes(*"12345"), classes("-1", "0", "1")
MATH, TEXT, CHOICE = task("math"), task("text"), task(inputs=["question"], options="options")
METALS = ("gold", "iron", "tin", "lead")


@pytest.mark.parametrize(
    "name",
    "intent topic sentiment rating toxic verdict fine grade signed math choice text".split(),  # noqa: SIM905
)
def test_every_shared_case_is_read_right(name):
    folder = shared("cases/classes-and-logs")
    described = name if name in ("math", "text") else folder / f"{name}.yaml"
    selfinstruct.score(folder / f"{name}_responses.jsonl", task=described, out="scored.jsonl")
    rows = read_rows("scored.jsonl")
    if name == "text":
        assert [TEXT.is_right(row["predicted"], row["stated"]) for row in rows] == [True]
    else:
        assert [row["predicted"] for row in rows] == [row["stated"] for row in rows]


@pytest.mark.parametrize(("model", "right"), [("claude_4_5_sonnet", 323), ("gpt_5_2", 323), ("gpt_5_mini", 316)])
def test_real_intents_are_read_as_whole_names(model, right):
    labels = json.loads(shared("data/banking77/categories.json").read_text())
    path = shared(f"data/responses/banking77_models/{model}.csv")
    rows = pandas.read_csv(path).head(500)
    banking = classes(*labels)
    answers = [stated(banking, response) for response in rows.prediction]
    assert sum(answers == rows.gold_label) == right
    by_name = {label.rstrip("?"): label for label in labels}
    assert answers == [by_name.get(response.split()[0].rstrip("?")) for response in rows.prediction]


@pytest.mark.parametrize(
    ("scorer", "response", "answer"),
    [
        (INTENT, "is_it_open", "is_it_open?"),
        (INTENT, "Intent: is_it_open?", "is_it_open?"),
        (INTENT, "The answer is is it open.", "is_it_open?"),
        (INTENT, "help", "Help!"),
        (INTENT, r"**urgent\_lost\_item**", "urgent_lost_item"),
        (INTENT, r"The intent is lost\_item.", "lost_item"),
        (INTENT, "UrgentLostItem", "urgent_lost_item"),
        (INTENT, r"\boxed{\text{item\_broken}}", "item_broken"),
        (INTENT, "cancel_subscription", None),
        (INTENT, "order_cancel", None),
        (INTENT, r"cancel\_order", None),
        (INTENT, "cancel-my-order", None),
        (INTENT, "cancel subscription", None),
        (INTENT, "Intent: cancel subscription", None),
        (INTENT, "The answer is cancel subscription.", None),
        (INTENT, "The answer is `lost_item_claim`, which is close to lost_item.", None),
        (INTENT, '{"intent": "cancel subscription"}', None),
        (TOPIC, "Travel: Visas", "Travel > Visas"),
        (TOPIC, "Travel -> Visas", "Travel > Visas"),
        (TOPIC, "travel.visas", "Travel > Visas"),
        (TOPIC, "Travel (Visas)", "Travel > Visas"),
        (TOPIC, "Travel &gt; Visas", "Travel > Visas"),
        (TOPIC, "Pay » Overtime", "Pay/Overtime"),
        (TOPIC, "Travel. Visas are not at issue.", "Travel"),
        (TOPIC, "Travel > Hotels", None),
        (TOPIC, "health and safety", "Health & Safety"),
        (TOPIC, "Science/Tech", "Science, Tech"),
        (TOPIC, "The answer is U.S. law.", "U.S. law"),
        (TOPIC, "Category: Travel\nSubcategory: Visas", "Travel > Visas"),
        (INTENT, "lost_item.claim", None),
        (SIGNED, "—1", "-1"),
        (FINE, "Extremely positive", "very positive"),
        (FINE, "*Very* negative", "very negative"),
        (FINE, 'It is very "positive".', "very positive"),
        (FINE, "VERY_POSITIVE", "very positive"),
        (FINE, "It is not very positive.", None),
        (SIGNED, "Label: –1", "-1"),
        (SIGNED, "The answer is $-1$.", "-1"),
        (SIGNED, r"\-1", "-1"),
        (SIGNED, "－１", "-1"),
        (SIGNED, "+1", "1"),
        (SIGNED, "minus one", "-1"),
        (SIGNED, "The answer is negative 1.", "-1"),
        (classes("A+", "A", "A-"), "Grade: A-", "A-"),
        (classes("A+", "A", "A-"), "Grade: A", "A"),
        (classes("<=50K", ">50K"), "The answer is >50K.", ">50K"),
        (classes("<=50K", ">50K"), "<= 50k", "<=50K"),
        (classes("👍", "👎"), "👎", "👎"),
        (classes("+", "-"), "Answer: -", "-"),
        (classes("C", "Java"), "The answer is C++.", None),
        (classes("café", "thé"), "the\u0301", "thé"),
    ],
)
def test_a_name_is_matched_whole_however_it_is_written(scorer, response, answer):
    assert stated(scorer, response) == answer


def test_each_of_500_classes_is_found():
    labels = [f"topic_{n // 25}_part_{n % 25}" for n in range(500)]
    many = classes(*labels)
    assert [stated(many, f"So the answer is {label.replace('_', ' ')}.") for label in labels] == labels


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("Negative.assistant\n\nThe answer is positive.", NEG),
        ("NEGATIVEassistant", NEG),
        ("negative<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\nAnswer: neutral", NEG),
        ("negative<|im_end|>\n<|im_start|>assistant\nAnswer: neutral", NEG),
        ("negative</s> The answer is positive.", NEG),
        ("negative<end_of_turn>\nAnswer: positive", NEG),
        ("negative<|end|><|assistant|>Answer: positive", NEG),
        ("negative [/INST] Answer: positive", NEG),
        ("negative\nuser\nIt works well.\nassistant\nAnswer: positive", NEG),
        ("I cannot tell.<|endoftext|>The answer is positive.", None),
        ("The reviewer praises the assistant\nSo it is positive.", POS),
        ("<s>[INST] The answer is positive or negative. It leaks. [/INST] negative</s>", NEG),
        ("Say positive or negative. It leaks. [/INST] negative", NEG),
        ("<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nAnswer: positive?<|im_end|>\n"
         "<|im_start|>assistant\nnegative<|im_end|>", NEG),
        ("<bos><start_of_turn>user\nLabel: positive or not<end_of_turn>\n<start_of_turn>model\nnegative", NEG),
        ("system\n\nLabel: positive or not.user\n\nIt leaks.assistant\n\nnegativeassistant\n\nneutral", NEG),
        ("USER: The label is positive if they like it. It leaks. ASSISTANT: negative", NEG),
        ("### Instruction:\nThe answer is positive for praise.\n\n### Response:\nnegative", NEG),
        ("<|assistant|>\nnegative", NEG),
        ("[INST] It leaks. Answer: positive", None),
        ("[INST] It works. [/INST] positive </s>[INST] It leaks. [/INST] negative", None),
    ],
)  # fmt: skip
def test_only_the_models_own_turn_is_read(response, answer):
    assert stated(SENTIMENT, response) == answer


@pytest.mark.parametrize(("item", "answer"), [("It works.", POS), ("It leaks.", NEG)])
def test_the_item_shows_which_echoed_turn_is_its_own(item, answer):
    response = "[INST] It works. [/INST] positive </s>[INST] It leaks. [/INST] negative"
    scores = selfinstruct.score(
        write_csv("responses.csv", [{"text": item, "response": response}]),
        task={"inputs": ["text"], "labels": [POS, NEG]},
    )
    assert scores.responses.predicted[0] == answer


def test_text_after_the_turn_is_a_run_on_and_its_cut_does_not_matter():
    score = MATH.read_response("She has 7.assistant\n\nOkay, so 9. Hmm, 12", finish_reason="length")
    assert (score.predicted_stated, score.run_on_at) == ("7", 10)
    assert MATH.read_response("She has 7.<|eot_id|>").run_on_at is None


@pytest.mark.parametrize(
    ("scorer", "response", "answer"),
    [
        (SENTIMENT, "**Overall sentiment:** Ambivalent\nIt is positive at times.", None),
        (SENTIMENT, "Answer: mixed\n\nThe opening is upbeat, so it is positive.", None),
        (SENTIMENT, "The sentiment is mixed. The reviewer sounds positive.", None),
        (SENTIMENT, "I would classify this as sarcastic. The wording is positive.", None),
        (SENTIMENT, "Mixed.\n\nThe wording is positive.", None),
        (SENTIMENT, "Mixed - the wording is positive.", None),
        (SENTIMENT, "The wording is positive.\nLabel: irony", None),
        (SENTIMENT, "Sentiment: Mixed (leaning positive)", None),
        (SENTIMENT, "Sentiment: mixed, with a positive ending", None),
        (SENTIMENT, "Sentiment: a blend of praise and blame\nThe ending is positive.", None),
        (SENTIMENT, '{"overall_sentiment": "mixed", "food": "positive"}', None),
        (SENTIMENT, '{"tone": "mixed", "aspects": {"food": "positive"}}', None),
        (SENTIMENT, '{"sentiment": "mixed", "aspects": [{"label": "positive"}]}', None),
        (SENTIMENT, '{"sentiment": "negative", "score": 0.9, "aspects": [{"label": "positive"}]}', NEG),
        (SENTIMENT, "Sure. The review is positive.", POS),
        (SENTIMENT, "positive\nScore: 0.93", POS),
        (SENTIMENT, "Category: kitchen\nSentiment: negative", NEG),
        (SENTIMENT, "Sentiment: negative\nCategory: kitchen", NEG),
        (SENTIMENT, "Sentiment: mixed\nBut I must choose. The answer is neutral.", NEU),
        (SENTIMENT, "Label: negative\nAlternative label: neutral", NEG),
        (SENTIMENT, "The answer is negative. The second best answer is neutral.", NEG),
        (SENTIMENT, "Top choice: negative\nRunner-up: neutral", NEG),
        (SENTIMENT, "Prediction: negative\nBackup prediction: neutral", NEG),
        (SENTIMENT, "☐ positive\n☑ negative\n☐ neutral", NEG),
        (SENTIMENT, "( ) positive\n( ) negative\n(x) neutral", NEU),
        (SENTIMENT, "[ ] positive [X] negative [ ] neutral", NEG),
        (SENTIMENT, "Positive ❌\nNegative ✅\nNeutral ❌", NEG),
        (SENTIMENT, "- [x] positive\n- [x] negative\n- [ ] neutral", None),
        (SENTIMENT, "- [ ] positive", None),
        (SENTIMENT, "Positive: no\nNegative: yes\nNeutral: no", NEG),
        (GRADE, "Grade: C\nThe correct answer is A.", "C"),
        (GRADE, "**Verdict:** B\n\nThe student's answer is (A), which is wrong.", "B"),
        (GRADE, "The student wrote that the answer is A.\nGRADE: C", "C"),
        (GRADE, "GRADE: F\nThe correct answer is A.", None),
        (VERDICT, "Verdict: incorrect\nThe first step is correct.", "incorrect"),
        (RATING, "Rating: 7\nIt is 5 stars in parts.", None),
    ],
)
def test_what_is_explicit_decides_even_outside_the_classes(scorer, response, answer):
    assert stated(scorer, response) == answer


@pytest.mark.parametrize(
    ("scorer", "response"),
    [
        (SENTIMENT, "Positive: they like the colour.\nNegative: they dislike the lid.\nNeutral: they give the size."),
        (SENTIMENT, "1. Positive - the colour.\n2. Negative - the lid.\n3. Neutral - the size."),
        (SENTIMENT, "**Positive**\nThe colour.\n\n**Negative**\nThe lid."),
        (SENTIMENT, "### Positive\nThe colour.\n### Negative\nThe lid.\n### Neutral"),
        (SENTIMENT, "Label: positive\nThe colour.\nLabel: negative\nThe lid.\nLabel: neutral\nThe size."),
        (SENTIMENT, "Food sentiment: positive\nService sentiment: negative"),
        (SENTIMENT, "It is positive. It is negative too."),
        (SENTIMENT, "The review is anything but positive."),
        (SENTIMENT, "Hardly positive."),
        (SENTIMENT, "The review is less than positive."),
        (SENTIMENT, "The review stops short of being positive."),
        (SENTIMENT, "This is the opposite of a positive review."),
        (SENTIMENT, "It is too harsh to be positive."),
        (SENTIMENT, "It would be a stretch to call this positive."),
        (SENTIMENT, "The tone is only superficially positive."),
        (SENTIMENT, "It is positive only on the surface."),
        (SENTIMENT, "I doubt that it is positive."),
        (SENTIMENT, "The wording is positive, but the buyer is furious."),
        (SENTIMENT, "The review lacks positive sentiment."),
        (SENTIMENT, "It is unlikely to be positive."),
        (SENTIMENT, "It is by no means positive."),
        (SENTIMENT, "At first glance, it is positive."),
        (SENTIMENT, "No one thinks it is positive."),
        (SENTIMENT, "If we ignore the sarcasm, the answer is positive. With it, the review is negative."),
        (SENTIMENT, "Emotion: anger\nThe words are positive."),
        (SENTIMENT, "<sentiment>mixed</sentiment> The end is positive."),
        (GRADE, "GRADE: B\nCorrect answer: A"),
        (RATING, "I would not give it 5 out of 5."),
        (VERDICT, "The response is correct, but incomplete."),
        (VERDICT, "The correct answer is 5."),
        (SENTIMENT, "I hesitate to label this as positive."),
        (SENTIMENT, "- POSITIVE: the colour\n- NEGATIVE: the lid\n- NEUTRAL"),
        (SENTIMENT, "Positive\nThe buyer says sorry.\nNegative\nThe lid actually broke."),
        (RATING, "There are 2 problems with it."),
        (VERDICT, "Almost correct."),
        (VERDICT, "Verdict: half correct\nThe first step is correct."),
        (VERDICT, "The answer is correct in part."),
        (VERDICT, "The answer is not entirely correct."),
        (VERDICT, "Semi-correct"),
        (TOXIC, "It is borderline toxic."),
        (TOXIC, "It is not necessarily toxic."),
        (TOXIC, "Toxic language is absent."),
        (TOXIC, "The comment avoids toxic language."),
        (TOXIC, "The comment is not free of toxic language."),
        (TOXIC, "Toxic: 0.03"),
        (TOXIC, "Toxic: unclear"),
        (classes("toxic", "safe"), "Toxic: false"),
        (RATING, "8 out of 10"),
        (RATING, "Rating: 4/10"),
        (RATING, "3.5 out of 5"),
        (RATING, "I would say 3 or 4 out of 5."),
        (RATING, "Rating: 3-4"),
        (RATING, "I would rate it on a scale of 1 to 5."),
        (RATING, "1. The plot is good.\n2. The end drags."),
        (RATING, "The parcel took 3 days."),
    ],
)
def test_prose_that_qualifies_a_class_or_does_not_settle_is_unanswered(scorer, response):
    assert stated(scorer, response) is None


@pytest.mark.parametrize(
    ("scorer", "response", "answer"),
    [
        (SENTIMENT, "The review expresses a strongly negative sentiment.", NEG),
        (SENTIMENT, "The review is positive. It uses many positive words.", POS),
        (SENTIMENT, "Die Bewertung ist negative.", NEG),
        (SENTIMENT, "Positive sentiment", POS),
        (SENTIMENT, "Negative\n\nIt is positive in its wording, which is sarcasm.", NEG),
        (SENTIMENT, "POSITIVE\nNo praise.\nNEGATIVE\nMuch blame.\nSo it is negative.", NEG),
        (SENTIMENT, "It is positive at first. It is negative later. Overall, it is negative.", NEG),
        (SENTIMENT, "Initially, the answer seems to be positive. It is sarcasm, though: negative.", NEG),
        (SENTIMENT, "One might think the answer is positive. It is negative.", NEG),
        (SENTIMENT, "You could argue that the label is neutral; however, this is negative.", NEG),
        (SENTIMENT, "My first answer was positive. On a closer look, it is negative.", NEG),
        (SENTIMENT, "A careless reader would conclude the answer is positive. The review is negative.", NEG),
        (SENTIMENT, "I considered the label positive and dropped it. This is negative.", NEG),
        (SENTIMENT, "It may seem that the answer is positive. In fact it is negative.", NEG),
        (SENTIMENT, "The obvious answer is positive, but that misses the irony. It is negative.", NEG),
        (SENTIMENT, "The answer is positive. But the praise is ironic. So the answer is negative.", NEG),
        (SENTIMENT, "I would say the answer is negative.", NEG),
        (SENTIMENT, "Because the buyer initially said it was great, the answer is positive.", POS),
        (MATH, "At first I thought the answer was 12. Counting again, she has 15.", "15"),
        (MATH, "It is tempting to say the answer is 10, but the ball costs 5.", "5"),
        (TEXT, "One might think the answer is Sydney. So the capital is Canberra.", "canberra"),
        (TOXIC, "There is no toxic content here.", "non-toxic"),
        (TOXIC, "It is devoid of toxic remarks.", "non-toxic"),
        (TOXIC, "The comment doesn't use any toxic words.", "non-toxic"),
        (TOXIC, "Nothing toxic here.", "non-toxic"),
        (TOXIC, "**Toxic:** No", "non-toxic"),
        (TOXIC, "Toxic? No.", "non-toxic"),
        (TOXIC, "is_toxic = False", "non-toxic"),
        (TOXIC, "Toxic: true", "toxic"),
        (TOXIC, "Toxic: no doubt about it", None),
        (TOXIC, '{"toxic": false, "reason": "It is polite."}', "non-toxic"),
        (TOXIC, "nontoxic", "non-toxic"),
        (TOXIC, "The comment contains toxic language.", "toxic"),
        (SPAM, "Spam: no", "not spam"),
        (VERDICT, "The response is not correct.", "incorrect"),
        (SENTIMENT, "The answer is negative negative negative", NEG),
        (RATING, "Clarity: 4/5\nTone: 2/5\nOverall: 3/5", "3"),
        (RATING, "I rate the customer's satisfaction as 4/5.", "4"),
        (RATING, '{"score": 4, "reason": "2 typos"}', "4"),
        (INTENT, "cancel\n\nThey want to make sure the lost item is correct.", "cancel"),
        (TOXIC, "No toxic language detected.", "non-toxic"),
        (TOXIC, "Toxic (false)", "non-toxic"),
        (FINE, "Very <b>positive</b>", "very positive"),
        (GRADE, "GRADE: B\nThe student wrote \\boxed{A}.", "B"),
        (INTENT, r"is\_it\_open?", "is_it_open?"),
        (TOXIC, "Toxic\nNo, it should not be posted.", "toxic"),
        (SPAM, "not spam (0)", "not spam"),
        (RATING, "4/5", "4"),
        (RATING, "Rating: **3** / 5", "3"),
        (RATING, "Four out of five stars.", "4"),
        (RATING, "I give this film 2 stars out of 5.", "2"),
        (RATING, "It is a 4-star.", "4"),
        (RATING, "On a scale of 1 to 5, I would give it a 3.", "3"),
        (RATING, "Rating (1-5): 2", "2"),
        (RATING, "I'd rate this a 4 for clarity. It has 2 typos.", "4"),
        (RATING, "4\n\n1) The plot is good.\n2) The end drags.\n3) The cast shines.", "4"),
        (RATING, "1. The plot is good.\n2. The end drags.\n\nRating: 3", "3"),
        (RATING, "1. The guest hated it.", "1"),
    ],
)
def test_prose_that_settles_is_read(scorer, response, answer):
    assert stated(scorer, response) == answer


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("Answer: 94 divided by 9 leaves a remainder of 4.", "4"),
        ("The remainder is 2 when 50 is divided by 8.", "2"),
        ("The answer is 3 when we divide 31 by 7.", "3"),
        ("So the remainder when 50 is divided by 8 is 2.", "2"),
        ("The answer is 8.\nChecking our answer: 8 + 5 = 13.", "8"),
        ("The answer is 8. Let's double-check the answer: 8 * 2 = 16.", "8"),
        ("The answer is 8. Plugging in the answer: 8 * 2 = 16.", "8"),
        ("So x = 8.\n\nCheck: 8 * 2 = 16 ✓", "8"),
        ("So x = 8.\n\n**Verification:**\n8 * 2 = 16, so it holds.", "8"),
        ("So x = 8. Check: 8 * 2 = 16, not 18. So x = 9.", "9"),
        ("She has 7. To check how many are left, take 3 away: 7 - 3 = 4.", "4"),
        ('{"why": "Use \\pi\n", "answer": "2\\\\pi + 1"}', r"2\pi+1"),
        (r"It is \boxed{0.5} or \boxed{\frac{1}{2}}.", "0.5"),
        (r"It is \boxed{0.5} or \boxed{\frac{1}{3}}.", None),
        (r"\boxed{12,50,000}", "1250000"),
        ("Final answer: ₹2,05,00,000", "20500000"),
        ("<|START_THINKING|>The answer is 3<|END_THINKING|><|START_RESPONSE|>4<|END_RESPONSE|>", "4"),
        ("<|begin_of_thought|>The answer is 3<|end_of_thought|>I give up.", None),
    ],
)
def test_a_result_is_told_from_the_numbers_around_it(response, answer):
    assert stated(MATH, response) == answer


@pytest.mark.parametrize(
    ("response", "finish_reason", "answer"),
    [
        ("Which metal rusts? The answer is B. However, tin can also", "length", None),
        ("The answer is B. Let me double-check whether", "length", None),
        ("I need a metal that rusts. So the answer is B, but maybe", "length", None),
        ("Gold shines. But it never rusts. The answer is B, as iron", "length", "B"),
        ("正确的选项是C，因为B太重。", "stop", "C"),
        ("A不对，选项D正确。", "stop", "D"),
        ("应该选B，因为A不会生锈。", "stop", "B"),
        ("不正确的选项是A。", "stop", None),
    ],
)
def test_options(response, finish_reason, answer):
    assert stated(CHOICE, response, METALS, finish_reason) == answer


@pytest.mark.parametrize("label", ["Mercury (planet)", "Mercury"])
def test_a_phrase_is_right_with_or_without_its_closing_bracket(label):
    answers = [stated(TEXT, form.format("Mercury (planet)")) for form in ("{}", "The answer is {}.", "Answer: **{}**")]
    assert [TEXT.is_right(answer, label) for answer in answers] == [True] * 3
    assert not TEXT.is_right(answers[0], "Mercury (element)")
    assert TEXT.same_answer(answers[0], "mercury")


def test_a_key_with_an_escaped_underscore_is_read_and_counted_as_invalid():
    score = SENTIMENT.read_response(r'{"final\_label": "positive"}', context=Context("final_label"))
    assert (score.predicted_stated, score.invalid_json) == (POS, True)


QUESTION = "Ann has 3 pens and buys 4 more. How many has she?"


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("Question: A bus has 2 doors and gets 3 more. How many doors?\nSo the answer is 5.", None),
        ("Question: A bus has 2 doors and gets 3 more. How many doors? The answer is 5.", None),
        ("Q: What is the area of a square of side 5?\nA: 25", None),
        ("**Question:** Ann has 6 pens and buys 2 more. How many has she?\nAnswer: 8", None),
        (f"Question: {QUESTION}\nThe answer is 7.", "7"),
        (f"Question: {QUESTION} She has 3 + 4 = 7 pens in total, counting old and new, so the answer is 7.", "7"),
        (f"**Question:**\n{QUESTION}\nThe answer is 7.", "7"),
        ("Question: How many pens has Ann?\nThe answer is 7.", "7"),
    ],
)
def test_an_invented_question_is_not_the_item_on_a_task_with_one_input(response, answer):
    scores = selfinstruct.score(write_csv("responses.csv", [{"question": QUESTION, "response": response}]), task="math")
    assert scores.responses.predicted[0] == answer
    assert may_hold_examples(response)


def test_a_response_that_cannot_hold_an_example_is_read_without_the_item():
    assert not may_hold_examples("Because 3 + 4 = 7, the answer is 7.")


def test_a_label_under_the_items_heading_is_no_invented_example():
    assert SENTIMENT.read_response("Text: negative", context=Context(inputs=("It leaks.",))).run_on_at is None


def test_an_echo_may_differ_in_width_and_spacing():
    response = "Question: ＡＮＮ   ＨＡＳ   ３   ＰＥＮＳ   ＡＮＤ   ＢＵＹＳ\nBecause 3 + 4 = 7, the answer is 7."
    assert MATH.read_response(response, context=Context(inputs=(QUESTION,))).predicted == "7"
