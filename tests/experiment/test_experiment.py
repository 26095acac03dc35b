import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import selfinstruct
from selfinstruct import InputError
from selfinstruct.experiment.load import load, parse_overrides, shipped_experiments
from selfinstruct.experiment.yaml_file import dump, parse, typed
from tests.support import ROOT, under_a_cap

BASE = "data: {demos: a.csv, test: b.csv}\ntarget: openai:m\n"


def loaded(text, *assignments, encoding="utf-8"):
    Path("e.yaml").write_bytes(text.encode(encoding))
    return load("e.yaml", parse_overrides(assignments))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("conditions:\n  a: {shot: 1}", r"line 4: conditions.a.shot: unknown key. Did you mean 'shots'"),
        ("seed: 1\nconditions: {a: {}}", r"line 3: seed: unknown key. Did you mean 'seeds'"),
        ("conditions:\n  a: {}\n  a: {}", r"line 5: the key 'a' is repeated \(first on line 4\)"),
        ("conditions:\n  a: {rationale: helpr}", "Did you mean 'helper'"),
        ("conditions:\n  a: {rationale: {fiel: x}}", "rationale.fiel: unknown key. Did you mean 'file'"),
        ("conditions:\n  a: {shots: -1}", "line 4: conditions.a.shots: input should be greater"),
        ("conditions:\n  a: {shots: 1, examples: 2}", "not both"),
        ("conditions:\n  a: {detail: detailed}", "no effect without `rationale: helper`"),
        ("conditions:\n  a: {shots: [1, 1]}", "appears twice"),
        ("baseline: b\nconditions: {a: {}}", "line 3: baseline: there is no condition 'b'"),
        ("name: ../up\nconditions: {a: {}}", "cannot be a path"),
        ("helper: {backend: vllm, model: m, worker_cls: x}\nconditions: {a: {}}", "helper.worker_cls: unknown key"),
        ("helper: {model: m, trust_remote_code: true}\nconditions: {a: {}}", "trust_remote_code: unknown key"),
        ("helper: {backend: openai, model: m, dtype: float32}\nconditions: {a: {}}", "has no such setting"),
        ("name: !!python/object/apply:os.getcwd []", "line 3: the tag .* is not allowed"),
        ("conditions:\n\ta: {}", "line 4: not valid YAML.*spaces"),
        ("x: " + "[" * 5000, "nested over 30"),
        ("x: &x [*x]", "aliases expand"),
        ("a0: &a0 [1]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1},' * 9}]\n" for i in range(1, 12)), "aliases expand"),
        ("#" * 1_000_001, "1,000,000 bytes"),
        (f"conditions: {{a: {{shots: {list(range(200))}, order_seed: {list(range(200))}}}}}", "40,000 cells"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files_are_refused_with_their_place(text, message):
    with pytest.raises(InputError, match=message):
        loaded(BASE + text)


def test_names_and_labels_stay_text_and_free_form_values_get_types():
    experiment = loaded(
        "name: 007\ntask: {inputs: on, labels: [no, yes, 1.0]}\ndata: {source: a.csv}\nbaseline: no\n"
        "target: {backend: openai, model: 4.10, extra_body: {a: false, b: 1.5, c: '2', d: no}}\n"
        "conditions: {no: {}, 1: {}}"
    ).experiment
    assert (experiment.name, experiment.task.inputs, experiment.target[0].model) == ("007", ["on"], "4.10")
    assert (list(experiment.task.labels), list(experiment.conditions)) == (["no", "yes", "1.0"], ["no", "1"])
    assert experiment.target[0].extra_body == {"a": False, "b": 1.5, "c": "2", "d": "no"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_saved_on_windows(encoding):
    text = f"---\n{BASE}conditions:\n  café: &c {{shots: 2}}\n  b: {{<<: *c, rationale: dummy}}\n".replace("\n", "\r\n")
    variants = loaded(text, encoding=encoding).grid.variants
    assert [(variant.name, variant.condition.shots) for variant in variants] == [("café", 2), ("b", 2)]


def test_overrides_reach_into_short_forms_and_lists():
    experiment = loaded(
        BASE + "conditions: {a: {}}", "target.concurrency=3", "generation.stop=[]", "seeds=[4,5]"
    ).experiment
    assert (experiment.target[0].model, experiment.target[0].concurrency) == ("m", 3)
    assert (experiment.generation.stop, experiment.seeds) == ([], [4, 5])
    experiment = loaded(BASE + "conditions: {a: {}}", "target=[vllm:a, vllm:b]", "target.dtype=float32").experiment
    assert [target.dtype for target in experiment.target] == ["float32"] * 2
    with pytest.raises(InputError, match=r"override of generation\.max_token: unknown key"):
        loaded(BASE + "conditions: {a: {}}", "generation.max_token=3")


def test_a_large_grid_is_a_short_file_with_matched_baselines():
    grid = loaded(
        """
data: {demos: esnli:train, test: esnli:test}
target: [openai:small, openai:large]
baseline: none
conditions:
  none: {shots: [1, 2, 4, 8]}
  helper:
    rationale: helper
    helper: [openai:a, openai:b, openai:c]
    detail: [one-sentence, detailed]
    shots: [1, 2, 4, 8]
  dummy: {rationale: dummy, shots: 2}
contrasts: [["none[shots=1]", dummy]]
"""
    ).grid
    assert len(grid.variants) == 4 + 24 + 1
    assert grid.variants[-2].factors == {"helper": "c", "detail": "detailed", "shots": 8}
    assert grid.baselines["helper[helper=b,detail=detailed,shots=4]"] == "none[shots=4]"
    assert grid.baselines["dummy"] == "none[shots=2]"
    assert "none[shots=2]" not in grid.baselines
    assert grid.contrasts == [("none[shots=1]", "dummy")]


def test_the_published_schema_is_current_and_accepts_the_shipped_experiments():
    schema = json.loads((ROOT / "docs" / "experiment.schema.json").read_text())
    assert schema == selfinstruct.json_schema(), "run: selfinstruct schema > docs/experiment.schema.json"
    for path in shipped_experiments().values():
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    grid = yaml.safe_load(BASE + "conditions: {a: {shots: [1, 2], helper: [openai:x, {model: y}]}}")
    jsonschema.validate(grid, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(grid | {"conditions": {"a": {"shot": 1}}}, schema)


TRICKY = [
    "no",
    "1e3",
    "010",
    "1.10",
    "tRue",
    "null",
    "~",
    "",
    "<<",
    " a",
    "a: b",
    "# a",
    "a\n\n b\n",
    "Proszę",
    "a\x85b",
]


@pytest.mark.parametrize("text", TRICKY)
def test_dumped_text_stays_text(text):
    value = {text: [text, {"a": text}]}
    assert typed(parse(dump(value), "e.yaml").value) == value
    assert yaml.safe_load(dump(value)) == value


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.text(), st.text() | st.integers() | st.booleans() | st.none() | st.floats(-1e30, 1e30)))
def test_dumped_values_read_back(value):
    assert typed(parse(dump(value), "e.yaml").value) == value


def test_a_dump_is_readable_and_keeps_what_was_unquoted():
    text = "name: Proszę\nshots: 2\nrate: 1e3\nstop:\n- no\n- 'no'\n"
    assert dump(parse(text, "e.yaml").value) == text


def test_deeply_nested_overrides_are_refused_quickly():
    nested = "functools.reduce(lambda inner, _: {'a': inner}, range(3000), 1)"
    cases = [
        "'target.extra_body' + '.a' * 3000 + '=1'",
        "'target.extra_body=' + '[' * 3000 + ']' * 3000",
        "'target.extra_body=' + '{a: ' * 3000",
        "'target.extra_body=' + '- ' * 3000",
        f"{{'target.extra_body': {nested}}}",
    ]
    refusals = under_a_cap("import functools; selfinstruct.plan('table2', set=eval(case))", *cases)
    assert ["nested over 30 levels deep" in refusal for refusal in refusals] == [True] * len(cases)
