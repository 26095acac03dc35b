"""What a response says in so many words wins, in any notation, and what stays doubtful is unanswered."""

import pytest

import selfinstruct
from tests.support import shared, task
from tests.tasks.helpers import stated

NLI, MATH, TEXT = task("nli"), task("math"), task("text")
CHOICE = task(inputs=["question"], options="options")
STONES = ("granite", "basalt", "marble", "slate")


@pytest.mark.parametrize("kind", ["math", "text", "choice", "truefalse", "spam"])
def test_every_shared_case_that_was_misread(kind):
    described = kind if kind in ("math", "text") else shared(f"cases/failing/{kind}.yaml")
    rows = selfinstruct.score(shared(f"cases/failing/{kind}_responses.jsonl"), task=described).responses.fillna("")
    assert list(rows.predicted) == list(rows.stated)


@pytest.mark.parametrize(
    ("scorer", "response", "answer"),
    [
        (MATH, r"It leaves \boxed{3} when divided by 4.", "3"),
        (MATH, r"We get \boxed{7} if the order matters. Without order the answer is 2.", "7"),
        (MATH, "<answer>12</answer>\nAs a check, the answer is 12 * 2 = 24.", "12"),
        (MATH, "Answer: 12 pens\n\nTo check the answer: 12 / 4 = 3.", "12"),
        (MATH, "**Final Answer:** 5\n\nA common wrong answer is 6.", "5"),
        (MATH, "#### 9\nTo verify the answer: 9 * 2 = 18.", "9"),
        (MATH, "<|begin_of_box|>8<|end_of_box|> of the 20", "8"),
        (MATH, r"\boxed{4}. Wait, I dropped one. The answer is 5.", "5"),
        (MATH, r"One part is \boxed{4}, so the final answer is 9.", "9"),
        (MATH, r"It is \boxed{4} or \boxed{5}.", None),
        (MATH, "She has 4.\n<answer>many</answer>", None),
        (MATH, "Answer: 1. Add 2 and 3.\n2. Double it. The answer is 10.", "10"),
        (MATH, "Answer: 5 pens are in each of the boxes.\nThe answer is 15.", "15"),
        (MATH, "42\n\nExplanation: 6 rows hold 7 each.", "42"),
        (MATH, "42\nProbability: 0.95", "42"),
        (MATH, "It comes to 42, and I am 90% sure.", "42"),
        (MATH, "Final answer: 20% of 50 is 10.", "10"),
        (MATH, "Final answer: 5 pens cost $12.", "12"),
        (MATH, "Final answer: 12 is the number of pens in 3 boxes.", "12"),
        (MATH, "The answer is a + b = 2 + 5 = 7.", "7"),
        (NLI, "Answer: neutral\n\nSome would say the answer is entailment.", "neutral"),
        (NLI, "<answer>neutral</answer> A tempting label is contradiction.", "neutral"),
        (NLI, "[ANSWER]neutral[/ANSWER] So it is entailment in a sense.", "neutral"),
        (NLI, "It contradicts the premise. <answer>unsure</answer>", None),
        (TEXT, "<answer>Yahoo! Japan</answer> The answer is based on revenue.", "yahoo japan"),
        (TEXT, "Answer: Lisbon\n\nA common wrong answer is Porto.", "lisbon"),
        (TEXT, "Answer: Let's think.\nIt is on the coast. The answer is Lisbon.", "lisbon"),
        (TEXT, "[[ ## answer ## ]]\nLisbon\n\n[[ ## completed ## ]]", "lisbon"),
        (TEXT, "Final Answer: Smith et al. 2020", "smith et al 2020"),
        (TEXT, "Answer: To Kill a Mockingbird\n\nThe answer is a novel.", "to kill a mockingbird"),
        (TEXT, "Antwort: Lissabon", "lissabon"),
        (TEXT, "The answer is Symphony No. 5, Op. 67.", "symphony no 5 op 67"),
        (TEXT, "The answer is Roe v. Wade. It dates from 1973.", "roe v wade"),
        (TEXT, "The answer is Prof. Plum.", "prof plum"),
        (TEXT, "The answer is No. Nobody did.", "no"),
    ],
)
def test_a_marked_answer_is_not_overruled_by_prose(scorer, response, answer):
    assert stated(scorer, response) == answer


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("【解析】选项A太重，选项C太软。 <eoe>\n【答案】 B <eoa>", "B"),
        ("【解析】答案是A吗？不是。<eoe>\n【答案】: D<eoa>", "D"),
        ("【解析】选项A是正确的，答案是A。<eoe>\n【答案】 AC <eoa>", None),
        ("答案是AC。", None),
        ("答案是A、C。", None),
        ("答案：A，C", None),
        ("答えはＡとＣです。", None),
        ("**答案：**（Ｂ）", "B"),
        ("The answer is Ⓒ.", "C"),
        ("A ist zu schwer.\nAntwort: B\nC wäre zu weich.", "B"),
        ("Réponse finale : D", "D"),
        ("Ответ: С", "C"),
        ("Ответ: Б", "B"),
        ("الإجابة: ج", "C"),
        ("정답: B\nA는 무겁다.", "B"),
        ("Answer: B\n\nIf it had to be soft, the best answer is (C).", "B"),
        ("The answer is (D).\n\n1. Answer: A\n2. Answer: B", "D"),
    ],
)
def test_headings_and_letters_in_any_script(response, answer):
    assert stated(CHOICE, response, STONES) == answer


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("It costs 2,50 in all.", "2.5"),
        ("The answer is 2,50.", "2.5"),
        (r"\boxed{0,125}", "0.125"),
        (r"\boxed{3{,}5}", "3.5"),
        ("Antwort: 2,5", "2.5"),
        ('{"answer": "2,50"}', "2.5"),
        ("The rent is 57 500 a year.", "57500"),
        (r"\boxed{57 500}", "57500"),
        ("Il reste 1 234,5 litres.", "1234.5"),
        ("Die Miete beträgt 14.400 im Jahr.", "14400"),
        ("It is 14.400 €.", "14400"),
        ("It is 1.234.567.", "1234567"),
        ("It is 1.234,56 in all.", "1234.56"),
        ("The answer is 3.142.", "3.142"),
        ("It is Rs. 1,20,000.", "120000"),
        ("It is 2.5 lakh.", "250000"),
        ("It is CHF 12'500.", "12500"),
        ("She earns $40k.", "40000"),
        ("It is $1.5M.", "1500000"),
        ("It is 300K.", "300"),
        ("Es sind 3 Millionen.", "3000000"),
        ("答案是7万。", "70000"),
        ("答案是1.5万元。", "15000"),
        ("一共是1亿2000万人。", "120000000"),
        ("答えは３万５千円です。", "35000"),
        ("答案是四十二。", "42"),
        ("정답은 7만 원입니다.", "70000"),
        ("答案是5千克。", "5"),
        ("答案：１，２００", "1200"),
        ("الجواب: ١٢٫٥", "12.5"),
        ("The answer is (2,5).", "(2,5)"),
        ("The answer is 1,2,3.", "1,2,3"),
    ],
)
def test_a_number_is_never_a_piece_of_itself(response, answer):
    assert stated(MATH, response) == answer


@pytest.mark.parametrize(
    ("response", "right", "wrong"),
    [
        ("The answer is 3,8.", ["3.8", "8, 3"], ["3", "8"]),
        ("Final answer: p + q = 13", ["13", "q + p = 13"], ["p + q = 12", "12"]),
        (r"\boxed{f(2) = \sqrt{8}}", [r"2\sqrt{2}"], ["2"]),
    ],
)
def test_what_has_two_readings_is_right_under_either(response, right, wrong):
    verdicts = [MATH.is_right(stated(MATH, response), MATH.read_label(label, ())) for label in right + wrong]
    assert verdicts == [True] * len(right) + [False] * len(wrong)


@pytest.mark.parametrize(
    ("labels", "response", "answer"),
    [
        (["True", "False"], "Yes.", "True"),
        (["True", "False"], "No, they do not share a river.", "False"),
        (["True", "False"], "It is true that both are old.\n\nFinal Answer: No", "False"),
        (["True", "False"], "No. It is true that both are old, but one is dry.", "False"),
        (["True", "False"], "The answer is yes, and the rumour is false.", "True"),
        (["True", "False"], "False. No town lies there.", "False"),
        (["True", "False"], "There is no way to tell.", None),
        (["True", "False"], "Answer: yes or no", None),
        (["yes", "no"], "The answer is True.", "yes"),
        (["yes", "no"], '{"answer": false}', "no"),
        (["yes", "no"], "No. He plays chess, and that is true.", "no"),
        (["spam", "not spam"], "This isn't spam.", "not spam"),
        (["spam", "not spam"], "It does not look like spam.", "not spam"),
        (["toxic", "non-toxic"], "The comment is not toxic.", "non-toxic"),
        (["spam", "not spam"], "It is not short, so it is spam.", "spam"),
        (["spam", "not spam"], "I cannot say whether it is spam.", None),
        (["spam", "ham"], "This is not spam.", None),
        (["refund", "loss"], "Intent: refund\nReason: it is gone, so it is loss in a way.", "refund"),
        (["refund", "loss"], "<intent>refund</intent><why>so it is loss in a way</why>", "refund"),
        (["ＯＫ", "ＮＧ"], "答え：NG", "ＮＧ"),
    ],
)
def test_two_classes_in_other_words(labels, response, answer):
    assert stated(task(inputs=["text"], labels=labels), response) == answer
