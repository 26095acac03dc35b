"""`init`: from a data file to an experiment that runs as it stands."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from selfinstruct.api.data import sources_for
from selfinstruct.api.init_file import experiment_text, first_condition
from selfinstruct.core.errors import InputError, listed, log
from selfinstruct.core.files import json_text, save_text
from selfinstruct.core.hashing import digest
from selfinstruct.core.types import Demonstration
from selfinstruct.corpus.guess.task import LIKELY_COLUMNS, Guess, guess_task
from selfinstruct.corpus.load import Corpus, load_corpus
from selfinstruct.corpus.locate import DataSources
from selfinstruct.experiment.data import Data
from selfinstruct.experiment.schema import json_schema
from selfinstruct.prompting.layout import Layout, Phrasing
from selfinstruct.prompting.pool import Pool
from selfinstruct.prompting.wording import Wording

_MOST_PROMPT_CHARACTERS = 4000
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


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
    if os.path.lexists(path):
        raise InputError(f"{path}: it already exists. Choose another name with --out.")

    guess = _guess(sources, name, label, inputs)
    corpus = load_corpus(guess.task, Data(source=name, drop_labels=guess.drop_labels), sources)
    prompt = _first_prompt(corpus)
    known = sources.known(name)
    is_divided = not (known and known.demos and ":" not in name)
    written_source = Path(os.path.relpath(name, path.parent)).as_posix() if Path(name).is_file() else name

    schema = json_text(json_schema())
    schema_path = _schema_path(path, schema)
    save_text(path, experiment_text(path, schema_path, written_source, is_divided, guess, corpus, target))
    if not os.path.lexists(schema_path):
        save_text(schema_path, schema)
    log.info("A prompt without rationales will read:\n\n%s\n", prompt)
    _say_what_was_chosen(guess, corpus)
    return path


def _guess(sources: DataSources, name: str, label: str | None, inputs: Sequence[str] | None) -> Guess:
    known = sources.known(name)
    if known and not label and not inputs:
        return Guess(known.spec)
    if known and ":" not in name:
        name = f"{name}:{known.test}"
    expected = [*LIKELY_COLUMNS, *filter(None, [label]), *(inputs or ())]
    return guess_task(sources.open(name, expected), label, inputs)


def _schema_path(experiment: Path, schema: str) -> Path:
    """The usual name, unless another file has it."""
    usual = experiment.with_name("selfinstruct.schema.json")
    is_free = not os.path.lexists(usual) and usual != experiment
    if is_free or (usual.is_file() and usual.read_bytes() == schema.encode()):
        return usual
    return experiment.with_name(f"selfinstruct-{digest(schema)[:8]}.schema.json")


def _first_prompt(corpus: Corpus) -> str:
    """The baseline's prompt for one item, as plain text that is safe to print."""
    task = corpus.task
    condition = first_condition(corpus)
    drawn = Pool(corpus.pool, task.labels).draw(condition, 0)
    demos = [Demonstration(example, task.shown_label(example.label), None, "none") for example in drawn]
    layout = Layout(Wording(task, task.spec.template), "plain")
    text = layout.prompt(layout.prefix(Phrasing.of(condition, task), demos), corpus.test[0]).text
    if len(text) > _MOST_PROMPT_CHARACTERS:
        half = _MOST_PROMPT_CHARACTERS // 2
        text = f"{text[:half]}\n[...]\n{text[-half:]}"
    return _CONTROL.sub("\ufffd", text)


def _say_what_was_chosen(guess: Guess, corpus: Corpus) -> None:
    task = corpus.task
    kinds = {"math": "numbers or expressions", "text": "free text, matched exactly"}
    answers = "options" if task.spec.options else kinds.get(task.spec.kind, f"classes ({listed(task.labels)})")
    column = f", in {task.spec.label!r}" if task.spec.label else ""
    log.info("The model reads %s. The answers are %s%s.", listed(task.inputs), answers, column)
    for name, how in guess.giveaways.items():
        fate = "it serves as the rationale" if name == task.spec.rationale else "it is left out"
        log.warning("%r %s, so it is no input: %s.", name, how, fate)
    if guess.unused:
        log.warning("Not used: %s. To add one, name every input with --input.", listed(guess.unused, 30))
