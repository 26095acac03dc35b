import re
from pathlib import Path

import pytest

import selfinstruct
from selfinstruct import InputError
from selfinstruct.core.types import Example, Sampling
from selfinstruct.models.stopping import stop_position
from selfinstruct.prompting.grammar import clause
from selfinstruct.prompting.template import PromptTemplate
from tests.support import read_rows, shared, task, write_csv

ITEM = "Premise: {{ x }} runs.\nHypothesis: H."
DEMO = "Premise: Ann naps.\nHypothesis: She rests."
ASK = "Do. Answer with one of: entailment, neutral, contradiction. Give your final answer at the end of your response."
WHY = "Because napping is resting, the answer is entailment."


@pytest.fixture
def prompt(experiment):
    write_csv(
        "pool.csv",
        [{"premise": "Ann naps.", "hypothesis": "She rests.", "label": 0, "rationale": "Napping is resting."}],
    )
    write_csv("test.csv", [{"premise": "{{ x }} runs.", "hypothesis": "H.", "label": 1}])

    def build(model=(), **condition):
        experiment["conditions"] = {"a": {"examples": 1, "rationale": "dataset", "instruction": "Do.", **condition}}
        experiment["target"] |= dict(model)
        return next(iter(selfinstruct.plan(experiment).prompts.values()))

    return build


def test_each_format(prompt):
    assert [(m["role"], m["content"]) for m in prompt().messages] == [
        ("user", f"{ASK}\n\n{DEMO}"),
        ("assistant", WHY),
        ("user", ITEM),
    ]
    body = f"{ASK}\n\n{DEMO}\nResponse: {WHY}\n\n{ITEM}"
    assert prompt({"demos_as": "single"}).messages == [{"role": "user", "content": f"{body}\nResponse:"}]
    assert prompt({"format": "plain"}).text == f"{body}\nResponse:"
    assert prompt({"format": "alpaca"}).text == f"### Instruction:\n{body}\n\n### Response:\n"


@pytest.mark.parametrize(
    ("condition", "text", "times"),
    [
        ({"rationale": "none"}, "Response: The answer is entailment.", 1),
        ({"rationale": "dummy"}, "Because Ann naps entails she rests, the answer is entailment.", 1),
        ({"reminder": "summarize"}, "First repeat the objective", 1),
        ({"reminder": "reiterate"}, f"{ASK}\n\nPremise", 2),
        ({"reminder": "both"}, "First repeat the objective", 2),
        ({"answer": "first"}, "The answer is entailment, because napping is resting.", 1),
        ({"answer": "only"}, "Give only the answer", 1),
        ({"answer": "last", "examples": 0}, "step by step", 1),
        ({"template": "{{ premise }} => {{ hypothesis }}"}, "{{ x }} runs. => H.\nResponse:", 1),
    ],
)
def test_conditions_change_the_wording(prompt, condition, text, times):
    assert prompt({"format": "plain"}, **condition).text.count(text) == times


def test_a_condition_s_template_stacks_on_the_task_s(prompt, experiment):
    Path("mine.jinja").write_text("{% block cue %}Out:{% endblock %}")
    experiment["task"] = {"kind": "nli", "template": "mine.jinja"}
    text = prompt({"format": "plain"}, template="{% block response %}{{ label }}!{% endblock %}").text
    assert f"{DEMO}\nOut: entailment!" in text


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ premis }}", "'premis' is undefined"),
        ("{% block itme %}{% endblock %}", "Did you mean 'item'"),
        ("{{ premise", "line 1"),
        ("{{ premise.__class__.__mro__ }}", "unsafe"),
        ("{{ premise * 99999999999 }}", "may not"),
        ("{% include '../pyproject.toml' %}", "pyproject.toml"),
    ],
)
def test_bad_templates(prompt, template, message):
    with pytest.raises(InputError, match=f"condition a: .*{message}"):
        prompt(template=template)


@pytest.mark.parametrize(
    ("rationale", "fitted"),
    [
        ("The hypothesis repeats the premise.", "the hypothesis repeats the premise"),
        ("Because  A dog\nis an animal!", "a dog is an animal"),
        ("Paris is in France. So it holds.", "Paris is in France. So it holds"),
        ("NASA is an agency.", "NASA is an agency"),
        ('I read "stop."', 'I read "stop"'),
    ],
)
def test_a_rationale_is_fitted_to_the_response_template(rationale, fitted):
    assert clause(rationale, ["Paris is large."]) == fitted


def response_with(rationale, answer=None):
    shown = {"label": "neutral", "rationale": rationale, "answer": answer}
    return PromptTemplate(task("nli")).render("response", Example("", {"premise": "P."}, ""), **shown)


@pytest.mark.parametrize(
    "rationale",
    [
        "Just because she naps does not mean that she is ill.",
        "Because she naps doesn't mean that she is ill.",
        "Because she naps, she rests.",
        "Since she naps she rests.",
        "Ann naps. She may be ill.",
        'It says "nap." She may be ill.',
        "Ann naps, so she rests.",
        "However, she may be ill.",
        "Why would she be ill?",
        "- Ann naps\n- She rests.",
        "她在睡觉。她可能病了。",
    ],
)
def test_a_rationale_that_is_no_clause_stands_by_itself(rationale):
    assert response_with(rationale) == f"{rationale} So the answer is neutral."
    assert response_with(rationale, "first") == f"The answer is neutral. {rationale}"


def test_a_rationale_that_stands_by_itself_gets_a_capital_and_a_stop():
    assert response_with("if she naps  she rests") == "If she naps she rests. So the answer is neutral."


def test_no_esnli_explanation_breaks_the_frame():
    responses = [response_with(row["explanation_1"]) for row in read_rows(shared("data/esnli/train.jsonl"))[::3]]
    framed = [text for text in responses if text.endswith(", the answer is neutral.")]
    broken = re.compile(r"(?i)^because (?:just|since|if|although)\b|.because\b|[.?!] ")
    assert [text for text in framed if broken.search(text)] == []
    assert len(framed) > 0.7 * len(responses)


@pytest.mark.parametrize("corrupt", ["scrambled", "truncated"])
def test_a_control_keeps_the_frame_of_its_rationale(prompt, corrupt):
    assert prompt(corrupt=corrupt).messages[1]["content"].startswith("Because ")


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("yes\n\nPremise: b", "yes"),
        ("\n\nPremise: a\nyes\n\nPremise: b", "\n\nPremise: a\nyes"),
        (
            "<think>so\n\nPremise: a</think>\n\nPremise: a\nno\n\nPremise:",
            "<think>so\n\nPremise: a</think>\n\nPremise: a\nno",
        ),
    ],
)
def test_the_default_stop_waits_for_the_response(text, kept):
    assert text[: stop_position(text, Sampling(stop=("\n\nPremise:",), patient_stop=True))] == kept
