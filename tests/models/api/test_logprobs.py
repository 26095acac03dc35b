"""Labels' probabilities from the tokens that an API lists."""

import math
from dataclasses import replace

import pytest

from selfinstruct import InputError, RunError
from selfinstruct.core.types import Decision, Prefix
from tests.models.asking import DEMONSTRATED, ask, request
from tests.models.listing import listing
from tests.server import LABELS, error

LEAD = ("The", " answer", " is")
SPREAD = {" neutral": 0.5, " entail": 0.3, " contradiction": 0.1}


def deciding(labels=LABELS, prefix=DEMONSTRATED):
    return replace(request("item", prefix), decision=Decision(labels, "The answer is ", ("premise",)))


def probabilities(completion):
    return [math.exp(score) for score in completion.log_probabilities.values()]


@pytest.mark.parametrize("prefix", [DEMONSTRATED, Prefix(chat=False)])
@pytest.mark.parametrize(
    ("positions", "text"),
    [
        ((*LEAD, SPREAD, "."), None),
        (("It is no", {" entailment": 0.9, " neutral": 0.1}, ", so the answer is", SPREAD), None),
        (("Café: ", "**", {"Neutral": 0.4, "neutral": 0.1, "Ent": 0.3, "Contr": 0.1, "Not": 0.1}, "**"), None),
        (("<think>", {"neutral": 0.9, "ent": 0.1}, "</think>", SPREAD), "neutral"),
    ],
    ids=["plain", "after a rationale", "respelt", "after thinking that is left out of the text"],
)
def test_labels_are_read_at_the_answer(server, prefix, positions, text):
    server.answer = lambda body: listing(body, *positions, text=text)
    (completion,) = ask(server.model(format="chat" if prefix.chat else "plain"), [deciding(prefix=prefix)])
    assert probabilities(completion) == pytest.approx([0.3, 0.5, 0.1])
    assert completion.notes == ()


def test_labels_that_share_a_token_are_told_apart_by_the_next(server):
    first = {" card": 0.8, " refund": 0.1}
    second = {"_fee": 0.5, "_arr": 0.25, ".": 0.125}
    server.answer = lambda body: listing(body, *LEAD, first, second, ".")
    (completion,) = ask(server.model(), [deciding(("card_fee", "card_arrival", "card", "refund"))])
    assert probabilities(completion) == pytest.approx([0.4, 0.2, 0.1, 0.1])
    assert completion.notes == ()


def test_what_the_server_does_not_list_is_estimated_and_said_to_be(server):
    server.answer = lambda body: listing(body, *LEAD, {" refund": 0.7, " card": 0.2, " the": 0.04})
    (completion,) = ask(server.model(), [deciding(("card_fee", "card_arrival", "refund", "other"))])
    assert probabilities(completion) == pytest.approx([0.1, 0.1, 0.7, 0.04])
    assert "estimated" in completion.notes[0]


def test_a_response_that_names_no_label_is_scored_only_where_it_tried_to(server):
    server.answer = lambda body: listing(body, *LEAD, {" maybe": 0.05} | SPREAD)
    assert probabilities(ask(server.model(), [deciding()])[0]) == pytest.approx([0.3, 0.5, 0.1])
    server.answer = lambda body: listing(body, "Who", " knows")
    (completion,) = ask(server.model(model="other"), [deciding()])
    assert completion.log_probabilities is None
    assert "gives no label" in completion.notes[0]


@pytest.mark.parametrize("batch", [False, True])
def test_a_decision_is_a_request_of_its_own_and_is_cached(server, batch):
    server.answer = lambda body: listing(body, *LEAD, SPREAD)
    asked = [request("item"), deciding()]
    first = ask(server.model(batch=batch), asked)
    assert ask(server.model(batch=batch), asked) == first
    assert first[0].log_probabilities is None
    assert probabilities(first[1]) == pytest.approx([0.3, 0.5, 0.1])
    _, *sent = server.requests  # after the trial
    assert sorted(body.get("top_logprobs", 0) for body in sent) == [0, 20]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("Four.", "gives no log-probabilities"),
        (error(400, "Unsupported parameter: 'logprobs'", param="logprobs"), "Unsupported parameter"),
        (error(403, "You are not allowed to request logprobs from this model"), "not allowed to request"),
    ],
)
def test_a_server_that_gives_none_is_refused_after_one_short_trial(server, answer, message):
    server.answer = lambda body: answer
    with pytest.raises(InputError, match=message):
        ask(server.model(), [deciding()])
    assert [(len(body["messages"]), body["max_tokens"]) for body in server.requests] == [(1, 16)]


def test_a_server_that_stops_giving_them_stops_the_run(server):
    server.answer = lambda body: listing(body, "Four") if len(server.requests) == 1 else None
    with pytest.raises(RunError, match="gives no log-probabilities"):
        ask(server.model(), [deciding()])


@pytest.mark.parametrize("own_too", [False, True])
@pytest.mark.parametrize(
    "spellings", [{" ": "Ġ", "\n": "Ċ", "é": "Ã©"}, {" ": "▁"}], ids=["byte-level", "SentencePiece"]
)
def test_tokens_may_be_listed_as_the_vocabulary_spells_them(server, spellings, own_too):
    def answer(body):
        reply = listing(body, "Café", "\n", *LEAD, {" égal": 0.6, " pire": 0.3, " a": 0.001})
        for own in reply["choices"][0]["logprobs"]["content"]:
            for entry in own["top_logprobs"] + [own] * own_too:
                entry["token"] = entry["token"].translate(str.maketrans(spellings))
                entry["bytes"] = list(entry["token"].encode())
        return reply

    server.answer = answer
    (completion,) = ask(server.model(), [deciding(("égal", "pire"))])
    assert probabilities(completion) == pytest.approx([0.6, 0.3])
    assert completion.notes == ()


def test_a_letter_that_looks_like_a_vocabulary_s_mark_stays_a_letter(server):
    server.answer = lambda body: listing(body, *LEAD, " ", {"Ġunju": 0.6, "Mejju": 0.3})
    (completion,) = ask(server.model(), [deciding(("Ġunju", "Mejju"))])
    assert probabilities(completion) == pytest.approx([0.6, 0.3])
