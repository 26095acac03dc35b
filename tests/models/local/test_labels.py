"""Labels' probabilities on transformers, held equal to a plain forward pass."""

from dataclasses import replace

import pytest
import torch
import transformers

from selfinstruct.core.types import Compression, Decision, Prefix, Prompt, Request, Sampling
from selfinstruct.models.local import packed
from tests.models.forward_pass import DECISION, LABELS, RECITED, PlainModel, assert_scores, deciding
from tests.support import SMALL_MODEL, backend, pinned
from tests.tiny_models import GROUPED, random_model, requests, scripted_model, texts


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("llama"), "llama", GROUPED)


@pytest.fixture(scope="module")
def expected(tiny):
    return list(map(PlainModel(tiny).after_rambling, deciding()))


@pytest.mark.parametrize("settings", [{}, {"batch_size": 1}, {"batch_size": 3}, {"share_prefixes": False}])
def test_a_response_without_an_answer_is_given_a_place_for_one(tiny, expected, settings):
    engine = backend(tiny, **settings)
    outcomes = assert_scores(engine, deciding() + requests(), expected)
    written = [outcomes[index].text for index in sorted(outcomes)]
    assert written == 2 * texts(engine, requests())
    assert outcomes[len(expected)].log_probabilities is None


def test_a_real_model_is_scored_after_its_own_rationale():
    plain = PlainModel(SMALL_MODEL)
    ((_, completion),) = backend(SMALL_MODEL, dtype="float32").generate([RECITED])
    assert completion.text == " Because it runs, the answer is entailment."
    assert completion.log_probabilities == pytest.approx(plain.after_reciting(), abs=1e-4)


def test_scoring_reads_no_prompt_or_response_again(tiny, monkeypatch):
    computed = []

    def counted(model, kv_cache, spans, tokens, scored, run_step=packed.run_step):
        computed.extend(tokens)
        return run_step(model, kv_cache, spans, tokens, scored)

    monkeypatch.setattr(packed, "run_step", counted)
    engine = backend(tiny)
    texts(engine, requests())
    for_text = len(computed)
    computed.clear()
    two_labels = Decision(("yes", "no"), "So ", DECISION.inputs)
    texts(engine, [replace(request, decision=two_labels) for request in requests()])
    assert len(computed) - for_text == 3 * len(requests())  # the response's last token, a line break and "So"


def test_labels_are_scored_as_the_model_spells_them(tmp_path):
    engine = backend(scripted_model(tmp_path / "model", "Verdict: **Neutral"))
    request = Request(Prompt(Prefix(True), "?"), Sampling(), DECISION)
    ((_, completion),) = engine.generate([request])
    scores = completion.log_probabilities
    assert scores["neutral"] > max(scores[label] for label in LABELS if label != "neutral")


def test_an_encoder_decoder_is_scored_in_its_decoder(tmp_path):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL, revision=pinned(SMALL_MODEL))
    shape = {"d_model": 16, "d_ff": 16, "d_kv": 4, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=len(tokenizer), decoder_start_token_id=300, eos_token_id=2, **shape)
    model = transformers.T5ForConditionalGeneration(config).eval()
    model.save_pretrained(tmp_path / "t5")
    tokenizer.save_pretrained(tmp_path / "t5")
    request = deciding(max_tokens=2)[0]
    prompt = tokenizer(request.prompt.text, return_tensors="pt").input_ids
    own = model.generate(prompt, max_new_tokens=2, do_sample=False)[0, 1:].tolist()
    answer = torch.tensor([own + tokenizer.encode("\nThe answer is neutral")])
    expected = model(prompt, labels=answer).logits[0, -1].log_softmax(-1)[answer[0, -1]].item()
    ((_, completion),) = backend(tmp_path / "t5").generate([request])
    assert completion.log_probabilities["neutral"] == pytest.approx(expected, abs=1e-4)


def test_a_cut_prefix_is_scored_as_the_prompt_that_is_left(tiny):
    engine = backend(tiny)
    kept = engine.tokenizer.decode(engine.prefix_tokens(RECITED.prompt.prefix)[-6:])
    whole = engine.tokenizer.decode(engine.prefix_tokens(RECITED.prompt.prefix))
    left = Prompt(Prefix(False), kept + RECITED.prompt.text.removeprefix(whole))
    cut = Prompt(replace(RECITED.prompt.prefix, compression=Compression("cut", 6)), RECITED.prompt.suffix)
    expected = PlainModel(tiny).after_rambling(Request(left, Sampling(4)))
    assert_scores(engine, [Request(cut, Sampling(4), DECISION)], [expected])


def test_in_8_bits_they_are_close_and_do_not_depend_on_the_batch():
    engine = backend(SMALL_MODEL, quantization="int8", device="cpu")
    alone = dict(engine.generate([RECITED]))[0].log_probabilities
    assert dict(engine.generate([RECITED, *deciding(max_tokens=2)[:2]]))[0].log_probabilities == alone
    # Rounding adds up over a label's tokens, and differs between processors.
    assert alone == pytest.approx(PlainModel(SMALL_MODEL).after_reciting(), abs=1, rel=0.05)


def test_the_context_must_hold_the_labels_too(tmp_path):
    engine = backend(random_model(tmp_path / "model", "llama", GROUPED | {"max_position_embeddings": 64}))
    request = Request(Prompt(Prefix(False), "A short prompt"), Sampling(max_tokens=60))
    assert list(engine.overlong([request, replace(request, decision=DECISION)])) == [1]
