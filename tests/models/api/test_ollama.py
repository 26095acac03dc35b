"""Ollama's real server with a tiny made-up model, whose tokens are single bytes."""

import os
import shutil
import socket
import subprocess
from dataclasses import replace

import psutil
import pytest

import selfinstruct
from selfinstruct import RunError
from selfinstruct.core.types import Message, Prefix
from tests.models.api.test_llama_cpp import checked_probabilities, write_model
from tests.models.asking import ask, numbered, request
from tests.server import Reply, completion
from tests.support import need, wait_until

CONTEXT = 2048
MODELFILE = '''FROM ./tiny.gguf
TEMPLATE """{{ range .Messages }}{{ .Role }}: {{ .Content }}\n{{ end }}assistant:"""
PARAMETER num_thread 1
'''
# Five demonstrations, of which four fit. They have so few words that the server's token count shows no cut.
OVERLONG = request("item", Prefix(True, (Message("user", "x" * 450), Message("assistant", "y")) * 5), max_tokens=1)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    need(shutil.which("ollama"), "ollama")
    home = tmp_path_factory.mktemp("ollama")
    write_model(home / "tiny.gguf")
    (home / "Modelfile").write_text(MODELFILE)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    # Without OLLAMA_NO_CLOUD, the server asks its maker's site which models to recommend.
    settings = {"OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": str(CONTEXT)}
    within = {"cwd": home, "env": {"PATH": os.environ["PATH"], "HOME": str(home), **settings}}
    with psutil.Popen(["ollama", "serve"], **within) as process:
        try:
            wait_until(
                lambda: process.poll() is not None or subprocess.run(["ollama", "list"], **within).returncode == 0
            )
            subprocess.run(["ollama", "create", "tiny"], check=True, **within)
            yield address
        finally:
            for each in [*process.children(recursive=True), process]:
                each.kill()


@pytest.fixture
def ollama(address):
    return {"backend": "ollama", "model": "tiny", "base_url": f"http://{address}"}


@pytest.fixture
def through_openai(address):
    return {"backend": "openai", "model": "tiny", "base_url": f"http://{address}/v1"}


@pytest.mark.parametrize("form", ["chat", "plain"])
def test_the_short_name_runs_an_experiment(experiment, address, monkeypatch, form):
    monkeypatch.setenv("OLLAMA_HOST", address)
    run = selfinstruct.run(
        experiment, target="ollama:tiny", limit=3, set={"target.format": form, "generation.max_tokens": 1}
    )
    assert run.complete
    assert list(run.responses.predicted) == ["neutral"] * 6
    assert not run.manifest["notes"]


def test_a_prompt_past_the_context_is_an_error_by_either_backend(ollama, through_openai):
    for model in (ollama, through_openai):
        (failure,) = ask(model, [OVERLONG])
        assert (failure.kind, "max_model_len" in failure.message) == ("too long", True)
    (cut,) = ask(through_openai | {"check_truncation": False}, [OVERLONG])  # which is what /v1 does
    assert cut.prompt_tokens < CONTEXT


def test_a_run_with_prompts_that_do_not_fit_is_incomplete_and_resumes_with_a_larger_context(experiment, ollama):
    experiment |= {"conditions": {"few": {"shots": 1}, "many": {"shots": 6}}, "generation": {"max_tokens": 1}}
    first = selfinstruct.run(experiment, target=ollama, limit=2, out="run")
    assert (first.complete, list(first.errors.condition)) == (False, ["many"] * 2)
    resumed = selfinstruct.run(experiment, target=ollama | {"max_model_len": 4096}, limit=2, out="run")
    assert resumed.complete
    assert resumed.responses.prompt_tokens.max() > CONTEXT
    assert resumed.manifest["usage"]["requests"] == 4


def test_a_response_that_fills_the_context_is_an_error_and_pushes_out_no_demonstration(ollama):
    (failure,) = ask(ollama, [request("x" * (CONTEXT - 50), Prefix(chat=True), max_tokens=100)])
    assert (failure.kind, "filled" in failure.message) == ("too long", True)


def test_a_raw_prompt_gets_no_chat_template(ollama):
    raw, chat = (ask(ollama, [request("item", Prefix(chat), max_tokens=1)])[0] for chat in (False, True))
    assert chat.prompt_tokens - raw.prompt_tokens > len("user:assistant:")


def test_sampling_is_the_experiment_s_and_through_openai_stays_the_modelfile_s(ollama, through_openai):
    greedy = numbered(1, max_tokens=3)
    assert ask(ollama, greedy)[0].text == " neutral neutral neutral"
    (penalised,) = ask(through_openai, greedy)
    assert (penalised.text, "Modelfile" in penalised.notes[0]) == (" neutral word0 word1", True)

    sampled = numbered(2, max_tokens=100, temperature=1.0, seed=0)
    whole = ask(ollama, sampled)
    narrowed = ask(ollama | {"extra_body": {"options": {"top_k": 5}}}, sampled)
    words = [{word for each in completions for word in each.text.split()} for completions in (narrowed, whole)]
    assert len(words[0]) <= 5 < 40 < len(words[1])
    assert ask(ollama | {"revision": "asked again"}, sampled) == whole


@pytest.mark.parametrize("chat", [True, False])
def test_labels_have_the_probabilities_that_the_weights_give(ollama, chat):
    checked_probabilities(ollama, chat)


def test_a_response_format_holds_the_model_to_its_schema(ollama):
    held = '{"type": "json_schema", "json_schema": {"schema": {"enum": ["entailment"]}}}'
    (outcome,) = ask(ollama, [replace(request("item", max_tokens=40), response_format=held)])
    assert outcome.text.strip() == '"entailment"'


def test_a_condition_s_switch_for_thinking_reaches_the_server(ollama):
    def thinking(arguments):
        return request("item", Prefix(True, chat_template_kwargs=arguments), max_tokens=1)

    effort = replace(request("item", max_tokens=1), extra_body='{"reasoning_effort": "low"}')
    off, *on = ask(ollama, [thinking('{"enable_thinking": false}'), thinking('{"enable_thinking": true}'), effort])
    assert off.text == " neutral"
    assert ["does not support thinking" in failure.message for failure in on] == [True, True]
    with pytest.raises(RunError, match="not `style`"):
        ask(ollama, [thinking('{"style": "terse"}')])


def test_a_model_that_is_not_pulled_and_a_bad_setting_stop_the_run(ollama):
    with pytest.raises(RunError, match="'absent' not found"):
        ask(ollama | {"model": "absent"}, numbered(1))
    with pytest.raises(RunError, match="`options` must be a mapping"):
        ask(ollama | {"extra_body": {"options": 5}}, numbered(1))


def test_behind_a_proxy_that_has_only_v1_the_run_stops_unless_the_check_is_turned_off(server):
    server.answer = lambda body: completion(body, "neutral") | {"system_fingerprint": "fp_ollama"}
    server.intercept = lambda method, path, content: None if path.startswith("/v1") else Reply(b"Not found", 404)
    with pytest.raises(RunError, match="check_truncation: false"):
        ask(server.model(), numbered(1))
    unchecked = server.model(check_truncation=False)
    assert "Modelfile" in ask(unchecked, numbered(1))[0].notes[0]
    for _ in range(2):
        with pytest.raises(RunError, match="wraps a raw completion"):
            ask(unchecked, [request("item", Prefix(chat=False))])
