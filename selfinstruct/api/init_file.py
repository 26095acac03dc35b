"""The text of the experiment that `init` writes."""

import json
import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2

from selfinstruct.corpus.guess.task import Guess
from selfinstruct.corpus.load import Corpus
from selfinstruct.experiment.condition import Condition
from selfinstruct.models.local.hardware import choose_device

_LOCAL_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_MOST_CLASSES_FOR_SHOTS = 10
_FIRST_LIMIT = 1000  # a run that settles sooner stops sooner
_WANTED_RESPONSES = 400  # for each condition
_MOST_PASSES = 5
_TYPED_WORDS = ("null", "true", "false", "yes", "no", "on", "off")  # other YAML tools would not read these as text


def experiment_text(
    path: Path, schema: Path, source: str, is_divided: bool, guess: Guess, corpus: Corpus, target: str | None
) -> str:
    """`is_divided` says whether the source is one table, which the experiment splits."""
    task = corpus.task
    condition = first_condition(corpus)
    aliases = task.spec.labels or {}
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters["yaml"] = _yaml
    template = environment.from_string(Path(__file__).with_name("init.yaml.jinja").read_text("utf-8"))
    return template.render(
        schema=schema.name,
        name=path.stem,
        file=path.name,
        task=task.spec,
        labels=aliases if any(aliases.values()) else task.labels,
        guess=guess,
        source=source,
        is_divided=is_divided,
        corpus=corpus,
        limit=_FIRST_LIMIT,
        seeds=list(range(_passes(corpus))),
        model=target or _local_model(),
        size="shots: 1" if condition.examples is None else f"examples: {condition.examples}",
        has_rationales=all(example.rationale for example in corpus.pool),
    )


def first_condition(corpus: Corpus) -> Condition:
    """One demonstration of each class where they are few and all in the pool, and otherwise a total."""
    labels = corpus.task.labels
    pool = {example.key: example for example in corpus.pool}.values()
    in_pool = Counter(example.label for example in pool)
    if 0 < len(labels) <= _MOST_CLASSES_FOR_SHOTS and all(in_pool[name] for name in labels):
        return Condition(shots=1)
    wanted = max(4, min(len(labels), 16))
    return Condition(examples=min(len(pool), wanted))


def _passes(corpus: Corpus) -> int:
    """How often a small test split must be answered to settle a comparison."""
    return min(_MOST_PASSES, math.ceil(_WANTED_RESPONSES / len(corpus.test)))


def _local_model() -> str | dict[str, str]:
    if choose_device(None) == "cpu":
        return {"backend": "transformers", "model": _LOCAL_MODEL, "quantization": "int8"}
    return f"auto:{_LOCAL_MODEL}"


def _yaml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(key)}: {_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_yaml, value))}]"
    is_plain = re.fullmatch(r"[^\W\d][\w./-]*(?:[ :][\w./-]+)*", value) and value.lower() not in _TYPED_WORDS
    return str(value) if is_plain else json.dumps(value, ensure_ascii=not value.isprintable())
