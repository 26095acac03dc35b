"""Label new rows with a run's prompt, a chunk at a time, so that memory does not grow with the responses."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from selfinstruct.core.errors import counted, listed
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Trial
from selfinstruct.corpus.items import NewRow, NewRows
from selfinstruct.corpus.tables.writing import in_chunks
from selfinstruct.models.completer import Completer, progress_bar
from selfinstruct.runs.evaluate import Evaluator
from selfinstruct.serving.deployment import Deployment, Prediction

_CHUNK_REQUESTS = 2000
_BATCH_CHUNK_REQUESTS = 50_000  # the most that one batch takes; each may keep the next waiting for a day


@dataclass
class Gaps:
    """The lines that got no label, by cause."""

    unanswered: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    failed: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    skipped: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    first_failure: str = ""

    def note(self, line: int, trial: Trial) -> None:
        for failure in list(trial.failures.values())[:1]:
            self.failed[f"the fault {failure.kind!r}"].append(line)
            self.first_failure = self.first_failure or failure.message
        if trial.answer and trial.predicted is None:
            cause = "invalid JSON" if trial.answer.invalid_json else "no answer in the response"
            if trial.response.completion.is_cut_off:
                cause = "a response that was cut off"
            self.unanswered[cause].append(line)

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


def label_rows(
    deployment: Deployment, rows: NewRows, models: Completer, gaps: Gaps
) -> Iterator[tuple[NewRow, Prediction | None]]:
    """Every row in order, without a prediction if it was not sent or its request failed.

    Each response is cached as it arrives, which is all that resuming needs.
    """
    samples = deployment.program.reader.samples
    requests = _BATCH_CHUNK_REQUESTS if deployment.connection.target.batch else _CHUNK_REQUESTS
    evaluator = Evaluator(models)
    evaluator.planned = rows.items * samples
    with progress_bar(evaluator.planned, "predict") as bar:
        models.bar = bar
        for chunk in in_chunks(rows, max(1, requests // samples)):
            items = [deployment.clustered(row.item, row.cells) for row in chunk if row.item]
            done = bar.n + len(items) * samples
            trials = iter(deployment.trials(items, evaluator))
            for row in chunk:
                if not row.item:
                    gaps.skipped[row.fault].append(row.line)
                    yield row, None
                    continue
                trial = next(trials)
                gaps.note(row.line, trial)
                yield row, Prediction.of(trial) if trial.answer else None
            bar.update(done - bar.n)  # those from the cache
            models.forget()
