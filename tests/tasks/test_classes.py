import random

import pytest

from selfinstruct import Completion, Example, InputError
from selfinstruct.prompting.helper_checks import check
from selfinstruct.tasks.answers.labels import LabelFinder
from tests.support import task
from tests.tasks.helpers import stated

TICKETS = task(inputs=["text"], labels=["Billing – Refund", "Account", "Bug/Crash", "Other", "None"])


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("Other", "Other"),
        ("other.", "Other"),
        ("The answer is other because nothing fits.", "Other"),
        ("This belongs under Other, as nothing fits.", "Other"),
        ('It goes in the "other" queue.', "Other"),
        ("This is an account issue, and other categories do not apply.", "Account"),
        ("Account. None of the others fit.", "Account"),
        ("It's other.", "Other"),
        ("The answer is the account.", "Account"),
        ("Other categories do not apply.", None),
        ("So other teams cannot help, and none of them should.", None),
        ("They wrote to each other.", None),
        ("Their account was charged twice.", None),
        ("Billing - Refund", "Billing – Refund"),
        ("The answer is Billing – Refund.", "Billing – Refund"),
        ("Label: billing—refund", "Billing – Refund"),
        ("bug / crash", "Bug/Crash"),
    ],
)
def test_a_class_is_told_from_the_same_word_in_a_sentence(response, answer):
    assert stated(TICKETS, response) == answer


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("Yes, he plays hockey.", "yes"),
        ("No, there is no such rule.", "no"),
        ("Yes it is plausible.", "yes"),
        ("No he does not.", "no"),
        ("No the sentence is odd.", "no"),
        ("The answer is no he does not.", "no"),
        ("There is no way to score that.", None),
        ("No player does that.", None),
    ],
)
def test_yes_and_no(response, answer):
    assert stated(task(inputs=["text"], labels=["yes", "no"]), response) == answer


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("They want their money back, so other categories do not apply.", None),
        ("The customer's account was charged twice, and none of the others fit.", None),
        ("It asks for money back, unlike the others; it is not about any other topic.", None),
        ("Nothing fits, so it is Other.", "for another label"),
    ],
)
def test_a_helper_may_use_a_classs_word(text, fault):
    assert check(Completion(text), Example("x", {"text": "?"}, "Billing – Refund"), TICKETS, None).fault == fault


def test_only_the_same_class_is_one_vote():
    assert TICKETS.same_answer("Other", "Other")
    assert not TICKETS.same_answer("Other", "None")


def test_a_label_is_read_with_any_dash():
    assert TICKETS.read_label("billing - refund", ()) == "Billing – Refund"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"labels": ["bug", "billing"], "descriptions": {"biling": "Money"}}, "no class 'biling'.*billing"),
        ({"labels": ["bug", "billing"], "descriptions": {"bug": "A", "Bug": "B"}}, "described twice"),
        ({"kind": "math", "descriptions": {"1": "One"}}, "this task has none"),
        ({"kind": "text", "labels": ["a", "b"]}, "takes no labels"),
    ],
)
def test_classes_that_do_not_fit_the_task_are_refused(spec, message):
    with pytest.raises(InputError, match=message):
        task(inputs=["text"], **spec)


def test_skipping_plain_words_finds_the_same_names_as_reading_every_word(monkeypatch):
    find = LabelFinder({name: [name] for name in ("card", "card not working", "top up", "Account > Password")})
    words = ["card", "not", "working", "**top", "up**", "account", ">", "/", "password.", "the", "", "\n", "x" * 40]
    dice = random.Random(0)
    texts = [" ".join(dice.choices(words, k=dice.randrange(12))) for _ in range(2000)]
    found = list(map(find, texts))
    assert len({name.label for names in found for name in names}) == 4
    monkeypatch.setattr(find, "_tokens", lambda text: list(find.token.finditer(text)))
    assert list(map(find, texts)) == found
