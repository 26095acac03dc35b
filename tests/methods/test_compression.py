import json
from dataclasses import replace
from pathlib import Path

import pandas
import pytest
import torch
import transformers

import selfinstruct
from selfinstruct import InputError, Request
from selfinstruct.core.types import Compression, Prefix, Prompt, Sampling
from selfinstruct.methods.compression import artefacts, compressors, training
from selfinstruct.methods.compression.compact import Fit
from selfinstruct.methods.compression.compressors import compressor, embedded, masked_forward
from selfinstruct.methods.compression.matching import Reference, compacted
from selfinstruct.methods.compression.training import Teacher
from tests.support import SMALL_MODEL, backend, command_line, pairs, saved, write_csv
from tests.tiny_models import DEMOS, GROUPED, ITEMS, random_model, texts

PREFIX, OTHER, BRANCH = [5, 6, 7, 8, 9, 10], [50, 60, 70, 80, 90, 100], [20, 21, 22]


@pytest.fixture(scope="module", params=["llama", "gpt2"])
def folder(request, tmp_path_factory):
    shape = GROUPED if request.param == "llama" else {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.3}
    return random_model(tmp_path_factory.mktemp("model"), request.param, shape)


def randomised(student):
    torch.manual_seed(1)
    student.restore({name: 0.3 * torch.randn_like(weight) for name, weight in student.weights().items()})
    return student


def test_the_prefix_reaches_later_tokens_through_the_gist_alone(folder, monkeypatch):
    model = backend(folder).exact_model()
    with compressor("gist", model, [0] * 3) as gist:
        logits, states = randomised(gist).whole_pass(PREFIX, [BRANCH], [0, 1, 2])
        assert not torch.allclose(logits, gist.whole_pass(OTHER, [BRANCH], [0, 1, 2])[0], atol=1e-2)

        # With the gist tokens' keys and values held fixed, no other prefix changes anything that follows.
        def with_fixed_gist(module, query, key, value, *rest, **options):
            for new, old in zip((key, value), states[module.layer_idx], strict=True):
                new[:, :, 6:9] = old[:, :, 6:9]
            return compressors._forward(module, query, key, value, *rest, **options)

        monkeypatch.setitem(
            transformers.AttentionInterface._global_mapping, compressors._IMPLEMENTATION, with_fixed_gist
        )
        assert torch.equal(logits, gist.whole_pass(OTHER, [BRANCH], [0, 1, 2])[0])


def test_training_reads_as_the_whole_masked_pass_does(folder):
    model = backend(folder).exact_model()
    before = masked_forward(model, PREFIX, [BRANCH], [2])[0]
    with compressor("gist", model, [0] * 3) as gist:
        expected = randomised(gist).whole_pass(PREFIX, [BRANCH], [2])[0]
        _, states = masked_forward(model, PREFIX)
        assert torch.allclose(gist.logits(states, [[30, 31], BRANCH], [4]), expected, atol=1e-4)
    assert torch.equal(masked_forward(model, PREFIX, [BRANCH], [2])[0], before)


def test_gradients_through_prepacked_layers_are_the_ordinary_ones(folder):
    gradients = []
    for model in (backend(folder).exact_model(), transformers.AutoModelForCausalLM.from_pretrained(folder).eval()):
        with compressor("soft", model, PREFIX) as soft:
            soft.logits({}, [BRANCH], [2]).square().mean().backward()
            gradients.append(soft.embeddings.grad)
    assert torch.allclose(*gradients, atol=1e-5)
    assert gradients[0].abs().sum() > 0


def greedy(engine, next_logits, suffix):
    output = []
    for _ in range(6):
        output.append(int(next_logits(suffix + output).argmax()))
    return engine.tokenizer.decode(output, skip_special_tokens=True, clean_up_tokenization_spaces=False)


@pytest.mark.parametrize("method", ["gist", "soft"])
def test_cached_batches_equal_the_full_forward_pass(folder, method):
    engine, asked, expected = backend(folder, batch_size=3), [], []
    model = engine.exact_model()
    with compressor(method, model, [0] * 3) as student:
        artefacts.save(Path("w.safetensors"), randomised(student).weights(), {})
        for text in (DEMOS, DEMOS * 2):
            prefix = Prefix(
                False, text=text, compression=Compression(method, 3, artefacts.StoredArtefact(method, "w.safetensors"))
            )
            head = engine.prefix_tokens(prefix)

            def next_logits(tokens, head=head):
                if method == "gist":
                    return student.whole_pass(head, [tokens], [len(tokens) - 1])[0]
                return model(inputs_embeds=torch.cat((student.embeddings, embedded(model, tokens)))[None]).logits[0, -1]

            for item in ITEMS[:5]:
                asked.append(Request(Prompt(prefix, item), Sampling(6)))
                expected.append(greedy(engine, next_logits, next(engine.encode([asked[-1].prompt]))[len(head) :]))
    plain = Request(Prompt(Prefix(False, text=DEMOS), ITEMS[0]), Sampling(6))
    assert texts(engine, [*asked, plain]) == [*expected, *texts(backend(folder), [plain])]
    if method == "gist":
        first = asked[0].prompt.prefix
        borrowed = replace(first, compression=replace(first.compression, source=Prefix(False, text=DEMOS * 2)))
        assert texts(engine, [Request(Prompt(borrowed, ITEMS[0]), Sampling(6))]) == [expected[5]] != [expected[0]]


@pytest.fixture
def compressing(experiment, tmp_path):
    def compressed(method, tokens, **more):
        return {"rationale": "dataset", "compress": {"method": method, "tokens": tokens, **more}}

    experiment["conditions"] |= {
        "gist": compressed("gist", 4),
        "soft": compressed("soft", 4),
        "other": compressed("gist", 4, borrow="none"),
        "uncut": compressed("cut", 1000),
        "bare": compressed("cut", 0),
    }
    schedule = {"steps": 8, "lessons": 3}
    target = f"transformers:{random_model(tmp_path / 'model', 'llama', GROUPED)}"
    return experiment | {
        "target": target,
        "generation": {"max_tokens": 4},
        "training": {"gist": schedule, "soft": schedule},
    }


def test_train_then_run_as_conditions_like_any_other(compressing, monkeypatch):
    taught, batches = [], Teacher.batches
    monkeypatch.setattr(Teacher, "batches", lambda self, groups: taught.extend(groups) or batches(self, groups))
    with pytest.raises(InputError, match=r"condition gist: it is not trained.*gist train"):
        selfinstruct.run(compressing)
    assert len(selfinstruct.plan(compressing).summary) == 7
    assert list(selfinstruct.gist_train(compressing).summary.new) == [True, True]
    assert list(selfinstruct.gist_train(compressing).summary.new) == [False, False]
    assert command_line("gist", "train", saved(compressing)).count("already there") == 2
    prompts = [request.prompt for group in taught for request in group]
    assert all("pool scene" in prompt.suffix for prompt in prompts)
    assert not any(prompt.suffix in prompt.prefix.text for prompt in prompts)
    assert len({group[0].prompt.prefix for group in taught}) == 3 + 1

    monkeypatch.setattr("selfinstruct.runs.runner.pilot", lambda *_: None)  # a random model gives no answer
    run = selfinstruct.run(compressing)
    assert run.complete
    rows, responses = run.summary.set_index("condition"), run.responses.groupby("condition").response.apply(list)
    assert responses["uncut"] == responses["dataset"] != responses["gist"] != responses["other"]
    assert (rows.agreement["uncut"], rows.prefix_tokens["bare"]) == (1, 0)
    assert rows.compression["gist"] == rows.prefix_tokens["dataset"] / 4
    assert rows.cache_bytes["soft"] == 4 * (2 * 2 * 2 * 8) * 4
    assert (rows.seconds_per_item > 0).all()
    assert "Compression" in selfinstruct.report("trial").render()
    assert run.prompt(4 * 12).prefix.compression.source == run.prompt(0).prefix


def test_a_resumed_training_ends_with_the_same_weights(compressing, monkeypatch):
    unbroken = selfinstruct.gist_train(compressing, cache_dir="other").summary.path
    steps, learn = [], training._train_step

    def interrupted(*arguments):
        steps.append(1)
        if len(steps) == 6:
            raise KeyboardInterrupt
        return learn(*arguments)

    monkeypatch.setattr(training, "CHECKPOINT_STEPS", 4)
    monkeypatch.setattr(training, "_train_step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        selfinstruct.gist_train(compressing)
    resumed = selfinstruct.gist_train(compressing).summary.path
    assert len(steps) == 6 + 4 + 8
    assert [Path(path).read_bytes() for path in resumed] == [Path(path).read_bytes() for path in unbroken]


@pytest.mark.parametrize("method", ["gist", "soft"])
def test_training_lowers_the_divergence(compressing, monkeypatch, method):
    losses, learn = [], training._train_step
    monkeypatch.setattr(training, "_train_step", lambda *arguments: losses.append(learn(*arguments)) or losses[-1])
    compressing["conditions"] = {method: compressing["conditions"][method]}
    selfinstruct.gist_train(compressing | {"training": {method: {"steps": 40, "lessons": 1}}})
    assert losses[-1] < 0.8 * losses[0]


def test_an_artefact_that_does_not_match_is_refused_and_one_that_changed_is_noticed(compressing, monkeypatch):
    gist, soft = map(Path, selfinstruct.gist_train(compressing).summary.path)
    selfinstruct.run(compressing, limit=2)
    with pytest.raises(InputError, match=r"closest trained artefact differs in: template\.format"):
        selfinstruct.run(compressing, set={"target.format": "plain"}, out="plain")
    record, weights = artefacts.read_record(soft), artefacts.read_tensors(soft)
    artefacts.save(soft, {"embeddings": weights["embeddings"] + 1}, record)
    with pytest.raises(InputError, match=r"conditions\.soft: its demonstrations, wording or artefact differ"):
        selfinstruct.run(compressing, limit=2)
    artefacts.save(soft, weights, json.loads(json.dumps(record).replace(record["model"]["revision"], "other")))
    with pytest.raises(InputError, match=r"trained for something else \(model\.revision"):
        selfinstruct.run(compressing, limit=2)
    with monkeypatch.context() as later:
        later.setattr(artefacts, "FORMAT_VERSION", 99)
        artefacts.save(soft, weights, record)
    with pytest.raises(InputError, match="format 99"):
        selfinstruct.run(compressing, limit=2)
    gist.write_bytes(gist.read_bytes()[:-9])
    with pytest.raises(InputError, match="not a whole"):
        selfinstruct.run(compressing, limit=2)


def test_a_backend_that_cannot_serve_a_method_says_so_first(compressing, server):
    compressing["conditions"]["helped"] = {"rationale": "helper"}
    for target, cause in (
        (server.model(), "needs a local model"),
        (compressing["target"].replace("transformers:", "vllm:"), "vLLM takes no"),
    ):
        for command in (selfinstruct.run, selfinstruct.gist_train):
            with pytest.raises(InputError, match=f"condition gist: .*cannot serve.*{cause}"):
                command(compressing, target=target)
    assert server.requests == []


def test_a_fit_matches_attention_on_queries_that_it_has_not_seen():
    torch.manual_seed(0)
    keys, values = torch.randn(2, 3, 200, 16)
    usual = torch.randn(3, 1, 16)

    def asked(count):
        queries = 0.3 * usual + 0.1 * torch.randn(3, count, 16)
        return Reference(queries, torch.randn(3, count, 16), 5 + torch.randn(3, count), torch.full([count], 1 / count))

    unseen = asked(300)
    wanted = unseen.outputs(keys, values)
    seen = asked(1000)
    error = (unseen.outputs(*compacted(keys, values, seen, seen.outputs(keys, values), 12)) - wanted).norm()
    assert error < 0.1 * (unseen.outputs(keys[:, :12], values[:, :12]) - wanted).norm()


@pytest.fixture
def compacting(experiment, tmp_path):
    """The small real model, which takes the format of its responses from the demonstrations."""
    shown = {"shots": 1, "decide": "probability"}
    conditions = {
        "full": shown,
        "compact": shown | {"compress": {"method": "compact", "tokens": 16}},
        "cut": shown | {"compress": {"method": "cut", "tokens": 16}},
    }
    write_csv("pool.csv", pairs(15, "pool"))
    write_csv("test.csv", pairs(6, "test"))
    return experiment | {"conditions": conditions, "generation": {"max_tokens": 6}}


def test_in_8_bits_a_few_slots_keep_the_format_and_many_keep_the_probabilities(compacting, monkeypatch):
    target = {"backend": "transformers", "model": SMALL_MODEL, "quantization": "int8", "device": "cpu"}
    compacting["conditions"]["roomy"] = {"decide": "probability", "compress": {"method": "compact", "tokens": 140}}
    monkeypatch.setattr("selfinstruct.methods.compression.matching._ROUNDS", [(1, 50)])  # for speed
    run = selfinstruct.run(compacting | {"design": "crossed"}, target=target)
    own = dict(iter(run.responses.groupby("condition")))
    in_format = {name: rows.response.str.fullmatch(r"The answer is \w+\.").mean() for name, rows in own.items()}
    assert in_format["compact"] == in_format["full"] == 1 > in_format["cut"]
    full, roomy = (pandas.DataFrame(list(own[name].probabilities)) for name in ("full", "roomy"))
    assert (roomy - full).abs().mean(axis=None) < 0.06
    assert run.summary.prefix_tokens[1] == 16
    assert run.summary.compression[1] > 8


@pytest.mark.parametrize(("folder", "format"), [("llama", "chat"), ("gpt2", "plain")], indirect=["folder"])
def test_each_draw_is_fitted_once_on_pool_rows_and_predict_takes_the_fit_from_the_folder(
    compacting, folder, format, monkeypatch
):
    fits, save = [], Fit.save
    monkeypatch.setattr(Fit, "save", lambda fit, path: (fits.append(fit), save(fit, path)))
    compacting |= {"target": {"backend": "auto", "model": str(folder), "format": format}, "design": {"block": 3}}
    assert "`compact` first makes 2 fits" in str(selfinstruct.plan(compacting))
    assert not fits

    run = selfinstruct.run(compacting)
    assert run.complete
    assert len({fit.prefix for fit in fits}) == len(fits) == 2
    assert all("pool scene" in request.prompt.suffix for fit in fits for request in fit.requests)
    assert not any(request.prompt.suffix in str(fit.prefix) for fit in fits for request in fit.requests)
    assert selfinstruct.run(compacting, cache_dir="empty").responses.equals(run.responses)
    assert len(fits) == 2

    sent = run.responses.query("condition == 'compact' and draw == 0").merge(run.items.drop(columns="label"), on="id")
    rows = sent[["premise", "hypothesis"]]
    labelled = selfinstruct.predict(run, rows, condition="compact", cache_dir="elsewhere")
    assert list(labelled.confidence) == pytest.approx(list(sent.confidence), abs=1e-4)
    with pytest.raises(InputError, match="neither in the run folder nor in the cache"):
        selfinstruct.predict(run, rows, condition="compact", draw=1, cache_dir="elsewhere")
