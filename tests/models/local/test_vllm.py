"""Real vLLM. `make test-vllm` runs these in an environment that has it."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import psutil
import pytest
import transformers

import selfinstruct
from selfinstruct import RunError
from selfinstruct.core.types import Prefix, Prompt, Request, Sampling
from selfinstruct.experiment.yaml_file import parse
from selfinstruct.models.backend import Permissions
from tests.methods.test_faithfulness import continued_as_written
from tests.models.asking import ask
from tests.server import Server
from tests.support import (
    COMMAND,
    ROOT,
    SMALL_MODEL,
    all_ended,
    backend,
    cli,
    is_up,
    read_rows,
    saved,
    shared,
    wait_until,
)
from tests.tiny_models import (
    DEMOS,
    GROUPED,
    ITEMS,
    own_tokenizer,
    random_model,
    random_multimodal_model,
    requests,
    texts,
)

pytestmark = pytest.mark.vllm
ENGINE = {"dtype": "float32", "enforce_eager": True}


def test_the_study_gives_the_same_text_as_transformers():
    model = {"model": SMALL_MODEL, "dtype": "float32", "format": "plain"}
    run = selfinstruct.run(
        "table1",
        target=[model | ENGINE | {"backend": "vllm"}, model | {"backend": "transformers"}],
        helper=model | ENGINE | {"backend": "vllm", "format": "chat", "generation": {"max_tokens": 24}},
        set={"generation": {"max_tokens": 32}, "helper_checks": False},
        limit=7,
        data_dir=shared("data"),
    )
    ours, theirs = (rows.reset_index() for _, rows in run.responses.groupby("target"))
    assert run.complete
    assert len(ours) == len(theirs) == 42
    assert (ours.response == theirs.response).mean() >= 0.95
    assert (ours.finish_reason == theirs.finish_reason).mean() >= 0.95
    assert ours.prompt_tokens.equals(theirs.prompt_tokens)
    assert theirs.cached_tokens.sum() > 0
    assert not [child for child in psutil.Process().children(recursive=True) if "vllm" in str(child.cmdline()).lower()]


def test_a_response_is_continued_as_it_was_written(experiment):
    continued_as_written(experiment, ENGINE | {"backend": "vllm", "model": SMALL_MODEL})


def test_a_soft_prompt_gives_the_same_text_as_on_transformers(experiment):
    model = {"model": SMALL_MODEL, "dtype": "float32", "format": "plain"}
    experiment |= {
        "target": [model | ENGINE | {"backend": "vllm"}, model | {"backend": "transformers"}],
        "conditions": {
            "a": {"rationale": "dataset", "compress": [{"method": m, "tokens": 6} for m in ("soft", "cut")]}
        },
        "generation": {"max_tokens": 12},
        "training": {"soft": {"steps": 6, "lessons": 2}},
    }
    assert len(selfinstruct.gist_train(experiment).summary) == 1
    ours, theirs = (
        list(rows.response) for _, rows in selfinstruct.run(experiment, limit=5).responses.groupby("target")
    )
    assert ours == theirs
    assert ours[:5] != ours[5:]


def test_seeded_sampling_and_a_dead_engine():
    engine = backend(SMALL_MODEL, "vllm", max_model_len=512, **ENGINE)
    asked = requests(temperature=1.0, seed=1)[:4]
    sampled = texts(engine, asked)
    assert texts(engine, asked[::-1]) == sampled[::-1] != texts(engine, requests()[:4])[::-1]

    process = psutil.Process(engine.load().process.pid)
    family = [process, *process.children(recursive=True)]
    outcomes = engine.generate(requests(max_tokens=1)[:1] + requests(max_tokens=300))
    next(outcomes)
    process.kill()
    with pytest.raises(RunError, match="engine died"):
        list(outcomes)
    wait_until(lambda: all_ended(family))


def test_a_model_on_disk_needs_no_hub(experiment):
    model = {"model": SMALL_MODEL, "dtype": "float32"}
    experiment |= {"target": model | {"backend": "transformers"}, "generation": {"max_tokens": 8}}
    expected = selfinstruct.run(experiment, limit=2, out="online").responses.response
    experiment["target"] = model | ENGINE | {"backend": "vllm"}
    with Server() as hub:
        hub.RequestHandlerClass = BaseHTTPRequestHandler  # answers everything with an error
        ended = cli("run", saved(experiment), "--limit", 2, env=os.environ | {"HF_ENDPOINT": hub.url})
    assert ended.returncode == 0, ended.stderr
    assert [row["response"] for row in read_rows("results/trial/responses.jsonl")] == list(expected)


def test_a_multimodal_checkpoint_whose_tokenizer_has_code_of_its_own(tmp_path):
    # PaliGemma stands for its kind: vLLM's code for Gemma 3 needs torchvision, which this environment lacks.
    vision = {"model_type": "siglip_vision_model", "image_size": 32, "patch_size": 16}
    text = {"head_dim": 64, "max_position_embeddings": 512, "use_bidirectional_attention": False}
    folder = random_multimodal_model(tmp_path / "model", "paligemma", "gemma", vision, text)
    whole = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    text_only = random_model(tmp_path / "text", "gemma", GROUPED | text)
    whole.model.language_model.save_pretrained(text_only)
    (folder / "own.py").write_text("import transformers\nclass Own(transformers.TokenizersBackend): pass")
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    settings |= {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": [None, "own.Own"]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    ours, theirs = backend(text_only, dtype="float32"), backend(folder, "vllm", **ENGINE)
    theirs.permissions = Permissions(remote_code=True)
    asked = requests(max_tokens=4)[:4]
    try:
        assert type(theirs.tokenizer).__name__ == "Own"
        assert texts(theirs, asked) == texts(ours, asked)
    finally:
        theirs.close()


def test_mistral_common_does_not_read_a_chat_s_control_tokens_as_characters(tmp_path):
    import mistral_common

    folder = random_model(tmp_path / "model", "mistral", GROUPED)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<s>", "[INST]", "[/INST]"], special_tokens=True)
    tokenizer.chat_template = "<s>[INST]{{ messages[0].content }}[/INST]"
    tokenizer.save_pretrained(folder)
    shutil.copy(next(Path(mistral_common.__file__).parent.glob("data/tekken*.json")), folder / "tekken.json")
    assert type(transformers.AutoTokenizer.from_pretrained(folder)).__name__ == "MistralCommonBackend"
    (tokens,) = backend(folder).encode([Prompt(Prefix(True), "Hello")])
    assert tokenizer.convert_ids_to_tokens(tokens) == ["<s>", "[INST]", "Hello", "[/INST]"]


def test_no_engine_outlives_a_killed_run(experiment):
    experiment["target"] = {"backend": "vllm", "model": SMALL_MODEL, **ENGINE}
    with subprocess.Popen([*COMMAND, "run", saved(experiment)], stderr=subprocess.DEVNULL) as run:
        wait_until(lambda: len(psutil.Process(run.pid).children(recursive=True)) > 2)
        family = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    wait_until(lambda: all_ended(family), seconds=30)


def test_a_shrunk_context_is_noted_no_sampler_is_compiled_and_close_frees_the_memory(tmp_path, monkeypatch):
    monkeypatch.delenv("VLLM_USE_FLASHINFER_SAMPLER", raising=False)
    shape = GROUPED | {"head_dim": 64, "num_hidden_layers": 16, "max_position_embeddings": 2**17}  # 2 GB of cache
    engine = backend(random_model(tmp_path / "model", "llama", shape, own_tokenizer()), "vllm", **ENGINE)
    try:
        process = psutil.Process(engine.load().process.pid)
        environment, family = process.environ(), process.children(recursive=True)
    finally:
        engine.close()
    assert family
    assert all_ended(family)  # at once, since the next model needs their memory
    assert re.fullmatch(r"vLLM has memory for a context of 6\d,\d+ tokens, of 131,072", engine.notes[0])
    assert environment["VLLM_USE_FLASHINFER_SAMPLER"] == "0"


@pytest.fixture
def hybrid(tmp_path):
    """Qwen3-Next, whose recurrent layers Qwen3.5 has too. vLLM's code for Qwen3.5 needs torchvision."""
    shape = GROUPED | {"hidden_size": 64, "head_dim": 64, "max_position_embeddings": 1024, "initializer_range": 0.1}
    shape |= {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
    shape |= {"linear_num_value_heads": 4, "num_experts": 2, "num_experts_per_tok": 2}
    shape |= {"moe_intermediate_size": 64, "shared_expert_intermediate_size": 64}
    return random_model(tmp_path / "hybrid", "qwen3_next", shape, own_tokenizer())


def test_a_hybrid_model_shares_a_prefix_that_is_shorter_than_its_cache_block(hybrid):
    prefixes = [Prefix(False, text=f"Task {number}.\n" + DEMOS * 3) for number in range(2)]
    asked = [Request(Prompt(prefix, item), Sampling(2)) for prefix in prefixes for item in ITEMS[2:5]]
    engine = backend(hybrid, "vllm", dtype="bfloat16", enforce_eager=True)  # the CPU's kernel has no other type
    try:
        outcomes = dict(engine.generate(asked))
        block = re.search(r"attention block size to (\d+) tokens", engine.load().log())[1]
    finally:
        engine.close()
    for job in engine.jobs(asked):
        assert 0 < job.shared - 16 < outcomes[job.index].cached_tokens < len(job.tokens) < int(block)
    assert [outcomes[index].text for index in range(6)] == texts(backend(hybrid, dtype="float32"), asked)


# Only CUDA graphs make vLLM count its recurrent states. This engine makes that one check, as if 100 of them fitted.
ON_A_FULL_GPU = """
from types import SimpleNamespace
import vllm
from vllm.config import CompilationConfig, CUDAGraphMode
from vllm.v1.attention.backend import AttentionCGSupport
from selfinstruct.models.local.vllm_engine import main

def start(max_num_seqs, **options):
    cache = SimpleNamespace(has_mamba_layers=True, num_blocks=100)
    CompilationConfig(cudagraph_mode=CUDAGraphMode.FULL).resolve_cudagraph_mode_and_sizes(
        AttentionCGSupport.ALWAYS, None, kv_cache_config=cache, max_num_reqs=max_num_seqs
    )
    return SimpleNamespace(llm_engine=SimpleNamespace(model_config=SimpleNamespace(max_model_len=1024)))

vllm.LLM = start
main()
"""


def test_a_hybrid_model_starts_again_with_as_many_requests_as_fit(hybrid, monkeypatch):
    monkeypatch.setattr("selfinstruct.models.local.vllm._ENGINE_PROGRAM", ["-c", ON_A_FULL_GPU])
    engine = backend(hybrid, "vllm", **ENGINE)
    engine.load()
    engine.close()
    assert engine.notes == ["vLLM has memory for few recurrent states, so it starts again with max_num_seqs 75"]
    with pytest.raises(RunError, match=r"max_num_seqs \(101\) exceeds .* at most 100"):
        backend(hybrid, "vllm", max_num_seqs=101, **ENGINE).load()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The recipe in docs/models.md, with a tiny model whose checkpoint has sampling defaults."""
    folder = tmp_path_factory.mktemp("served")
    tokenizer = own_tokenizer()
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
    model = random_model(folder / "model", "llama", GROUPED | {"head_dim": 64}, tokenizer)
    defaults = {"do_sample": True, "top_k": 1, "repetition_penalty": 5.0, "eos_token_id": 2}
    (model / "generation_config.json").write_text(json.dumps(defaults))
    # The command looks up the version of the distribution `vllm`, and the CPU build has another name.
    (folder / "vllm.dist-info").mkdir()
    (folder / "vllm.dist-info/METADATA").write_text("Name: vllm\nVersion: 0.32.0+cpu\n")

    section = (ROOT / "docs/models.md").read_text().partition("### vllm serve")[2]
    target = parse(re.search(r"```yaml\n(.*?)```", section, re.S)[1], "docs").value["target"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    command = [Path(sys.executable).with_name("vllm"), "serve", model, "--host", "127.0.0.1", "--port", port]
    command += ["--dtype", "float32", "--enforce-eager"]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(folder)}, start_new_session=True) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_up(f"http://127.0.0.1:{port}"), seconds=600)
            yield target | {"model": str(model), "base_url": target["base_url"].replace("8000", port)}
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("form", ["chat", "plain"])
def test_vllm_serve_runs_an_experiment(experiment, served, form):
    run = selfinstruct.run(experiment, target=served | {"format": form, "generation": {"max_tokens": 4}}, limit=3)
    assert run.complete
    assert len(run.responses) == 6
    assert not run.manifest["notes"]


def test_vllm_serve_is_recognised_and_its_checkpoint_s_sampling_is_turned_off(served):
    asked = requests(max_tokens=24)
    unfinished = "\ufffd"  # the server holds back a last character that is not whole

    def served_texts(asked, **settings):
        return [completion.text.rstrip(unfinished) for completion in ask(served | settings, asked)]

    expected = [text.rstrip(unfinished) for text in texts(backend(served["model"], dtype="float32"), asked)]
    assert served_texts(asked, server=None) == expected
    assert served_texts(asked, extra_body={"repetition_penalty": None}) != expected
    sampled = requests(max_tokens=24, temperature=1.0, seed=0)
    assert served_texts(sampled, extra_body={"top_k": None}) == expected != served_texts(sampled, server=None)


def test_vllm_serve_refuses_a_prompt_past_its_context(served):
    (failure,) = ask(served, [replace(requests()[0], prompt=Prompt(Prefix(True), "A cat naps. " * 1000))])
    assert failure.kind == "too long"
