"""Artefacts and judges in the released layout, version 1, are still found and used.

The project holds no weights, so the files are written here, without the product's own writers.
"""

import hashlib
import json
import math
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import save_file

import selfinstruct
from selfinstruct.core.hashing import stable_hash
from tests.support import backend, pairs, write_csv
from tests.tiny_models import GROUPED, SHAPE, random_model

# What a release recorded for the `experiment` fixture, less the model and the method.
RECIPE = {
    "tokens": 4,
    "template": {"format": ["chat", "turns"], "item": "Premise: \0\nHypothesis: \0", "task": {"kind": "nli"}},
    "data": "27038c9e196c4a0f5900b4e62de40ff2ada65fbe447bdc9e44481e8202bd302c",
    "generation": {"max_tokens": 4, "stop": None},
    "training": {"lessons": 3, "rate": 1.0, "steps": 4},
}


def sha256(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("llama"), "llama", GROUPED)


def compressed(experiment, tiny, method):
    return experiment | {
        "target": f"transformers:{tiny}",
        "design": "crossed",
        "generation": {"max_tokens": 4},
        "training": {method: {"steps": 4, "lessons": 3}},
        "conditions": {method: {"rationale": "dataset", "compress": {"method": method, "tokens": 4}}},
    }


def write_artefact(tiny, tensors, **own):
    files = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in tiny.iterdir()}
    record = RECIPE | own | {"model": {"model": str(tiny), "revision": sha256(files), "chat_template_kwargs": {}}}
    path = Path("cache/compression", f"{record['method']}-{sha256(record)[:20]}.safetensors")
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path, {"selfinstruct": json.dumps({"format_version": 1, "record": record})})


def test_a_soft_prompt_takes_the_place_of_its_prefix(experiment, tiny):
    experiment = compressed(experiment, tiny, "soft")
    full = selfinstruct.run(experiment | {"conditions": {"soft": {"rationale": "dataset"}}}, out="full", limit=1)
    prompt = full.prompt(0)
    soft = torch.randn(4, 32, generator=torch.Generator().manual_seed(0))
    write_artefact(
        tiny, {"embeddings": soft}, method="soft", prefix=sha256([prompt.prefix.turns, prompt.prefix.text])[:16]
    )

    engine = backend(tiny)
    (tokens,) = engine.encode([prompt])
    item = tokens[len(engine.prefix_tokens(prompt.prefix)) :]
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny)
    inputs = torch.cat((soft, model.get_input_embeddings()(torch.tensor(item))))
    (expected,) = model.generate(inputs_embeds=inputs[None], max_new_tokens=4, do_sample=False)
    assert list(selfinstruct.run(experiment, limit=1).responses.response) == [engine.tokenizer.decode(expected)]


def test_a_gist_is_served_with_its_adapter(experiment, tiny):
    experiment = compressed(experiment, tiny, "gist")
    layers = transformers.AutoModelForCausalLM.from_pretrained(tiny).model.named_modules(prefix="model")
    linear = {name: layer for name, layer in layers if isinstance(layer, torch.nn.Linear)}
    responses = []
    for strength in (0, 0.3):
        torch.manual_seed(0)
        tensors = {"embeddings": torch.randn(4, 32)}
        for name, layer in linear.items():
            tensors[f"{name}.lora_A.gist.weight"] = torch.randn(16, layer.in_features)
            tensors[f"{name}.lora_B.gist.weight"] = strength * torch.randn(layer.out_features, 16)
        write_artefact(tiny, tensors, method="gist")
        responses.append(list(selfinstruct.run(experiment, out=f"at-{strength}", limit=3).responses.response))
    assert responses[0] != responses[1]
    assert list(selfinstruct.gist_train(experiment).summary.new) == [False]


@pytest.mark.parametrize("is_split", [False, True])
def test_a_run_finds_its_artefacts_whichever_release_split_and_drew_it(experiment, tiny, monkeypatch, is_split):
    methods = ("soft", "gist", "compact")
    experiment = compressed(experiment, tiny, "soft") | {
        "training": {method: {"steps": 2, "lessons": 2} for method in ("soft", "gist")},
        "conditions": {method: {"compress": {"method": method, "tokens": 4}} for method in methods},
    }
    if is_split:
        experiment["data"] = {"source": write_csv("all.csv", pairs(90, "all"))}
    with monkeypatch.context() as earlier_release:
        for module in ("corpus.split", "prompting.pool"):
            earlier_release.setattr(f"selfinstruct.{module}.stable_hash", partial(stable_hash, "earlier"))
        selfinstruct.gist_train(experiment, limit=6)
        stored = selfinstruct.run(experiment, limit=6).responses
    artefacts = set(Path("cache/compression").iterdir())

    for _ in range(2):
        assert selfinstruct.run(experiment, limit=6).responses.equals(stored)
    if is_split:
        with pytest.raises(selfinstruct.InputError, match=r"chosen or trained.*keep the limit at 6"):
            selfinstruct.run(experiment, limit=9)
    else:
        assert len(selfinstruct.run(experiment, limit=9).responses) == 9 * len(methods)
    assert set(Path("cache/compression").iterdir()) == artefacts


def write_classifier(folder, labels, probabilities):
    """A BERT that gives these probabilities to any text."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)}).save_pretrained(folder)
    config = transformers.BertConfig(vocab_size=len(words), id2label=dict(enumerate(labels)), **SHAPE)
    model = transformers.BertForSequenceClassification(config).requires_grad_(False)
    model.classifier.weight.zero_()
    model.classifier.bias.copy_(torch.tensor(probabilities).log())
    model.save_pretrained(folder)


def constant_head(features, probabilities):
    return {"weights": [[0] * features for _ in probabilities], "biases": [math.log(each) for each in probabilities]}


def test_a_judge_scores_a_run(experiment, server, tiny):
    masked = {"entailment": 0.5, "neutral": 0.3, "contradiction": 0.2}
    write_classifier("judge/classifier", list(masked), list(masked.values()))
    record = {
        "format_version": 1,
        "id": "made-up",
        "labels": list(masked),
        "inputs": ["premise", "hypothesis"],
        "about": {"ratings": 20},
        "trained_on": [],
        "commonness": {"the": 0.8},
        "reader": {"model": str(tiny), "revision": None},
        "fit": constant_head(8, [0.5, 0.25, 0.25]),
        "merit": constant_head(17 + 4 * 32, [0.2, 0.8]),  # the signals, and the reader's state overall and by label
    }
    Path("judge/judge.json").write_text(json.dumps(record))
    server.answer = lambda body: "Because the scene is set, the answer is neutral."
    rows = selfinstruct.judge_score(selfinstruct.run(experiment, limit=3), judge="judge").responses
    assert list(rows.masked) == pytest.approx([masked[label] for label in rows.label])
    assert list(rows.quality) == pytest.approx([0.5 * 0.8] * 6)
