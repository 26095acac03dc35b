"""Notes on how a run went, and warnings that a reader needs before believing its tables."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from selfinstruct.analysis.comparisons import lacks_answers
from selfinstruct.analysis.measures import unanswered
from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted, listed
from selfinstruct.core.manifest import Manifest
from selfinstruct.core.rows import grouped, text_key
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Place, Response
from selfinstruct.reports.descriptions import place_name, stops_at_best
from selfinstruct.reports.numbers import money, points

UNRATED = "This judge had no ratings, so its quality is fit × masked, and has not been checked against people."
_ONE_LABEL_SHARE = 0.9


def run_notes(results: Results) -> list[str]:
    manifest = results.manifest
    return [*_search(manifest), *_usage(manifest), *_helpers(manifest)]


def run_warnings(results: Results) -> list[str]:
    """What may make the table mislead. Even the shortest report has these."""
    return [
        *_gaps(results),
        *_pause(results),
        *_withheld_verdicts(results),
        *_effects_of_the_rule(results),
        *(f"Warning: {warning}" for warning in results.manifest.warnings),
        *_helper_warnings(results),
        *changed_requests(results),
        *_backend_notes(results),
        *_invalid_json(results),
        *_odd_answers(results),
        *_asked_in_vain(results),
        *_judge_warnings(results),
        *_search_warnings(results.manifest),
    ]


def _search(manifest: Manifest) -> Iterator[str]:
    search = manifest.search
    if not search:
        return
    size = len(search.entrants)
    yield (
        f"{counted(size, 'prompt')} competed with {search.requests:,} of a budget of {search.budget:,} requests. "
        f"Trying each on all {search.development_items:,} development items would take "
        f"{size * search.development_items:,}."
    )
    if search.unusable_candidates:
        yield f"{counted(search.unusable_candidates, 'candidate')} failed the helper's checks, and did not compete."


def _usage(manifest: Manifest) -> Iterator[str]:
    usage = manifest.usage
    if usage.prompt_tokens:
        computed = usage.prompt_tokens - usage.cached_tokens
        rate = (computed + usage.completion_tokens) / max(usage.seconds, 1e-3)
        yield (
            f"{counted(usage.requests, 'request')} sent {usage.prompt_tokens:,} prompt tokens, of which "
            f"{computed:,} were computed, and generated {usage.completion_tokens:,}, in {usage.seconds:,.0f} s "
            f"({rate:,.0f} computed or generated a second)."
        )


def _helpers(manifest: Manifest) -> Iterator[str]:
    for work in manifest.helpers:
        tokens = work.prompt_tokens + work.completion_tokens
        used = f" and {counted(tokens, 'token')}" if tokens else ""
        paid = "" if work.cost is None else f", costing {money(work.cost)}"
        yield (
            f"The helper {work.helper} wrote {counted(work.usable, 'usable rationale')} with "
            f"{counted(work.requests, 'request')}{used}{paid}. That is paid once, and not for each item."
        )


def _pause(results: Results) -> Iterator[str]:
    design = results.manifest.design
    if design and design.paused:
        seen = max(coverage.look for own in design.reached.values() for coverage in own.values())
        question = "the best" if stops_at_best(results.manifest) else "comparisons"
        yield (
            f"The run is paused, with {question} still open after {seen:,} of {len(results.record.items):,} items. "
            "Raise or remove `design.pause_after` to go on."
        )


def _withheld_verdicts(results: Results) -> Iterator[str]:
    silent = set()
    for (target, *names), sides in results.pairs.items():
        if lacks_answers(*sides):
            least = min(side.answered for side in sides)
            silent |= {(target, name) for name, side in zip(names, sides, strict=True) if side.answered == least}
    for place in (place for place in results.places if place in silent and results.board.answers.get(place)):
        lost = [answer for answer in results.board.answers[place] if unanswered(answer)]
        name = place_name(results.manifest, *place)
        yield (
            f"Warning: {name} gave no answer in {len(lost):,} of {len(results.board.answers[place]):,} responses, so "
            f"its comparisons have no verdict. {why_unanswered(lost, 'generation.max_tokens')}"
        )


def _effects_of_the_rule(results: Results) -> Iterator[str]:
    """The study's rule misreads run-ons, and can turn a gain into a loss."""
    if results.rule != "last-word":
        return
    moved = []
    for (target, name, baseline), found in results.comparisons.items():
        stated = found.delta - found.delta_from_scoring
        if not found.delta_low <= stated <= found.delta_high:
            where = place_name(results.manifest, target, name)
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
        return f"Hidden reasoning used up the token cap. Raise `{cap_key}`, or leave it out."
    if ending == "length":
        return f"They were cut off, as in {example!r}. Raise `{cap_key}`, or leave it out."
    if ending == "refusal":
        return "The model or its provider refused them."
    if all(response.score.invalid_json for response in responses):
        return f"They are not valid JSON with the field that `answer_field` names. One reads {example!r}."
    return f"One reads {example!r}. Check the model's `format`, or give `task.labels` the names that it uses."


def _helper_warnings(results: Results) -> Iterator[str]:
    for work in results.manifest.helpers:
        if work.usable < work.asked and not work.solves and not results.manifest.problems:
            yield (
                f"The helper {work.helper} failed on {work.asked - work.usable:,} of {work.asked:,} demonstrations, "
                "which no comparison shows on either side."
            )
        if work.solves:
            yield (
                f"The helper {work.helper} solved {work.usable:,} of the {work.asked:,} it was asked. All conditions "
                "show only demonstrations that it solved, and those tend to be easy ones."
            )


def _gaps(results: Results) -> Iterator[str]:
    manifest = results.manifest
    for name, path in manifest.skipped.items():
        yield f"{name} needs your rationales. `selfinstruct rationales EXPERIMENT --sheet {path}` writes the sheet."
    yield from manifest.problems
    failures = [error.failure for error in results.record.errors]
    if failures:
        kinds = listed(dict.fromkeys(failure.kind for failure in failures))
        example = failures[0].message.rstrip(".")
        yield (
            f"{counted(len(failures), 'request')} ended in errors ({kinds}), such as: {example}. "
            "Errors are in no denominator, and differences use only the items that both sides have."
        )
    if manifest.status != "complete":
        state = "still running, or was killed" if manifest.status == "running" else manifest.status
        yield f"The run is {state}; the same command carries it on."


def response_notes(results: Results) -> dict[str, Counter[Place]]:
    """Each way in which requests were not sent as they were asked for, with the responses that it touches."""
    touched: dict[str, Counter[Place]] = defaultdict(Counter)
    for response in results.record.responses:
        for note in response.completion.notes:
            touched[note][response.place] += 1
    return touched


def changed_requests(results: Results) -> Iterator[str]:
    for note, places in response_notes(results).items():
        names = listed(place_name(results.manifest, *place) for place in places)
        yield f"Warning: {note.rstrip('.')}. This touches {counted(places.total(), 'response')}, in {names}."


def _backend_notes(results: Results) -> Iterator[str]:
    """What the backends said of a whole model, and not of single responses."""
    said = response_notes(results)
    for model, notes in results.manifest.notes.items():
        yield from (f"Note on {model}: {note}" for note in notes if note not in said)


def _invalid_json(results: Results) -> Iterator[str]:
    for place, responses in grouped(results.record.responses, lambda response: response.place).items():
        invalid = [response.completion.text for response in responses if response.score.invalid_json]
        if invalid:
            yield (
                f"Warning: {place_name(results.manifest, *place)} gave invalid JSON, or none with its answer's field, "
                f"in {len(invalid):,} of {counted(len(responses), 'response')}, such as {shortened(invalid[0], 80)!r}."
            )


def _odd_answers(results: Results) -> Iterator[str]:
    one_label = defaultdict(list)
    for row in results.summary:
        name = place_name(results.manifest, row.target, row.condition)
        for label, share in row.answers.predicted_share.items():
            if share > _ONE_LABEL_SHARE and row.n > 1:
                one_label[label].append(name)
        if row.texts.cut_off_reasoning:
            yield f"Warning: in {name}, hidden reasoning left no tokens for some answers. Raise generation.max_tokens."
    for label, names in one_label.items():
        yield f"Warning: over {_ONE_LABEL_SHARE:.0%} of the answers are {label!r} in {listed(names)}."


def _asked_in_vain(results: Results) -> Iterator[str]:
    for row in results.reasoning:
        if row.asked_in_vain:
            has_demos = results.manifest.conditions[row.condition].size and row.demos_copied is None
            cause = " The model copies its demonstrations, which have answers only." if has_demos else ""
            yield (
                f"Warning: {place_name(results.manifest, row.target, row.condition)} asks for reasoning, but only "
                f"{row.with_reasoning:.0%} of {counted(row.n, 'response')} have any.{cause}"
            )


def _judge_warnings(results: Results) -> Iterator[str]:
    judge = results.manifest.judge
    if not judge:
        return
    record = results.record
    if not judge.ratings:
        yield UNRATED
    scores = [*map(record.judgement, record.responses), *map(record.judgement, record.demos)]
    if None in scores:
        yield f"Not judged yet: {counted(scores.count(None), 'text')}. `selfinstruct judge score RUN` adds them."
    if any(row.trained_on and row.masked is not None for row in record.judged):
        yield "Warning: the judge was trained on some of these demonstrations, which flatters their scores."


def _search_warnings(manifest: Manifest) -> Iterator[str]:
    search = manifest.search
    if search and len(search.winners_tested) > 1:
        yield (
            f"Warning: {len(search.winners_tested)} different winners have now met the test split in this folder. "
            "If you keep the best of them, its test figures are flattered too."
        )


def differing_rationales(runs: Mapping[str, Results]) -> Iterator[str]:
    """Where runs show one demonstration under one condition's name, with other rationales. Settings do not say so."""
    texts: dict[tuple[str, str], dict[str, set[str | None]]] = defaultdict(lambda: defaultdict(set))
    for run, results in runs.items():
        for demo in results.record.demos:
            texts[demo.condition, text_key(demo, "")][run].add(demo.rationale)
    differing = Counter(
        name for (name, _), own in texts.items() if len(own) > 1 and not set.intersection(*own.values())
    )
    for name, count in differing.items():
        yield f"Warning: in {name}, the rationales of {counted(count, 'demonstration')} differ between the runs."
