"""`init`: from a data file to an experiment that runs as it stands."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from selfinstruct.api.data import sources_for
from selfinstruct.core.errors import InputError, listed, log
from selfinstruct.core.files import json_text, save_text
from selfinstruct.corpus.examples import expected_columns, read_examples
from selfinstruct.corpus.guess import LIKELY_COLUMNS, guess_task
from selfinstruct.corpus.load import resolve_task
from selfinstruct.corpus.split import split_examples
from selfinstruct.experiment.data import Split
from selfinstruct.experiment.schema import json_schema

LOCAL_MODEL = "auto:HuggingFaceTB/SmolLM2-1.7B-Instruct"
_SCHEMA_FILE = "selfinstruct.schema.json"
_MOST_CLASSES_FOR_SHOTS = 10
_FIRST_LIMIT = 200


def init(
    source: str | Path,
    *,
    target: str | None = None,
    out: str | Path | None = None,
    label: str | None = None,
    inputs: Sequence[str] | None = None,
    data_dir: str | Path | None = None,
    cache_dir: str | Path | None = None,
) -> Path:
    """Write the experiment, with the JSON Schema beside it for editors, and return its path."""
    sources, name = sources_for(source, data_dir, cache_dir)
    stem = re.sub(r"[^\w-]+", "-", Path(name).name.split(".")[0]).strip("-") or "experiment"
    path = Path(out or f"{stem}.yaml").expanduser()
    if path.exists():
        raise InputError(f"{path}: it already exists. Choose another name with --out.")
    spec = guess_task(sources.open(name, [*LIKELY_COLUMNS, *filter(None, [label]), *(inputs or ())]), label, inputs)
    task = resolve_task(spec, sources, name)
    reading = read_examples(sources.open(name, expected_columns(task)), task)
    parts = split_examples(reading.examples, Split(dev=0.2, test=0.6), stratified=bool(task.labels))
    if not parts["test"]:
        raise InputError(f"{name}: too few rows to split into demonstrations and test items.")

    pool = {example.key: example for example in parts["demos"]}.values()
    in_pool = Counter(example.label for example in pool)
    by_shots = 0 < len(task.labels) <= _MOST_CLASSES_FOR_SHOTS and all(in_pool[name] for name in task.labels)
    total = min(len(pool), max(4, min(len(task.labels), 16)))
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters["yaml"] = _yaml
    text = environment.from_string(Path(__file__).with_name("init.yaml.jinja").read_text("utf-8")).render(
        schema=_SCHEMA_FILE,
        name=path.stem,
        file=path.name,
        task=task.spec,
        labels=task.labels,
        source=Path(os.path.relpath(name, path.parent)).as_posix() if Path(name).exists() else name,
        parts=parts,
        limit=_FIRST_LIMIT,
        model=target or LOCAL_MODEL,
        size="shots: 1" if by_shots else f"examples: {total}",
        has_rationales=all(example.rationale for example in pool),
    )
    save_text(path, text)
    save_text(path.with_name(_SCHEMA_FILE), json_text(json_schema()))
    classes = f" ({listed(task.labels)})" if task.labels else ""
    log.info("The model reads %s. The labels are in %r%s.", listed(task.inputs), reading.columns["label"], classes)
    return path


def _yaml(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_yaml, value))}]"
    bare = re.fullmatch(r"[^\W\d][\w./-]*(?:[ :][\w./-]+)*", value) and value.lower() not in _TYPED_WORDS
    return str(value) if bare else json.dumps(value, ensure_ascii=not value.isprintable())


_TYPED_WORDS = ("null", "true", "false", "yes", "no", "on", "off")  # other YAML tools would not read these as text
