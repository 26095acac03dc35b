"""The one loop that asks a model about items and reads its replies. Runs, searches, `predict` and `load` use it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from selfinstruct.core.rows import grouped
from selfinstruct.core.types import NO_ANSWER, Completion, Example, Failure, Place, Request, Response, Trial
from selfinstruct.experiment.model import Model
from selfinstruct.models.budget import price_of
from selfinstruct.models.completer import Completer
from selfinstruct.prompting.program import Program
from selfinstruct.prompting.reader import read_trials, thinking_targets

if TYPE_CHECKING:
    from selfinstruct.prompting.grader import Grader


@dataclass(eq=False)
class Cell:
    """A program, and the items that a model is asked about with it. Its requests share their prefix."""

    name: str  # for messages, such as "condition helper (draw 3)"
    place: Place
    draw: int
    model: Model
    program: Program
    items: Sequence[Example]
    requests: list[Request]  # every item's first sample, then every item's second, and so on
    keys: list[str]  # of the requests, in the cache
    is_provisional: bool = False  # it may yet get other demonstrations, so nothing is paid for it


class Evaluator:
    def __init__(self, models: Completer, fresh: bool = False, grader: "Grader | None" = None) -> None:
        self.models = models
        self.grader = grader  # it scores each response once the targets have answered
        self.fresh = fresh  # whether the targets are asked again for the responses that the cache has
        self.planned = 0  # the requests that a target may get in all, where they are asked in parts
        self.read_before: dict[tuple[str, str], Response] = {}  # a resumed run's responses, by condition and cache key
        self._thinking: set[str] = set()

    def cell(
        self, name: str, place: Place, draw: int, model: Model, program: Program, items: Sequence[Example]
    ) -> Cell:
        requests = [program.request(item, sample) for sample in range(program.reader.samples) for item in items]
        keys = self.models.look_up(model, requests, self.fresh)
        return Cell(name, place, draw, model, program, items, requests, keys)

    def evaluate(self, cells: Collection[Cell], title: str, skips_overlong: bool = False) -> list[Trial]:
        """A trial for each item. A prompt that is too long is refused, or with `skips_overlong` fails by itself."""
        for model, requests, names in _by_target(cells):
            if skips_overlong:
                requests = self.models.without_overlong(model, requests)
            self.models.check(model, requests, names)
            self.models.complete(model, requests, title, self.planned)
        self._grade(cells)
        return self.trials(cells)

    def check(self, cells: Collection[Cell]) -> None:
        """Refuse what any target cannot answer, before the first is asked."""
        for model, requests, names in _by_target(cells):
            self.models.check(model, requests, names)
        if self.grader and self.has_pending(cells):
            self.models.backend(self.grader.model).check_access()

    def has_pending(self, cells: Collection[Cell]) -> bool:
        if any(self.models.pending(model, requests) for model, requests, _ in _by_target(cells)):
            return True
        return bool(self.grader and self.grader.pending(self.grader.texts(self._read(cells))))

    def ask(self, cells: Collection[Cell], title: str) -> None:
        """Each target gets all of its requests together. `title` names the work on the progress bar."""
        for model, requests, _ in _by_target(cells):
            self.models.complete(model, requests, title, self.planned)
        self._grade(cells)

    def trials(self, cells: Collection[Cell]) -> list[Trial]:
        """A trial for each item, with whatever has come back for it so far."""
        trials = self._read(cells)
        return list(map(self.grader.graded, trials)) if self.grader else trials

    def _grade(self, cells: Collection[Cell]) -> None:
        if self.grader:
            self.grader.ask(self.grader.texts(self._read(cells)))

    def _read(self, cells: Collection[Cell]) -> list[Trial]:
        unread = [(cell.program.reader, self._unread(cell)) for cell in cells]
        self._thinking |= thinking_targets(trial for _, trials in unread for trial in trials)
        return [trial for trials in read_trials(unread, self._thinking) for trial in trials]

    def _unread(self, cell: Cell) -> list[Trial]:
        model = cell.model
        program = cell.program
        trials = []
        for row, item in enumerate(cell.items):
            responses = []
            failures = {}
            for sample, position in enumerate(range(row, len(cell.requests), len(cell.items))):
                request = cell.requests[position]
                key, outcome = self.models.outcome(model, cell.keys[position], request)
                if isinstance(outcome, Completion):
                    earlier = self.read_before.get((cell.place[1], key))
                    reading = earlier.reading if earlier and earlier.completion is outcome else NO_ANSWER
                    responses.append(Response(outcome, request.prompt, key, sample, reading))
                elif isinstance(outcome, Failure):
                    failures[sample] = outcome
            cost = price_of([response.completion for response in responses], model.price, model.batch)
            trial = Trial(*cell.place, item, program.seed, cell.draw, program.demos, responses, failures, cost=cost)
            trials.append(trial)
        return trials


def _by_target(cells: Collection[Cell]) -> Iterator[tuple[Model, dict[str, Request], dict[str, str]]]:
    """Each target's model, with its requests and the names of their cells, by cache key."""
    # Two requests may share a key though only one of them is retried with a higher token limit, so they go apart.
    for own in grouped(cells, lambda cell: (cell.place[0], cell.program.generation.retries_cut_off)).values():
        final = [cell for cell in own if not cell.is_provisional]
        requests = {key: request for cell in final for key, request in zip(cell.keys, cell.requests, strict=True)}
        yield own[0].model, requests, {key: cell.name for cell in final for key in cell.keys}
