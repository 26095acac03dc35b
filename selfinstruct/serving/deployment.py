"""A program that is ready for new items: from a run folder or a saved one, with a connection to its models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

from selfinstruct.core.errors import InputError
from selfinstruct.core.files import cache_folder
from selfinstruct.core.text import name_key
from selfinstruct.core.types import Example, Trial
from selfinstruct.corpus.examples import content_key
from selfinstruct.corpus.tables.table import cell_text
from selfinstruct.experiment.load import COPIES, assigned
from selfinstruct.runs.evaluate import Evaluator
from selfinstruct.runs.folder import RunFolder
from selfinstruct.runs.record import RunRecord
from selfinstruct.runs.study import ModelOptions, Options, refuse_unknown
from selfinstruct.serving.choice import choose_trial
from selfinstruct.serving.connection import Connection
from selfinstruct.serving.saved import PROGRAM, SavedProgram


class ServingOptions(ModelOptions, total=False):
    """What `load` and `predict` accept. Each is the flag of the same name."""

    condition: str | None
    target: str | None
    draw: int | None


class Prediction(NamedTuple):
    predicted: str | None  # None where the response gives no answer
    response: str
    confidence: float | None  # the answer's probability, or its share of a vote

    @classmethod
    def of(cls, trial: Trial) -> "Prediction":
        assert trial.answer
        return cls(trial.predicted, trial.response.completion.text, trial.answer.confidence)


class Deployment:
    """A program that is ready for new items. Constructing one calls no model, and needs no API key."""

    def __init__(self, folder: Path, options: ServingOptions, is_service: bool) -> None:
        refuse_unknown(options, ServingOptions.__optional_keys__)
        self.reason = ""  # why this condition was taken, where none was named
        saved = _saved(folder, options) if (folder / PROGRAM).is_file() else self._from_run(folder, options)
        typed = assigned(options.get("set"))
        self.saved = saved.model_copy(update={"overrides": saved.overrides | typed})
        self.connection = Connection(self.saved, str(folder), typed, cast(Options, options), is_service)
        self.program = saved.program(self.connection.helper)
        self.files: list[Path] = []  # that the program needs beside itself
        prefix = self.program.sent_prefix
        if prefix and prefix.compression:
            from selfinstruct.methods.compression.serving import with_its_fit

            folders = folder, folder / COPIES, cache_folder(options.get("cache_dir")) / "compression"
            prefix, fit = with_its_fit(prefix, folders)
            self.program = replace(self.program, sent_prefix=prefix)
            self.files.append(fit)

    def trials(self, items: Sequence[Example], evaluator: Evaluator) -> list[Trial]:
        """Ask the target about these items. One item that is too long must not keep the rest from their answers."""
        place = self.saved.target, self.saved.condition
        cells = [
            evaluator.cell("a new row", place, self.saved.draw, self.connection.target, program, own)
            for program, own in self.program.for_items(items, evaluator.models)
        ]
        return evaluator.evaluate(cells, "predict", skips_overlong=True)

    def clustered(self, item: Example, cells: Mapping[str, Any]) -> Example:
        """The item with its key and cluster, so that as in the run, it retrieves neither itself nor its cluster."""
        if not self.program.retrieval:
            return item
        task = self.program.task
        key = content_key(item.inputs, item.options)
        cluster = task.cluster_of(item.inputs)
        if task.spec.cluster:
            names = set(map(name_key, task.column_names(task.spec.cluster)))
            cluster = next((cell_text(cell) for column, cell in cells.items() if name_key(column) in names), None)
        return replace(item, key=key, cluster=cluster or key)

    def __str__(self) -> str:
        saved = self.saved
        return f"{saved.condition}{self.reason}, with draw {saved.draw} (seed {saved.seed}), on {saved.target}"

    def _from_run(self, path: Path, options: ServingOptions) -> SavedProgram:
        folder = RunFolder(path)
        record = folder.read()
        named = options.get("condition"), options.get("target")
        trial, self.reason = choose_trial(record, *named, draw=options.get("draw"))
        if cause := record.manifest.obstacle(trial.condition):
            raise InputError(f"{trial.condition} cannot label new rows: {cause}. Name another with --condition.")
        saved = checked_program(record, trial)
        if not saved:
            raise InputError(
                f"The folder lacks some of what is needed to rebuild the prompt of {trial.condition}. If an earlier "
                "release wrote the folder, run its experiment once more: the responses are reused."
            )
        return saved.with_pool(record, folder) if record.manifest.conditions[trial.condition].retrieves else saved


def checked_program(record: RunRecord, trial: Trial) -> SavedProgram | None:
    """The program behind a trial, if it gives that trial's item the very prompt that was sent."""
    saved = SavedProgram.of(record, trial)
    program = saved.program()
    if record.manifest.conditions[trial.condition].retrieves:  # then each new item's prefix is written anew
        program = replace(program, sent_prefix=None)
    sent = trial.responses[0].prompt
    return saved if sent and program.request(trial.item).prompt.messages == sent.messages else None


def _saved(folder: Path, options: ServingOptions) -> SavedProgram:
    saved = SavedProgram.read(folder)
    for flag in ("condition", "target", "draw"):
        wanted, own = options.get(flag), getattr(saved, flag)
        if wanted is not None and wanted != own:
            raise InputError(f"--{flag} {wanted}: {folder} is a saved program, and has only the {flag} {own}.")
    return saved
