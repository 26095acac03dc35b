"""Label new rows with a run's prompt, a chunk at a time, so that memory does not grow with the responses."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from selfinstruct.analysis.scoring import Scorer
from selfinstruct.core.errors import InputError, counted, listed
from selfinstruct.core.text import name_key, shortened
from selfinstruct.core.types import Completion, Example, Failure, Request
from selfinstruct.corpus.examples import content_key
from selfinstruct.corpus.items import NewRow, NewRows
from selfinstruct.corpus.tables.table import cell_text
from selfinstruct.corpus.tables.writing import in_chunks
from selfinstruct.experiment.model import Model
from selfinstruct.models.completer import Completer, progress_bar
from selfinstruct.prompting.prompt import FewShotPrompt
from selfinstruct.runs.saved_pool import SavedRetrieval
from selfinstruct.runs.saved_prompt import SavedPrompt, obstacle
from selfinstruct.tasks import TASKS
from selfinstruct.tasks.base import Task

_CHUNK_REQUESTS = 2000
_BATCH_CHUNK_REQUESTS = 50_000  # the most that one batch takes; each may keep the next waiting for a day


@dataclass(frozen=True, slots=True)
class Labelled:
    """A row with its answer. Without a `response`, it was not sent or its request failed."""

    row: NewRow
    predicted: str | None = None
    response: str | None = None
    confidence: float | None = None


@dataclass
class Gaps:
    """The lines that got no label, by cause."""

    unanswered: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    failed: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    skipped: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    first_failure: str = ""

    def lines(self) -> dict[str, list[int]]:
        return {kind: sorted(itertools.chain(*causes.values())) for kind, causes in self._kinds()}

    def sentences(self, unit: str) -> list[str]:
        said = [
            f"{kind.capitalize()}: {counted(len(lines), 'row')} with {cause} ({unit} {listed(lines, 3)})."
            for kind, causes in self._kinds()
            for cause, lines in causes.items()
        ]
        if self.first_failure:
            said.append(f"The first failure: {shortened(self.first_failure, 300)}")
        return said

    def _kinds(self) -> list[tuple[str, dict[str, list[int]]]]:
        return [("skipped", self.skipped), ("unanswered", self.unanswered), ("failed", self.failed)]


def servable(chosen: SavedPrompt) -> FewShotPrompt:
    """The prompt, ready for new rows. A prompt keeps the text of every item that it has shown, so each is fresh."""
    manifest = chosen.record.manifest
    condition = chosen.response.condition
    if manifest.task.get("kind", "classification") not in TASKS:
        raise InputError(f"The run's task {manifest.task['kind']!r} is not registered here. Call `register_task`.")
    if cause := obstacle(chosen.record, condition):
        raise InputError(f"{condition} cannot label new rows: {cause}. Name another with --condition.")
    prompt = chosen.prompt()
    if not prompt:
        raise InputError(
            f"The folder does not hold all that is needed to write the prompt of {condition} again. "
            "If an earlier release wrote it, run its experiment once more: the responses are reused."
        )
    return prompt


class Predictor:
    def __init__(self, chosen: SavedPrompt, model: Model, models: Completer, retrieval: SavedRetrieval | None) -> None:
        self.retrieval = retrieval
        self.chosen = chosen
        self.model = model
        self.models = models
        self.scorer = Scorer.of(chosen.record.manifest)
        # Calibration is as it was in the run. New rows have no say, so one row will do.
        first = chosen.response
        self.bias = self.scorer.biases(chosen.record.responses).get((*first.place, first.draw))
        for response in chosen.record.responses:
            self.scorer.observe(response.target, response.completion)
        self.gaps = Gaps()

    def label(self, rows: NewRows) -> Iterator[Labelled]:
        """Every row, in order. Each response is cached as it arrives, which is all that resuming needs."""
        samples = self.chosen.samples
        requests = _BATCH_CHUNK_REQUESTS if self.model.batch else _CHUNK_REQUESTS
        with progress_bar(rows.items * samples, "predict") as bar:
            self.models.bar = bar
            for chunk in in_chunks(rows, max(1, requests // samples)):
                items = [row.item for row in chunk if row.item]
                done = bar.n + len(items) * samples
                yield from self._label_chunk(chunk, items)
                bar.update(done - bar.n)  # those from the cache
                self.models.forget()

    def _label_chunk(self, chunk: Sequence[NewRow], items: Sequence[Example]) -> Iterator[Labelled]:
        prompt = servable(self.chosen)
        samples = self.chosen.samples
        prompts = [prompt] * len(items)
        if self.retrieval:
            task = prompt.layout.template.task
            clustered = [_clustered(row.item, row.cells, task) for row in chunk if row.item]
            prompts = [replace(prompt, demos=demos) for demos in self.retrieval.demonstrations(clustered, self.models)]
        asked = zip(prompts, items, strict=True)
        requests = [own.request(item, sample) for own, item in asked for sample in range(samples)]
        keys = self.models.look_up(self.model, requests)
        fitting = self._without_overlong(dict(zip(keys, requests, strict=True)))
        self.models.check(self.model, fitting, dict.fromkeys(fitting, "a new row"))
        self.models.complete(self.model, fitting, "predict")
        latest = [self.models.latest(self.model, *each)[0] for each in zip(keys, requests, strict=True)]
        by_item = in_chunks([self.models.outcomes[key] for key in latest], samples)
        for row in chunk:
            if row.item:
                yield self._read(row, row.item, next(by_item))
            else:
                self.gaps.skipped[row.fault].append(row.line)
                yield Labelled(row)

    def _without_overlong(self, requests: dict[str, Request]) -> dict[str, Request]:
        """A run refuses such an item, but here one long row must not keep the rest from their labels."""
        keys = [key for key in requests if key not in self.models.outcomes]
        overlong = self.models.backend(self.model).overlong([requests[key] for key in keys]) if keys else {}
        for index, tokens in overlong.items():
            message = f"Its prompt of {tokens:,} tokens and a response do not fit the model's context."
            self.models.outcomes[keys[index]] = Failure("too long", message)
        too_long = {keys[index] for index in overlong}
        return {key: request for key, request in requests.items() if key not in too_long}

    def _read(self, row: NewRow, item: Example, samples: Sequence[Completion | Failure]) -> Labelled:
        """A row's answer is the vote of its samples, of which there is usually one."""
        failures = [sample for sample in samples if isinstance(sample, Failure)]
        if failures:
            self.gaps.failed[f"the fault {failures[0].kind!r}"].append(row.line)
            self.gaps.first_failure = self.gaps.first_failure or failures[0].message
            return Labelled(row)
        completions = [sample for sample in samples if isinstance(sample, Completion)]
        first = self.chosen.response
        prefix = self.chosen.record.prefixes[first.prefix]
        scores = [self.scorer.read(each, item, self.bias, first.place, prefix) for each in completions]
        answer = self.scorer.vote(scores).predicted
        winner = completions[[score.predicted for score in scores].index(answer)]
        if answer is None:
            cause = "invalid JSON" if scores[0].invalid_json else "no answer in the response"
            self.gaps.unanswered["a response that was cut off" if winner.is_cut_off else cause].append(row.line)
        return Labelled(row, answer, winner.text, scores[0].confidence)


def _clustered(item: Example, cells: Mapping[str, Any], task: Task) -> Example:
    """The item with its key and cluster, so that as in the run, it retrieves neither itself nor its kin."""
    key = content_key(item.inputs, item.options)
    cluster = task.cluster_of(item.inputs)
    if task.spec.cluster:
        names = set(map(name_key, task.column_names(task.spec.cluster)))
        cluster = next((cell_text(cell) for column, cell in cells.items() if name_key(column) in names), None)
    return replace(item, key=key, cluster=cluster or key)
