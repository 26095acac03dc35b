"""Label new rows with a run's prompt, a chunk at a time, so that memory does not grow with the responses."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from selfinstruct.analysis.grading import Grader
from selfinstruct.analysis.results import task_of
from selfinstruct.analysis.voting import majority
from selfinstruct.core.errors import counted, listed
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Completion, Example, Failure
from selfinstruct.corpus.tables.writing import in_chunks
from selfinstruct.corpus.unlabelled import NewRow, NewRows
from selfinstruct.experiment.model import Model
from selfinstruct.models.completer import Completer, Exchange, progress_bar
from selfinstruct.runs.run_prompt import RunPrompt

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


class Predictor:
    def __init__(self, chosen: RunPrompt, model: Model, models: Completer) -> None:
        self.chosen = chosen
        self.model = model
        self.models = models
        self.grader = Grader(task_of(chosen.record.manifest), chosen.record.manifest.experiment.scoring)
        self.bias = chosen.bias()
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
        prompt = self.chosen.prompt()
        samples = self.chosen.samples
        requests = [prompt.request(item, sample) for item in items for sample in range(samples)]
        exchanges = self.models.look_up(self.model, requests)
        self._fail_overlong(exchanges)
        self.models.check(self.model, exchanges, ["a new row"] * len(exchanges))
        self.models.complete(self.model, exchanges, "predict")
        by_item = in_chunks(exchanges, samples)
        for row in chunk:
            if row.item:
                yield self._read(row, row.item, next(by_item))
            else:
                self.gaps.skipped[row.fault].append(row.line)
                yield Labelled(row)

    def _fail_overlong(self, exchanges: Sequence[Exchange]) -> None:
        """A run refuses such an item, but here one long row must not keep the rest from their labels."""
        waiting = [exchange for exchange in exchanges if exchange.outcome is None]
        if not waiting:
            return
        overlong = self.models.backend(self.model).overlong([exchange.request for exchange in waiting])
        for index, tokens in overlong.items():
            message = f"Its prompt of {tokens:,} tokens and a response do not fit the model's context."
            waiting[index].outcome = Failure("too long", message)

    def _read(self, row: NewRow, item: Example, samples: Sequence[Exchange]) -> Labelled:
        """A row's answer is the vote of its samples, of which there is usually one."""
        failures = [sample.outcome for sample in samples if isinstance(sample.outcome, Failure)]
        if failures:
            self.gaps.failed[f"the fault {failures[0].kind!r}"].append(row.line)
            self.gaps.first_failure = self.gaps.first_failure or failures[0].message
            return Labelled(row)
        completions = [sample.outcome for sample in samples if isinstance(sample.outcome, Completion)]
        extractions = [self.grader.extract(completion, item.options, self.bias) for completion in completions]
        answers = [extraction.predicted for extraction in extractions]
        answer = majority(answers).answer
        spokesman = completions[answers.index(answer)]
        if answer is None:
            is_cut_off = spokesman.finish_reason in ("length", "reasoning_length")
            cause = "a response that was cut off" if is_cut_off else "no answer in the response"
            self.gaps.unanswered[cause].append(row.line)
        return Labelled(row, answer, spokesman.text, extractions[0].confidence)
