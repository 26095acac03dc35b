"""Warnings that a reader needs before believing a report's tables."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from selfinstruct.analysis.comparisons import lacks_answers
from selfinstruct.analysis.measures import shown_demos
from selfinstruct.analysis.plan import Plan
from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted, listed
from selfinstruct.core.rows import grouped
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Place, Response
from selfinstruct.reports.numbers import in_words, points

_ONE_LABEL_SHARE = 0.9

_ASK_OTHERWISE = " Try another `instruction`, since it does not yet test what reasoning gives."


def run_warnings(results: Results) -> list[str]:
    """What may make the table mislead. Even the shortest report has these."""
    return [
        *_failures(results),
        *results.about.problems,
        *_pause(results),
        *_withheld_verdicts(results),
        *_effects_of_the_rule(results),
        *results.about.warnings,
        *changed_requests(results),
        *_invalid_json(results),
        *_odd_answers(results),
        *_asked_in_vain(results),
        *_few_demonstrations(results),
    ]


def _place_name(plan: Plan, target: str, condition: str) -> str:
    return in_words(condition) + (f" on {target}" if len(plan.targets) > 1 else "")


def _pause(results: Results) -> Iterator[str]:
    design = results.plan.blocks
    if design and design.paused:
        seen = max(coverage.look for own in design.reached.values() for coverage in own.values())
        question = "the best prompt" if results.plan.until == "best" else "some comparisons"
        yield (
            f"The run is paused, with {question} undecided after {seen:,} of {len(results.plan.items):,} items. "
            "Raise or remove `design.pause_after` to resume it."
        )


def _withheld_verdicts(results: Results) -> Iterator[str]:
    silent = set()
    for (target, *names), sides in results.pairs.items():
        if lacks_answers(*sides):
            least = min(side.answered for side in sides)
            silent |= {(target, name) for name, side in zip(names, sides, strict=True) if side.answered == least}
    for place in (place for place in results.places if place in silent and results.scored(place)):
        lost = [trial.response for trial in results.scored(place) if trial.scores["unanswered"]]
        name = _place_name(results.plan, *place)
        yield (
            f"Warning: {name} gave no answer in {len(lost):,} of {len(results.scored(place)):,} responses, so "
            f"its comparisons have no verdict. {why_unanswered(lost, 'generation.max_tokens')}"
        )


def _effects_of_the_rule(results: Results) -> Iterator[str]:
    """The study's rule misreads run-ons, and can turn a gain into a loss."""
    if results.plan.rule != "last-word":
        return
    moved = []
    for (target, name, baseline), found in results.comparisons.items():
        stated = found.delta - found.delta_from_scoring
        if not found.delta_low <= stated <= found.delta_high:
            where = _place_name(results.plan, target, name)
            moved.append(f"{where} against {baseline} from {points(found.delta)} to {points(stated)}")
    if moved:
        yield (
            f"Warning: the last-word rule shapes these results. The answers that were stated move {listed(moved)}. "
            "`report --scoring stated` gives their verdicts."
        )


def why_unanswered(responses: Sequence[Response], cap_key: str) -> str:
    """The commonest cause for responses that hold no answer, and the key that mends it."""
    completions = [response.completion for response in responses]
    ending, _ = Counter(completion.finish_reason for completion in completions).most_common(1)[0]
    example = shortened(next(each.text for each in completions if each.finish_reason == ending), 80)
    if ending == "reasoning_length":
        return f"Hidden reasoning used up the token limit. Raise `{cap_key}`, or leave it out."
    if ending == "length":
        return f"They were cut off, as in {example!r}. Raise `{cap_key}`, or leave it out."
    if ending == "refusal":
        return "The model or its provider refused them."
    if all(response.reading.invalid_json for response in responses):
        return f"They are not valid JSON with the field that `answer_field` names. One reads {example!r}."
    return f"One reads {example!r}. Check the model's `format`, or give `task.labels` the names that it uses."


def _failures(results: Results) -> Iterator[str]:
    failures = [failure for trial in results.trials for failure in trial.failures.values()]
    if failures:
        kinds = listed(dict.fromkeys(failure.kind for failure in failures))
        example = failures[0].message.rstrip(".")
        yield (
            f"{counted(len(failures), 'request')} ended in errors ({kinds}), such as: {example}. "
            "Failed requests are not scored, and differences use only the items that both sides have."
        )


def response_notes(results: Results) -> dict[str, Counter[Place]]:
    """Each way in which requests were not sent as they were asked for, with the responses that it touches."""
    touched: dict[str, Counter[Place]] = defaultdict(Counter)
    for trial in results.trials:
        for note in (note for response in trial.responses for note in response.completion.notes):
            touched[note][trial.place] += 1
    return touched


def changed_requests(results: Results) -> Iterator[str]:
    for note, places in response_notes(results).items():
        names = listed(_place_name(results.plan, *place) for place in places)
        yield f"Warning: {note.rstrip('.')}. This affects {counted(places.total(), 'response')}, in {names}."


def _invalid_json(results: Results) -> Iterator[str]:
    for place, trials in grouped(results.trials, lambda trial: trial.place).items():
        responses = [response for trial in trials for response in trial.responses]
        invalid = [response.completion.text for response in responses if response.reading.invalid_json]
        if invalid:
            yield (
                f"Warning: {_place_name(results.plan, *place)} gave invalid JSON, or none with its answer's field, "
                f"in {len(invalid):,} of {counted(len(responses), 'response')}, such as {shortened(invalid[0], 80)!r}."
            )


def _odd_answers(results: Results) -> Iterator[str]:
    one_label = defaultdict(list)
    for row in results.summary:
        name = _place_name(results.plan, row.target, row.condition)
        for label, share in row.answers.predicted_share.items():
            if share > _ONE_LABEL_SHARE and row.n > 1:
                one_label[label].append(name)
        if row.texts.cut_off_reasoning:
            yield f"Warning: in {name}, hidden reasoning left no tokens for some answers. Raise generation.max_tokens."
    for label, names in one_label.items():
        yield f"Warning: over {_ONE_LABEL_SHARE:.0%} of the answers are {label!r} in {listed(names)}."


def _asked_in_vain(results: Results) -> Iterator[str]:
    is_asked = any(condition.asks_for_reasoning for condition in results.plan.conditions.values())
    for row in results.reasoning if is_asked else ():
        if row.asked_in_vain:
            has_demos = results.plan.conditions[row.condition].size and row.demos_copied is None
            cause = " The model copies its demonstrations, which have answers only." if has_demos else _ASK_OTHERWISE
            yield (
                f"Warning: “{_place_name(results.plan, row.target, row.condition)}” requests reasoning, "
                f"but only {row.with_reasoning:.0%} of the {counted(row.n, 'response')} checked have any.{cause}"
            )


def _few_demonstrations(results: Results) -> Iterator[str]:
    """Says once why sentences end in "for these demonstrations only"."""
    if results.about.is_imported or not any(found.about_these_demos for found in results.comparisons.values()):
        return
    if results.about.search:
        cause = "a search fixes its winner's demonstrations, so the result is about that very prompt."
    else:
        cause = (
            "the demonstrations are fixed, or come from few rows, so others might give another result. "
            "Many draws from a larger pool would remove this limit."
        )
    yield f"“For these demonstrations only”: {cause}"


def differing_rationales(runs: Mapping[str, Results]) -> Iterator[str]:
    """Where runs show one demonstration under one condition's name, with other rationales. Settings do not say so."""
    texts: dict[tuple[str, str], dict[str, set[str | None]]] = defaultdict(lambda: defaultdict(set))
    for run, results in runs.items():
        for condition, trials in grouped(results.trials, lambda trial: trial.condition).items():
            for demo in shown_demos(trials):
                texts[condition, repr([demo.example.inputs, demo.example.label])][run].add(demo.rationale)
    differing = Counter(
        name for (name, _), own in texts.items() if len(own) > 1 and not set.intersection(*own.values())
    )
    for name, count in differing.items():
        yield f"Warning: in {name}, the rationales of {counted(count, 'demonstration')} differ between the runs."
