"""`init`: from a data file to an experiment that runs as it stands."""

import math
import os
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2

from selfinstruct.api.data import sources_for
from selfinstruct.api.init_prompt import OwnPrompt, unclaimed
from selfinstruct.core.errors import InputError, collecting_warnings, listed, log, require_extra
from selfinstruct.core.files import json_text, save_text
from selfinstruct.core.types import Demonstration
from selfinstruct.corpus.guess.task import LIKELY_COLUMNS, Guess, guess_task
from selfinstruct.corpus.load import Corpus, load_corpus
from selfinstruct.corpus.locate import DataSources
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.data import Data, Split
from selfinstruct.experiment.load import assigned, task_spec
from selfinstruct.experiment.providers import PROVIDERS
from selfinstruct.experiment.schema import json_schema
from selfinstruct.experiment.validation import as_list
from selfinstruct.experiment.yaml_file import dump
from selfinstruct.prompting.layout import Layout, Phrasing
from selfinstruct.prompting.pool import Pool
from selfinstruct.prompting.template import PromptTemplate
from selfinstruct.prompting.user_prompt import UserPrompt

_TEMPLATE = Path(__file__).with_name("init.yaml.jinja")
_LOCAL_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_MOST_CLASSES_FOR_SHOTS = 10
_RETRIEVED = 8
_RETRIEVAL_SPLIT = Split(demos=0.5, dev=0.1, test=0.4)  # a larger pool has nearer neighbours
_FIRST_LIMIT = 1000  # a run that is decided early stops before this limit
_WANTED_RESPONSES = 400  # for each condition
_MOST_PASSES = 5
_MOST_PROMPT_CHARACTERS = 4000
_SETTABLE = ("task.kind", "task.labels", "task.first_option", "task.answer_field", "data.drop_labels")
# Refusals name keys of the experiment, which `init` has not written yet. These flags stand for them.
_FLAGS = {
    "task.label": "--label COLUMN",
    "task.inputs": "--input COLUMN, once for each column",
    "task.labels": """--set 'task.labels=["A", "B"]'""",
    "task.first_option": "--set task.first_option=NUMBER",
    "task.answer_field": "--set task.answer_field=NAME",
    "data.drop_labels": """--set 'data.drop_labels=["A", "B"]'""",
    "kind: text": "--set task.kind=text",
    "encoding": "--encoding NAME",
}


@contextmanager
def _naming_flags() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        flags = [
            f"\nFor `{key}`, give init {flag}"
            for key, flag in _FLAGS.items()
            if re.search(f"(^|`){key}[`:]", str(error))
        ]
        if not flags:
            raise
        raise InputError(str(error) + "".join(flags)) from error


@_naming_flags()
def init(
    source: str | Path,
    *,
    target: str | None = None,
    out: str | Path | None = None,
    label: str | None = None,
    inputs: Sequence[str] | None = None,
    options: Sequence[str] | None = None,
    prompt: str | Path | None = None,
    set: Mapping[str, Any] | Sequence[str] | None = None,
    encoding: str | None = None,
    data_dir: str | Path | None = None,
    cache_dir: str | Path | None = None,
) -> Path:
    """Write the experiment, with the JSON Schema beside it for editors, and return its path.

    `label`, `inputs` and `options` name columns. `prompt` is a file of the user's, which becomes the baseline. `set`
    gives keys that would otherwise be guessed, as in {"task.labels": [-1, 0, 1]}.
    """
    sources, name = sources_for(source, data_dir, cache_dir, encoding)
    stem = re.sub(r"[^\w-]+", "-", Path(name).name.split(".")[0]).strip("-") or "experiment"
    path = Path(out or f"{stem}.yaml").expanduser()
    if os.path.lexists(path):
        raise InputError(f"{path}: it already exists. Choose another name with --out.")

    is_in_prompt = UserPrompt.read(Path(prompt).expanduser()).shows if prompt else None
    guess = _guess(sources, name, label, inputs, options, _settings(set), is_in_prompt)
    known = sources.known(name)
    has_own_splits = known and known.demos and ":" not in name
    data = Data(source=name, drop_labels=guess.drop_labels, encoding=encoding)
    with collecting_warnings([]):  # each is said once, though the data may be read twice
        corpus = load_corpus(guess.task, data, sources)
        retrieves = len(corpus.task.labels) > _MOST_CLASSES_FOR_SHOTS
        if retrieves and not has_own_splits:
            data = data.model_copy(update={"split": _RETRIEVAL_SPLIT})
            corpus = load_corpus(guess.task, data, sources)
    condition = Condition(examples=0) if retrieves else _first_condition(corpus)
    own = OwnPrompt.read(Path(prompt).expanduser(), corpus, path) if prompt else None
    shown = _first_prompt(corpus, condition, own)
    aliases = corpus.task.spec.labels or {}
    schema = json_text(json_schema())
    schema_path = _schema_path(path, schema)
    template = jinja2.Template(_TEMPLATE.read_text("utf-8"), trim_blocks=True, keep_trailing_newline=True)
    text = template.render(
        entry=_yaml_entry,
        path=path,
        schema=schema_path.name,
        guess=guess,
        corpus=corpus,
        labels=aliases if any(aliases.values()) else list(corpus.task.labels),
        source=_seen_from(path, name) if Path(name).is_file() else name,
        own=own and _own_conditions(own, path, target),
        encoding=encoding,
        split=None if has_own_splits else data.split,
        limit=_FIRST_LIMIT,
        seeds=[0] if retrieves else list(range(_passes(corpus))),  # another pass would retrieve the same rows
        retrieved=retrieves and min(_RETRIEVED, len({example.cluster for example in corpus.pool})),
        model=target or _local_model(),
        size="shots: 1" if condition.examples is None else f"examples: {condition.examples}",
        has_rationales=all(example.rationale for example in corpus.pool),
    )
    save_text(path, text)
    if own:
        own.save_slotted()
    if not os.path.lexists(schema_path):
        save_text(schema_path, schema)
    log.info("With demonstrations from your rows, the `no-rationale` prompt will read:\n\n%s\n", shown)
    if own and own.slotted_path != own.path:
        log.info(
            "The conditions with demonstrations use %s, which is your prompt with a {demos} slot added.",
            own.slotted_path,
        )
    _say_what_was_chosen(guess, corpus)
    return path


def _settings(given: Mapping[str, Any] | Sequence[str] | None) -> dict[str, Any]:
    settings = assigned(given)
    for key in settings:
        if key not in _SETTABLE:
            raise InputError(f"--set {key}: init takes {listed(_SETTABLE)}. Write other keys in the file afterwards.")
    return settings


def _guess(
    sources: DataSources,
    name: str,
    label: str | None,
    inputs: Sequence[str] | None,
    options: Sequence[str] | None,
    settings: dict[str, Any],
    is_in_prompt: Callable[[str], bool] | None,
) -> Guess:
    drop_labels = list(map(str, as_list(settings.pop("data.drop_labels", []))))
    keys = {key.removeprefix("task."): value for key, value in settings.items()}
    settled = task_spec(keys).model_dump(include=set(keys), exclude_none=True)
    named = [*filter(None, [label]), *(inputs or ()), *(options or ())]
    known = sources.known(name)
    if known and not named:
        return Guess(known.spec.model_copy(update=settled), drop_labels)
    if known and ":" not in name:
        name = f"{name}:{known.test}"
    table = sources.open(name, [*LIKELY_COLUMNS, *named])
    return guess_task(
        table, label, inputs, options, settled=settled, drop_labels=drop_labels, is_in_prompt=is_in_prompt
    )


def _own_conditions(own: OwnPrompt, experiment: Path, target: str | None) -> dict[str, Any]:
    """The settings of the baseline, and the settings shared by the conditions that add demonstrations to it."""
    is_api = bool(target and target.partition(":")[0] in PROVIDERS)  # a local model refuses a response_format
    reply = {"answer_field": own.reply.answer_field, "response_format": own.response_format if is_api else None}
    size = 0 if own.slotted_path == own.path else None
    production = {"prompt": _seen_from(experiment, own.path), "examples": size, **reply}
    challenger = {"prompt": _seen_from(experiment, own.slotted_path), **reply, "template": own.reply.template}
    return {
        "production": {key: value for key, value in production.items() if value is not None},
        "challenger": {key: value for key, value in challenger.items() if value is not None},
        "has_reasoning": own.reply.has_reasoning,
    }


def _seen_from(experiment: Path, file: str | Path) -> str:
    place = Path(file).parent.resolve() / Path(file).name  # a link keeps its own name
    try:
        return Path(os.path.relpath(place, experiment.parent.resolve())).as_posix()
    except ValueError:  # Windows has no relative path to another drive
        return Path(file).absolute().as_posix()


def _schema_path(experiment: Path, schema: str) -> Path:
    usual = experiment.with_name("selfinstruct.schema.json")
    return unclaimed(usual.with_name("selfinstruct-init.schema.json") if usual == experiment else usual, schema)


def _first_condition(corpus: Corpus) -> Condition:
    """One demonstration of each class where all are in the pool, and otherwise a total."""
    labels = corpus.task.labels
    pool = Pool(corpus.pool, labels).examples
    in_pool = Counter(example.label for example in pool)
    if labels and all(in_pool[name] for name in labels):
        return Condition(shots=1)
    return Condition(examples=min(len(pool), max(4, len(labels))))


def _passes(corpus: Corpus) -> int:
    """How many passes over a small test split are needed to decide a comparison."""
    return min(_MOST_PASSES, math.ceil(_WANTED_RESPONSES / len(corpus.test)))


def _local_model() -> dict[str, str]:
    try:
        require_extra("local", "To run, the default model")
    except InputError as missing:
        log.warning("%s\nOr name an API model as `helper` and `target`, such as openai:MODEL.", missing)
    return {"backend": "auto", "model": _LOCAL_MODEL, "quantization": "auto"}


def _yaml_entry(key: str, value: Any, indent: int = 2) -> str:
    text = dump({key: value})
    return textwrap.indent(text, " " * indent).strip()


def _first_prompt(corpus: Corpus, condition: Condition, own: OwnPrompt | None) -> str:
    """The prompt without rationales for one item, as plain text."""
    task = corpus.task
    drawn = Pool(corpus.pool, task.labels).draw(condition, 0)
    demos = [Demonstration(example, task.shown_label(example.label), None, "none") for example in drawn]
    layout = Layout(PromptTemplate(task, task.spec.template, own.reply.template if own else None), "plain")
    if own:
        slot = layout.slot(Phrasing(answer_field=own.reply.answer_field), demos, bare=True)
        messages = own.slotted.with_demos(slot).filled(corpus.test[0], chat=True).messages
        text = "\n\n".join(message["content"] for message in messages)
    else:
        text = layout.prompt(layout.prefix(Phrasing.of(condition, task), demos), corpus.test[0]).text
    if len(text) > _MOST_PROMPT_CHARACTERS:
        half = _MOST_PROMPT_CHARACTERS // 2
        text = f"{text[:half]}\n[...]\n{text[-half:]}"
    return text


def _say_what_was_chosen(guess: Guess, corpus: Corpus) -> None:
    task = corpus.task
    kinds = {"math": "numbers or expressions", "text": "free text, matched exactly"}
    answers = "options" if task.spec.options else kinds.get(task.spec.kind, f"classes ({listed(task.labels)})")
    column = f", in {task.spec.label!r}" if task.spec.label else ""
    log.info("The model reads %s. The answers are %s%s.", listed(task.inputs), answers, column)
    for name, how in guess.leaks.items():
        fate = "it is used as the rationale" if name == task.spec.rationale else "it is left out"
        log.warning("The column %r %s, so the model does not read it as an input: %s.", name, how, fate)
    if guess.unused:
        log.warning("Columns not used: %s. To add one, name every input with --input.", listed(guess.unused, 30))
