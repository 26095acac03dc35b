"""The recipe in docs/models.md, against llama.cpp's real server with a tiny made-up model."""

import re
import shutil
import socket
import subprocess
from dataclasses import replace

import gguf
import numpy as np
import pytest

import selfinstruct
from selfinstruct.core.types import Decision, Prefix
from selfinstruct.experiment.yaml_file import parse
from tests.models.asking import ask, numbered, request
from tests.support import ROOT, is_up, need, wait_until

WIDTH = 64
WORDS = ["neutral", *(f"word{number}" for number in range(200))]


def write_model(path):
    """Whatever the prompt, it finds every word about as likely as the others, and "neutral" the likeliest."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *(f"▁{word}" for word in WORDS)]
    kinds = [2, 3, 3, *[6] * 256, *[1] * len(WORDS)]  # unknown, control, byte and normal
    logits = np.concatenate([np.full(259, -50), np.linspace(0.1, 0, len(WORDS))])
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_chat_template("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:")
    tensors = {"token_embd": np.ones((len(tokens), WIDTH)), "output": np.outer(logits, np.ones(WIDTH)) / WIDTH}
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        tensors[name] = np.ones(WIDTH)
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        tensors[f"blk.0.{name}"] = np.zeros((WIDTH, WIDTH))
    for name, tensor in tensors.items():
        writer.add_tensor(f"{name}.weight", tensor.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    """The page's command is run, and its model is given, with only the file and the port changed."""
    need(shutil.which("llama-server"), "llama-server")
    section = (ROOT / "docs/models.md").read_text().partition("### llama.cpp")[2]
    command = re.search(r"llama-server .*", section)[0]
    target = parse(re.search(r"```yaml\n(.*?)```", section, re.S)[1], "docs").value["target"]
    model = tmp_path_factory.mktemp("llama") / "tiny.gguf"
    write_model(model)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    arguments = [{"MODEL.gguf": str(model), "8080": port}.get(word, word) for word in command.split()]
    with subprocess.Popen([*arguments, "--threads", "1"]) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_up(f"http://127.0.0.1:{port}"))
            yield target | {"base_url": target["base_url"].replace("8080", port)}
        finally:
            process.kill()


@pytest.mark.parametrize("form", ["chat", "plain"])
def test_the_recipe_runs_an_experiment(experiment, recipe, form):
    target = recipe | {"format": form, "prompt_cache": True, "generation": {"max_tokens": 1}}
    run = selfinstruct.run(experiment, target=target, limit=3)
    assert run.complete
    assert list(run.responses.predicted) == ["neutral"] * 6
    assert not run.manifest["notes"]


def test_sampling_is_from_the_whole_vocabulary_whether_or_not_the_server_is_named(recipe):
    requests = numbered(2, max_tokens=100, temperature=1.0, seed=0)
    named = ask(recipe, requests)
    unnamed = ask(recipe | {"server": None}, requests)
    with_its_defaults = ask(recipe | {"extra_body": {"top_k": None}}, requests)

    def variety(completions):
        return len({word for completion in completions for word in completion.text.split()})

    assert variety(with_its_defaults) <= 40 < variety(named)
    assert [completion.text for completion in unnamed] == [completion.text for completion in named]
    assert named[0].notes == unnamed[0].notes == ()


def test_a_prompt_past_the_context_is_an_error_and_is_not_cut(recipe):
    (failure,) = ask(recipe, [request("many words " * 1000, Prefix(chat=True))])
    assert failure.kind == "too long"


def checked_probabilities(model, chat):
    """A response to a decision, whose labels must have the probabilities that the tiny model's weights give."""
    logits = np.linspace(0.1, 0, len(WORDS))
    expected = dict(zip(WORDS, logits - np.log(np.exp(logits).sum()), strict=True))
    decision = Decision(("word7", "neutral", "word2"), "The answer is ", ("text",))
    (completion,) = ask(model, [replace(request("An item", Prefix(chat), max_tokens=1), decision=decision)])
    assert completion.log_probabilities == pytest.approx({word: expected[word] for word in decision.labels}, abs=1e-4)
    return completion


@pytest.mark.parametrize("chat", [True, False])
def test_labels_have_the_probabilities_that_the_weights_give(recipe, chat):
    assert checked_probabilities(recipe, chat).notes == ()


def test_a_response_format_holds_the_model_to_its_schema(experiment, recipe):
    schema = {"type": "object", "properties": {"relation": {"enum": ["entailment"]}}, "required": ["relation"]}
    schema["additionalProperties"] = False
    held = {"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}}
    conditions = {"asked": {"answer_field": "relation"}, "held": {"answer_field": "relation", **held}}
    target = recipe | {"generation": {"max_tokens": 400}}  # the schema allows for much white space
    run = selfinstruct.run(experiment | {"conditions": conditions}, target=target, limit=2)
    assert list(run.summary.invalid_json) == [2, 0]
    assert list(run.responses.predicted[2:]) == ["entailment"] * 2


def test_an_unfinished_turn_is_continued_as_the_same_raw_text_is(recipe):
    chat = request("An item", Prefix(chat=True), max_tokens=2)
    unfinished = replace(chat, prompt=replace(chat.prompt, prefill="It is"))
    raw = request("user: An item\nassistant:It is", Prefix(chat=False), max_tokens=2)
    (continued,) = ask(recipe | {"server": None}, [unfinished])
    (expected,) = ask(recipe, [raw])
    assert (continued.text.split(), continued.prompt_tokens) == (expected.text.split(), expected.prompt_tokens)
    assert continued.server == "llama.cpp"
