"""A search is a run of three conditions, one of which has its demonstrations chosen on the development split."""

from dataclasses import asdict, dataclass, field
from typing import Any

from selfinstruct.core.errors import InputError, RunError, counted, log
from selfinstruct.core.hashing import digest
from selfinstruct.core.types import Demonstration, Example
from selfinstruct.corpus.load import fingerprint
from selfinstruct.experiment.model import Generation
from selfinstruct.methods.search.entrants import Candidates, Entrant, entrants
from selfinstruct.methods.search.grading import Grader, in_fair_order
from selfinstruct.methods.search.halving import race, schedule, smallest_budget
from selfinstruct.models.completer import Completer
from selfinstruct.prompting.layout import Layout
from selfinstruct.prompting.sources.helper import Commission, write_rationales
from selfinstruct.runs.demonstrations import Demonstrations


@dataclass
class SearchedDemonstrations(Demonstrations):
    earlier_winners: list[str] = field(default_factory=list)  # those that met the test split in this run folder

    def __post_init__(self) -> None:
        super().__post_init__()
        self.search, self.seed = self.study.experiment.search, self.study.experiment.seeds[0]
        self.variant = self.study.variants[-1]
        self._candidates: list[Commission] = []
        self._outcome: dict[str, Any] = {}
        origin, most = self.study.loaded.origin, self.search.sets * self.search.orders * self.search.candidates
        if not self.study.corpus.dev:
            raise InputError(
                f"{origin}: a search needs development items that are not test items. Name them in `data.dev`, "
                "or give `dev` a share of `data.split`."
            )
        if most == 1:
            raise InputError(f"{origin}: search: one candidate, one set and one order leave nothing to choose from.")
        if self.search.requests < smallest_budget(most):
            raise InputError(
                f"{origin}: search.requests: {counted(most, 'prompt')} need at least {smallest_budget(most):,}. "
                "Raise it, or lower `candidates`, `sets` or `orders`."
            )

    def ask_helpers(self, models: Completer) -> None:
        super().ask_helpers(models)
        if problems := self.problems():
            raise RunError(" ".join(problems))
        sets = [self.study.pool.draw(self.variant.condition, self.seed + number) for number in range(self.search.sets)]
        field = entrants(sets, self._write_candidates(sets, models), self.search)
        items = in_fair_order(self.study.corpus.dev, bool(self.study.task.labels))
        rounds = schedule(len(field), len(items), self.search.requests)
        log.info("%s compete in %s.", counted(len(field), "prompt"), counted(len(rounds), "round"))
        standings = race(rounds, self._grader(field, items, models))
        winner = next(iter(standings[-1]))
        for seed in self.study.experiment.seeds:
            self.by_cell[self.variant.name, seed] = list(field[winner].demos)
        shown = digest([(demo.example.key, demo.rationale) for demo in field[winner].demos])[:16]
        self._outcome = {
            "winner": winner,
            "winners_tested": list(dict.fromkeys([*self.earlier_winners, shown])),
            "budget": self.search.requests,
            "requests": sum({e: r.items for r, right in zip(rounds, standings, strict=True) for e in right}.values()),
            "development_items": len(items),
            "unusable_candidates": sum(commission.rationale is None for commission in self._candidates),
            "entrants": [_described(entrant) for entrant in field],
            "rounds": [
                asdict(round) | {"right": list(right.items())} for round, right in zip(rounds, standings, strict=True)
            ],
        }

    def attempts(self) -> list[dict[str, Any]]:
        return [
            *super().attempts(),
            *(row | {"candidate": c.candidate} for c in self._candidates for row in c.attempts),
        ]

    def settings(self) -> dict[str, Any]:
        changed = self.search.model_dump(exclude_defaults=True)
        return {"search": changed | {"seed": self.seed, "dev": fingerprint(self.study.corpus.dev)}}

    def provenance(self) -> dict[str, Any]:
        return {"search": self._outcome}

    def _write_candidates(self, sets: list[list[Example]], models: Completer) -> Candidates:
        condition, experiment = self.variant.condition, self.study.experiment
        usual, wording = self.study.helper(self.variant), self.study.wording(self.variant)
        generation = usual.generation.overridden_by(Generation(temperature=self.search.temperature))
        varied = usual.model_copy(update={"generation": generation})
        examples = {example.id: example for drawn in sets for example in drawn}
        self._candidates = [
            Commission(varied if number else usual, wording, example, condition.detail, condition.max_words, number)
            for example in examples.values()
            for number in range(self.search.candidates)
        ]
        write_rationales(self._candidates, models, experiment.helper_attempts, experiment.helper_checks)
        usable: dict[str, dict[int, Demonstration]] = {id: {} for id in examples}
        for c in self._candidates:
            if c.rationale is not None:
                source = f"helper {usual.title}, candidate {c.candidate}"
                usable[c.example.id][c.candidate] = Demonstration(c.example, c.example.label, c.rationale, source)
            elif not c.fault:  # the request failed, and the next try might give another winner
                raise RunError(f"A candidate for {c.example.id} {c.problem}. The same command retries it.")
        return usable

    def _grader(self, field: list[Entrant], items: list[Example], models: Completer) -> Grader:
        experiment, condition = self.study.experiment, self.variant.condition
        (target,) = self.study.targets().values()
        layout = Layout(self.study.wording(self.variant), models.backend(target).format(), target.demos_as)
        generation = condition.adjusted(experiment.generation.overridden_by(target.generation))
        sampling = generation.sampling(self.seed, layout.default_stop(items[0]))
        prefixes = [layout.prefix(condition, entrant.demos) for entrant in field]
        return Grader(models, target, layout, sampling, experiment.scoring, prefixes, items)


def _described(entrant: Entrant) -> dict[str, Any]:
    ids = [demo.example.id for demo in entrant.demos]
    return {"set": entrant.set, "order": entrant.order, "ids": ids, "candidates": list(entrant.candidates)}
