"""What a reader must know before believing the table."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted, listed
from selfinstruct.core.rows import Place
from selfinstruct.reports.costs import helper_notes
from selfinstruct.reports.judge import judge_warnings
from selfinstruct.reports.search import search_warnings

_ONE_LABEL_SHARE = 0.9


def run_notes(results: Results) -> list[str]:
    return [*_work(results), *helper_notes(results), *_blocks(results)]


def run_warnings(results: Results) -> list[str]:
    """What may make the table mislead. Even the shortest report has these."""
    search = results.manifest.search
    return [
        *_gaps(results),
        *(f"Warning: {warning}" for warning in results.manifest.warnings),
        *_solved(results),
        *_lost_blocks(results),
        *changed_requests(results),
        *_backend_notes(results),
        *_odd_answers(results),
        *judge_warnings(results),
        *(search_warnings(search) if search else ()),
    ]


def _work(results: Results) -> Iterator[str]:
    usage = results.manifest.usage
    if usage.prompt_tokens:
        computed = usage.prompt_tokens - usage.cached_tokens
        rate = (computed + usage.completion_tokens) / max(usage.seconds, 1e-3)
        yield (
            f"{counted(usage.requests, 'request')} sent {usage.prompt_tokens:,} prompt tokens, of which "
            f"{computed:,} were computed, and generated {usage.completion_tokens:,}, in {usage.seconds:,.0f} s "
            f"({rate:,.0f} computed or generated a second)."
        )


def _blocks(results: Results) -> Iterator[str]:
    design = results.manifest.design
    if not design:
        return
    if len(design.looks) > 1:
        yield (
            f"A condition stops once its comparisons are settled. Intervals and p-values allow for all "
            f"{len(design.looks)} looks; the differences of those that stopped early tend to be a little too large."
        )
    if design.pool:
        yield f"The pool is capped at {counted(design.pool, 'row')}, so the findings are about those demonstrations."


def _solved(results: Results) -> Iterator[str]:
    for work in results.manifest.helpers:
        if work.solves:
            yield (
                f"The helper {work.helper} solved {work.usable:,} of the {work.asked:,} it was asked. All conditions "
                "show only demonstrations that it solved, and those tend to be easy ones."
            )


def _lost_blocks(results: Results) -> Iterator[str]:
    for place in results.places:
        reach = results.reach(place)
        if reach and reach.left_out:
            yield (
                f"{_named(results, *place)} lacks {reach.left_out:,} of {reach.blocks + reach.left_out:,} blocks, "
                "for want of a usable helper rationale. Its comparisons leave them out on both sides."
            )


def _named(results: Results, target: str, condition: str) -> str:
    return f"{condition} on {target}" if len(results.manifest.targets) > 1 else condition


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
        names = listed(_named(results, *place) for place in places)
        yield f"Warning: {note.rstrip('.')}. This touches {counted(places.total(), 'response')}, in {names}."


def _backend_notes(results: Results) -> Iterator[str]:
    """What the backends said of a whole model, and not of single responses."""
    said = response_notes(results)
    for model, notes in results.manifest.notes.items():
        yield from (f"Note on {model}: {note}" for note in notes if note not in said)


def _odd_answers(results: Results) -> Iterator[str]:
    one_label = defaultdict(list)
    for row in results.summary:
        name = _named(results, row.target, row.condition)
        for label, share in row.answers.predicted_share.items():
            if share > _ONE_LABEL_SHARE and row.n > 1:
                one_label[label].append(name)
        if row.texts.cut_off_reasoning:
            yield f"Warning: in {name}, hidden reasoning left no tokens for some answers. Raise generation.max_tokens."
    for label, names in one_label.items():
        yield f"Warning: over {_ONE_LABEL_SHARE:.0%} of the answers are {label!r} in {listed(names)}."
