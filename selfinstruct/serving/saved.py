"""A program as it is saved: one JSON file, with its models' settings and without responses or test items."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from pydantic import Field

from selfinstruct.core.errors import InputError, refuse_newer
from selfinstruct.core.files import json_text, replacing, write_lines
from selfinstruct.core.rows import Json, Stored, optional, prefix_from, prefix_json
from selfinstruct.core.types import Attempt, Demonstration, Example, Rule, Trial
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.model import Model
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.models.token_limits import TokenLimit
from selfinstruct.prompting.helper import HelperSpec, RationaleWriter
from selfinstruct.prompting.program import Program, PromptSettings
from selfinstruct.prompting.reader import Reader, thinking_targets
from selfinstruct.prompting.retrieval import Retrieval
from selfinstruct.runs.folder import RunFolder
from selfinstruct.runs.reading import damage
from selfinstruct.runs.record import RunRecord
from selfinstruct.tasks import TASKS, make_task

FORMAT_VERSION = 1
PROGRAM = "program.json"

_RETRIEVED_BY = {"shots", "examples", "corrupt", "detail", "max_words", "helper_sees"}  # keys of a condition


class SavedModel(Stored):
    settings: Json  # as the experiment gave them
    identity: Json  # all that could change its responses, as it was when the run measured it
    served_as: str | None = optional()


class Tokens(Stored):
    prompt_tokens: float
    completion_tokens: float
    cached_tokens: float
    cache_write_tokens: float


class SavedReader(Stored):
    rule: Rule
    answer_field: str | None
    samples: int
    bias: dict[str, float] | None
    opens_thinking: bool


class SavedRetrieval(Stored):
    condition: Json
    embeddings: str | None
    helper_attempts: int
    helper_checks: bool
    rows: list[Example]
    rationales: dict[str, str | None]  # by a row's key. None marks a row that can get none


class SavedProgram(Stored):
    format_version: int
    condition: str
    target: str
    draw: int
    seed: int
    task: Json
    prompt: PromptSettings
    reader: SavedReader
    demos: list[Demonstration]
    prefix: Json | None  # as it was sent, so that a later release's wording does not change it
    retrieval: SavedRetrieval | None
    models: dict[str, SavedModel]  # the target, and any helper that retrieval needs
    budget: Json | None
    tokens: Tokens | None  # what an item took on average
    token_limit: int = 0  # at which requests start, where the run found the default too low
    overrides: dict[str, Any] = Field(default_factory=dict)  # what `set` gave when it was loaded

    @classmethod
    def of(cls, record: RunRecord, trial: Trial) -> Self:
        """The program behind one of a run's trials, without the pool that it may retrieve from."""
        manifest = record.manifest
        target, name = trial.place
        experiment = manifest.experiment.model_dump(exclude_none=True)
        own = [each for each in record.trials if each.place == trial.place]
        # Calibration stays as it was in the run, so that one new row is enough.
        reader = record.reader(name, manifest.experiment.scoring)
        reader = reader.calibrated(each for each in own if each.draw == trial.draw)
        sent = trial.responses[0].prompt
        assert sent, "a run that we made has its prompts"
        model = SavedModel(
            settings=experiment["target"][manifest.targets.index(target)],
            identity=manifest.settings.target[target].identity,
            served_as=record.served_models().get(target),
        )
        token_limit = _learned_limit(own, manifest.prompts[target][name])
        return cls(
            format_version=FORMAT_VERSION,
            condition=name,
            target=target,
            draw=trial.draw,
            seed=trial.seed,
            task=manifest.task,
            prompt=manifest.prompts[target][name],
            reader=SavedReader(
                rule=reader.rule,
                answer_field=reader.answer_field,
                samples=reader.samples,
                bias=None if reader.bias is None else dict(reader.bias),
                opens_thinking=target in thinking_targets(record.trials),
            ),
            demos=list(trial.demos),
            # A prompt of the user's own is filled in anew, and its earlier turns may hold the item.
            prefix=None if manifest.prompts[target][name].written else prefix_json(sent.prefix),
            retrieval=None,
            models={"target": model},
            budget=experiment.get("budget"),
            tokens=_mean_tokens(own, token_limit),
            token_limit=token_limit,
        )

    def with_pool(self, record: RunRecord, folder: RunFolder) -> Self:
        """The program with the run's pool, from which it then retrieves each item's demonstrations."""
        manifest = record.manifest
        assert manifest.pool, "a folder without one is refused before"
        needs = manifest.pool.conditions[self.condition]
        settings = manifest.settings.conditions[self.condition]
        experiment = manifest.experiment.model_dump()
        pool = folder.pool(manifest)
        retrieval = SavedRetrieval(
            condition=settings.model_dump(include=_RETRIEVED_BY),
            embeddings=needs.embeddings,
            helper_attempts=experiment["helper_attempts"],
            helper_checks=experiment["helper_checks"],
            rows=[row for row, _ in pool],
            rationales={row.key: written[self.condition] for row, written in pool if self.condition in written},
        )
        models = dict(self.models)
        if needs.helper and settings.helper:
            models["helper"] = SavedModel(settings=needs.helper, identity=settings.helper.identity)
        return self.model_copy(update={"demos": [], "prefix": None, "retrieval": retrieval, "models": models})

    def program(self, helper: Model | None = None) -> Program:
        spec = TaskSpec.model_validate(self.task)
        if spec.kind not in TASKS:
            raise InputError(f"The task {spec.kind!r} is not registered here. Call `register_task`.")
        reader = Reader(make_task(spec), **self.reader.model_dump(include=set(SavedReader.model_fields)))
        program = replace(Program.from_settings(self.prompt, reader, self.seed), learned_limit=self.token_limit)
        stored = self.retrieval
        if not stored:
            return replace(program, demos=self.demos, sent_prefix=prefix_from(self.prefix) if self.prefix else None)
        own = Condition.model_validate(stored.condition)
        retrieval = Retrieval(program.task, stored.rows, own, stored.embeddings, dict(stored.rationales), self.seed)
        if helper:
            solves = own.helper_sees == "question"
            asked = HelperSpec(helper, program.layout.template, own.detail, own.max_words, solves)
            retrieval.helper = asked, RationaleWriter(stored.helper_attempts, stored.helper_checks)
        return replace(program, retrieval=retrieval)

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / PROGRAM
        try:
            stored = json.loads(path.read_bytes())
            refuse_newer(folder, "program", stored["format_version"], FORMAT_VERSION)
            saved = cls.model_validate(stored)
            TaskSpec.model_validate(saved.task)
            saved.models["target"]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{path}: it is damaged{damage(error)}. Save the program again.") from error
        return saved

    def save(self, folder: Path, files: Sequence[Path] = ()) -> None:
        """Write the program, with a copy of the `files` that it needs. Only a saved program is replaced."""
        is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
        is_ours = (folder / PROGRAM).is_file() and b'"format_version"' in (folder / PROGRAM).read_bytes()
        if not (is_free or is_ours):
            raise InputError(f"{folder}: it exists, and is not a saved program. Choose another name.")
        for file in files:
            with replacing(folder / file.name) as draft:
                shutil.copyfile(file, draft)
        with replacing(folder / PROGRAM) as draft:
            write_lines(draft, [json_text(self.model_dump(exclude_defaults=True))])


def _learned_limit(trials: Sequence[Trial], prompt: PromptSettings) -> int:
    limit = TokenLimit(prompt.generation["max_tokens"])
    for trial in trials:
        for response in trial.responses:
            limit.add(response.key, response.completion)
    return limit.start()


def _mean_tokens(trials: Sequence[Trial], token_limit: int) -> Tokens | None:
    """Each kind of token for one item, over the trials whose responses all have counts.

    Attempts that were cut off below `token_limit` are left out, since new items start at that limit.
    """

    def attempts(trial: Trial) -> Iterator[Attempt]:
        for response in trial.responses:
            *earlier, last = response.completion.attempts
            yield from (each for each in earlier if (each.completion_tokens or 0) >= token_limit)
            yield last

    answered = [list(attempts(trial)) for trial in trials if not trial.failures]
    known = [own for own in answered if own and all(each.prompt_tokens is not None for each in own)]
    if not known:
        return None
    counts = {name: [sum(getattr(each, name) or 0 for each in own) for own in known] for name in Tokens.model_fields}
    return Tokens(**{name: fmean(own) for name, own in counts.items()})
