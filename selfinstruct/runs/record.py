"""All that a run folder holds: its rows as they are stored, and the results that follow from them."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple, Self

from msgspec import structs

from selfinstruct.analysis.measures import check_measure, further_scores
from selfinstruct.analysis.plan import Plan
from selfinstruct.analysis.results import Results
from selfinstruct.analysis.scoring import scored
from selfinstruct.core.errors import log
from selfinstruct.core.hashing import digest
from selfinstruct.core.rows import Json, as_json, grouped, prefix_json
from selfinstruct.core.types import (
    NO_ANSWER,
    Completion,
    Demonstration,
    Example,
    NamedScores,
    Probe,
    Response,
    Rule,
    Trial,
)
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.models.budget import price_of
from selfinstruct.prompting.helper import HelperRow
from selfinstruct.prompting.reader import Reader, read_trials, thinking_targets
from selfinstruct.runs.about import about, rationale_settings
from selfinstruct.runs.manifest import Manifest
from selfinstruct.tasks import TASKS, make_task
from selfinstruct.tasks.base import Task

_READ_BY = {"samples", "decide", "answer_field", "response_format"}  # the keys of a condition that reading depends on
_JUDGE_SCORES = ("masked", "masked_moved", "masked_dummy", "quality", "quality_moved", "quality_dummy")
_GRADER_SCORES = ("sound", "sound_moved", "sound_dummy")


@dataclass(frozen=True)
class Draw:
    """One choice of demonstrations, which all conditions share, and the items that meet it."""

    number: int
    seed: int  # the experiment's
    demo_seed: int  # decides the demonstrations and their ablations
    items: Sequence[Example]


class DrawKey(NamedTuple):
    """Where demonstrations were shown. Retrieved ones are for one `item`, and others for all items of the draw."""

    condition: str
    seed: int
    draw: int
    item: str | None = None


Shown = Mapping[DrawKey, Sequence[Demonstration]]


@dataclass(frozen=True)
class RunRecord:
    manifest: Manifest
    items: Sequence[Example] = ()  # their `columns` are the slices
    demos: Shown = field(default_factory=dict)
    helper: Sequence[HelperRow] = ()
    trials: Sequence[Trial] = ()
    judged: Mapping[str, Json] = field(default_factory=dict)  # the rows of judged.jsonl, by `text_key`
    original_labels: Mapping[str, str] = field(default_factory=dict)  # of the items whose label was corrected, by id
    draws: Sequence[Draw] = ()  # also those that were not asked yet
    graded: Mapping[str, Json] = field(default_factory=dict)  # the rows of graded.jsonl, by `text_key`
    probes: Sequence[Probe] = ()  # the rows of faithfulness.jsonl
    rule: Rule | None = None  # in the place of the run's own
    measure: str | None = None  # likewise
    has_current_readings: bool = False  # reading its responses again would give the same answers

    @cached_property
    def task(self) -> Task | None:
        """The run's task, if this program has registered its kind."""
        spec = TaskSpec.model_validate(self.manifest.task)
        return make_task(spec) if spec.kind in TASKS else None

    @cached_property
    def results(self) -> Results:
        """The estimates. A record that was read from a folder must be `rescored` first."""
        manifest = self.manifest
        experiment = manifest.experiment
        plan = Plan(
            about=about(self),
            task=self.task,
            classes=manifest.labels,
            items=self.items,
            targets=manifest.targets,
            conditions=manifest.conditions,
            rationales=rationale_settings(manifest),
            contrasts=manifest.contrasts,
            target_contrasts=manifest.target_contrasts,
            skipped=manifest.skipped,
            obstacles={name: cause for name in manifest.conditions if (cause := manifest.obstacle(name))},
            seeds=experiment.seeds,
            rule=self.rule or experiment.scoring,
            measure=self.measure or experiment.measure,
            margin=experiment.margin,
            looks=manifest.plan,
            blocks=manifest.design,
            until=experiment.design.until if experiment.design else "end",
            pool_size=(manifest.design and manifest.design.pool) or manifest.data.demos.rows,
            pool_hash=manifest.data.demos.sha256,
            prefix_costs=manifest.costs,
        )
        trials = scored(self._with_judgements(), None, plan.rule) if manifest.judge or self.graded else self.trials
        if self.measure:
            check_measure(self.measure, manifest.labels, self.items, "--measure", further_scores(trials))
        return Results(trials, plan, self._current_probes() if self.probes else ())

    def _current_probes(self) -> list[Probe]:
        """A resumed run may have replaced a response that was probed."""
        keys = {(trial.place, response.key) for trial, response in self.responses}
        return [probe for probe in self.probes if ((probe.target, probe.condition), probe.key) in keys]

    def rescored(self, rule: Rule | None = None, measure: str | None = None) -> Self:
        """The record with every response read and scored by today's rules."""
        manifest = self.manifest
        if not self.task:
            log.warning(
                "The task %r is not registered here, so its stored predictions are used.", manifest.task["kind"]
            )
        rule = rule or manifest.experiment.scoring
        models = dict(zip(manifest.targets, manifest.experiment.target, strict=True))

        def priced(trial: Trial) -> Trial:
            model = models[trial.target]
            if not model.price:
                return trial
            completions = [response.completion for response in trial.responses]
            return structs.replace(trial, cost=price_of(completions, model.price, model.batch))

        readers = {name: self.reader(name, rule) for name in manifest.conditions}
        stored = self.trials if self.has_current_readings or not self.task else map(_unread, self.trials)
        cells = grouped(map(priced, stored), lambda trial: (trial.target, trial.condition, trial.draw))
        fits = {
            (target, name): own.fit for target, prompts in manifest.prompts.items() for name, own in prompts.items()
        }
        groups = [(replace(readers[own[0].condition], fit=fits.get(own[0].place)), own) for own in cells.values()]
        answered = itertools.chain.from_iterable(read_trials(groups, thinking_targets(self.trials)))
        trials = scored(answered, self.task, rule)
        return replace(self, trials=trials, rule=rule, measure=measure, has_current_readings=bool(self.task))

    def corrected(self, labels: Mapping[str, str]) -> Self:
        """The record with these labels for the items of these ids. It must then be `rescored`."""
        items = {item.id: replace(item, label=labels.get(item.id, item.label)) for item in self.items}
        originals = {item.id: self.original_labels.get(item.id, item.label) for item in self.items}
        return replace(
            self,
            items=list(items.values()),
            trials=[structs.replace(trial, item=items[trial.item.id]) for trial in self.trials],
            original_labels={name: label for name, label in originals.items() if label != items[name].label},
        )

    def corrections_for(self, items: Iterable[Example]) -> dict[str, str]:
        """Its corrected labels, by the ids of those `items` that have the same text and still the original label."""
        corrected = [item for item in self.items if item.id in self.original_labels]
        labels = {(item.key, self.original_labels[item.id]): item.label for item in corrected}
        return {item.id: labels[item.key, item.label] for item in items if (item.key, item.label) in labels}

    def item_rows(self) -> Iterator[Json]:
        for item in self.items:
            further = {"slices": item.columns, "original_label": self.original_labels.get(item.id)}
            yield example_row(item) | {key: value for key, value in further.items() if value}

    def reader(self, condition: str, rule: Rule) -> Reader:
        settings = self.manifest.settings.conditions[condition].model_dump(include=_READ_BY)
        return Reader.of(Condition.model_validate(settings), self.task, rule)

    @cached_property
    def responses(self) -> list[tuple[Trial, Response]]:
        """In the order of responses.jsonl, where a prompt's first samples stand before its second ones."""
        ordered: list[tuple[Trial, Response]] = []
        for _, cell in itertools.groupby(self.trials, lambda trial: (trial.place, trial.draw, id(trial.demos))):
            pairs = [(trial, response) for trial in cell for response in trial.responses]
            ordered += sorted(pairs, key=lambda pair: pair[1].sample)
        return ordered

    def completions(self) -> dict[str, Completion]:
        """Every completion that was paid for, by its cache key."""
        rows: list[HelperRow | Response] = [*self.helper, *(response for _, response in self.responses)]
        rows += [grade for _, response in self.responses for grade in response.grades]
        return {row.key: row.completion for row in rows}

    def served_models(self) -> dict[str, str]:
        """For each target whose server gave one, the name under which it answered."""
        return {trial.target: each.completion.model for trial, each in self.responses if each.completion.model}

    def texts(self) -> Iterator[tuple[Example, str]]:
        """What a judge scores: each response with its item, and each demonstration's rationale with its example."""
        yield from ((trial.item, response.completion.text) for trial, response in self.responses)
        yield from ((demo.example, demo.rationale or "") for demos in self.demos.values() for demo in demos)

    def judgement(self, item: Example, text: str | None) -> NamedScores:
        """A text's scores from a judge and a grader: none until it is scored, and each None if it has no rationale."""
        scores: dict[str, float | None] = {}
        for rows, names in ((self.judged, _JUDGE_SCORES), (self.graded, _GRADER_SCORES)):
            if rows and (row := rows.get(text_key(item, text or ""))):
                scores |= {name: row.get(name) for name in names}
        return scores

    def _with_judgements(self) -> Iterator[Trial]:
        demos = {
            key: [replace(demo, scores=self.judgement(demo.example, demo.rationale)) for demo in own]
            for key, own in self.demos.items()
        }
        for trial in self.trials:
            responses = []
            for response in trial.responses:
                scores = dict(self.judgement(trial.item, response.completion.text))
                if scores:
                    scores["with_rationale"] = any(score is not None for score in scores.values())
                responses.append(structs.replace(response, scores={**response.scores, **scores}))
            key = DrawKey(trial.condition, trial.seed, trial.draw, trial.item.id)
            yield structs.replace(trial, responses=responses, demos=shown_in(demos, key))

    def response_rows(self) -> Iterator[Json]:
        prefix_id = cache(lambda prefix: prefix_json(prefix)["prefix"])
        for trial, response in self.responses:
            row = self._asked(trial, response.sample) | {"label": trial.item.label, **as_json(response.completion)}
            if response.prompt:
                row |= {"key": response.key, "prefix": prefix_id(response.prompt.prefix)}
                row["suffix"] = response.prompt.suffix
            row |= as_json(response.reading)
            row |= self.judgement(trial.item, response.completion.text)
            if response.scores:
                row["scores"] = response.scores
            if response.grades:
                row["grades"] = [{"key": grade.key, **as_json(grade.completion)} for grade in response.grades]
            if trial.answer and "sample" in row:
                row |= {"vote": trial.answer.predicted, "confidence": trial.answer.confidence}
            yield row

    def error_rows(self) -> Iterator[Json]:
        for trial in self.trials:
            yield from (self._asked(trial, sample) | asdict(failure) for sample, failure in trial.failures.items())

    def draw_rows(self) -> Iterator[Json]:
        for draw in self.draws:
            ids = [item.id for item in draw.items]
            yield {"draw": draw.number, "seed": draw.seed, "demo_seed": str(draw.demo_seed), "items": ids}

    def demo_rows(self) -> Iterator[Json]:
        for key, demos in self.demos.items():
            for position, demo in enumerate(demos):
                example = demo.example
                yield {
                    "condition": key.condition,
                    "seed": key.seed,
                    "draw": key.draw,
                    "position": position,
                    "id": example.id,
                    "label": example.label,
                    "shown_label": demo.shown_label,
                    "rationale": demo.rationale,
                    "source": demo.source,
                    "inputs": dict(example.inputs),
                    "options": list(example.options),
                    "shown_length": demo.shown_length,
                    **({"item": key.item} if key.item else {}),
                    **self.judgement(example, demo.rationale),
                }

    def _asked(self, trial: Trial, sample: int) -> Json:
        row = {"target": trial.target, "condition": trial.condition, "seed": trial.seed, "draw": trial.draw}
        is_vote = self.manifest.conditions[trial.condition].samples > 1
        return row | {"id": trial.item.id} | ({"sample": sample} if is_vote else {})


def _unread(trial: Trial) -> Trial:
    responses = [structs.replace(response, reading=NO_ANSWER) for response in trial.responses]
    return structs.replace(trial, responses=responses)


def shown_in(demos: Shown, key: DrawKey) -> Sequence[Demonstration]:
    """The demonstrations of the key's whole draw, or else those that were retrieved for its item."""
    return demos.get(DrawKey(key.condition, key.seed, key.draw)) or demos.get(key, ())


def example_row(example: Example) -> Json:
    """A test item or a row of the pool, as it is stored."""
    return {
        "id": example.id,
        "inputs": dict(example.inputs),
        "options": list(example.options),
        "label": example.label,
        "cluster": example.cluster,
        "key": example.key,
    }


def text_key(item: Example, text: str) -> str:
    """A judge's scores are keyed by text, so that they stay true as the run grows."""
    return digest([item.inputs, item.label, text])[:20]
