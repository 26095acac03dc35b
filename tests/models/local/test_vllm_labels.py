"""Labels' probabilities on real vLLM, held equal to a plain forward pass."""

import pytest

from selfinstruct.core.types import Decision, Request, Sampling
from tests.models.forward_pass import DECISION, RECITED, PlainModel
from tests.support import SMALL_MODEL, backend

pytestmark = pytest.mark.vllm


def test_labels_equal_a_plain_forward_pass():
    plain = PlainModel(SMALL_MODEL)
    words = [token[1:] for token in plain.tokenizer.convert_ids_to_tokens(range(2000, 3000)) if token[0] == "Ġ"]
    many = Decision(tuple(word for word in words if word.islower())[:140], "The answer is ", DECISION.inputs)
    prompt = RECITED.prompt
    cut_off = Request(prompt, Sampling(max_tokens=2), DECISION)
    of_many = Request(prompt, Sampling(max_tokens=2), many)
    engine = backend(SMALL_MODEL, "vllm", dtype="float32", enforce_eager=True, max_model_len=512)
    try:
        outcomes = dict(engine.generate([RECITED, cut_off, of_many, Request(prompt, Sampling(max_tokens=2))]))
    finally:
        engine.close()

    assert outcomes[0].log_probabilities == pytest.approx(plain.after_reciting(), abs=1e-4)
    assert outcomes[1].log_probabilities == pytest.approx(plain.after_rambling(cut_off), abs=1e-4)

    context = plain.tokenizer.encode(f"{prompt.text}{outcomes[2].text}\nThe answer is")
    ends = many.labels[0], many.labels[-1]  # vLLM takes 128 tokens in a request
    assert len(outcomes[2].log_probabilities) == 140
    assert {label: outcomes[2].log_probabilities[label] for label in ends} == pytest.approx(
        plain.after(context, ends), abs=1e-4
    )
    assert outcomes[3].log_probabilities is None
