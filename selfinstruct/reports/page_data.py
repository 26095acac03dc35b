"""The items, responses and demonstrations that the page's item browser shows."""

import base64
import bisect
import gzip
import re
from collections.abc import Mapping, Sequence
from typing import Any

from selfinstruct.analysis.results import Results
from selfinstruct.analysis.scoring import CORRECT
from selfinstruct.core.files import compact_json
from selfinstruct.core.rows import Json, grouped, packed_suffix, prefix_json
from selfinstruct.core.types import Demonstration, Example, NamedScores, Prefix, Response, Trial
from selfinstruct.tasks.base import Task
from selfinstruct.tasks.choice import LETTERS

_PACK_CHARACTERS = 500_000
_TAIL = 40  # characters
_WORD = re.compile(r"\w+|\S")
_ENDINGS = {"length": "cut off", "reasoning_length": "cut off while reasoning", "refusal": "refused"}


def packs(results: Results) -> dict[str, str]:
    """The script's data, in compressed packs that it opens only when it needs them.

    `index` has every answer, which is all that the filters need. Each `texts-N` has the texts of some items.
    """
    columns = {place: column for column, place in enumerate(results.places)}
    by_item = grouped(results.trials, lambda trial: trial.item.id)
    prefixes = {each.prompt.prefix: None for trial in results.trials for each in trial.responses if each.prompt}
    stored_prefixes = {prefix: prefix_json(prefix) for prefix in prefixes}
    items = []
    texts: list[str] = []
    waiting: list[str] = []
    size = 0
    for item in results.plan.items:
        trials = by_item.get(item.id, [])
        answered = [trial for trial in trials if trial.answer]
        verdicts = [_verdict(trial, columns[trial.place]) for trial in answered]
        errors = [
            [columns[trial.place], trial.seed, trial.draw, failure.message]
            for trial in trials
            for failure in trial.failures.values()
        ]
        where = [len(texts), len(waiting)]
        items.append([item.id, _gold(results, item.label), where, verdicts, errors])
        waiting.append(compact_json(_texts(results, item, answered, stored_prefixes)))
        size += len(waiting[-1])
        if size > _PACK_CHARACTERS or item is results.plan.items[-1]:
            texts.append(_packed(f"[{','.join(waiting)}]"))
            waiting = []
            size = 0

    conditions = results.plan.conditions
    index = {
        "columns": [[target, name, conditions[name].baseline] for target, name in results.places],
        "seeds": results.plan.seeds,
        "seedWord": seed_word(results),
        "inBlocks": bool(results.plan.blocks),
        "items": items,
    }
    return {
        "index": _packed(compact_json(index)),
        "demos": _packed(compact_json(_demos(results))),
        "prefixes": _packed(compact_json({stored["prefix"]: stored for stored in stored_prefixes.values()})),
        **{f"texts-{position}": pack for position, pack in enumerate(texts)},
    }


def _packed(text: str) -> str:
    # A lone surrogate is written as its JSON escape.
    return base64.b64encode(gzip.compress(text.encode(errors="backslashreplace"), 4, mtime=0)).decode()


def seed_word(results: Results) -> str:
    return "repeat" if results.about.is_imported else "seed"


def shown_answer(trial: Trial) -> str | None:
    """Where another tool scored a text, no answer that was read in it counts, so its score is shown."""
    is_graded = CORRECT in trial.response.scores and not trial.item.options
    return f"scored {trial.scores[CORRECT]:g}" if is_graded else trial.predicted


def _gold(results: Results, label: str) -> str:
    return results.plan.task.shown_label(label) if results.plan.task else label


def _verdict(trial: Trial, column: int) -> list[Any]:
    return [column, trial.seed, trial.draw, shown_answer(trial), int(trial.scores[CORRECT] == 1)]


def _texts(results: Results, item: Example, trials: list[Trial], prefixes: Mapping[Prefix, Json]) -> Json:
    """An item's texts, with its responses in the order of its verdicts. A prompt's ending is stored once."""
    numbers: dict[str, int] = {}
    responses = []
    for trial in trials:
        response = trial.response
        shown = _passage(results, item, response)
        if response.prompt:
            shown["prefix"] = prefixes[response.prompt.prefix]["prefix"]
            shown["suffix"] = numbers.setdefault(response.prompt.suffix, len(numbers))
        remarks = [_scores(response.scores) or _probability(response)]
        remarks += [f"Grader: {grade.completion.text.strip()}" for grade in response.grades[-1:]]
        if any(remarks):
            shown["scores"] = ". ".join(filter(None, remarks))
        if len(trial.responses) > 1:
            samples = trial.responses
            shown["samples"] = [_passage(results, item, each) | {"answer": each.reading.predicted} for each in samples]
        responses.append(shown)
    endings = [packed_suffix(suffix, item) for suffix in numbers]
    inputs = [(name, text) for name, text in _inputs(item) if text or not results.about.is_imported]
    return {"inputs": inputs, "responses": responses, "suffixes": endings}


def _passage(results: Results, item: Example, response: Response) -> Json:
    """A response's text, with where its answer and its run-on stand in JavaScript's units."""
    completion = response.completion
    reading = response.reading

    def offset(characters: int) -> int:
        if completion.text.isascii():
            return characters
        return len(completion.text[:characters].encode("utf-16-le", "surrogatepass")) // 2

    passage: Json = {"text": completion.text}
    span = reading.answer_span
    if results.plan.rule == "last-word" and not reading.probabilities:
        span = _last_word_span(results.plan.task, completion.text, item.options, reading.predicted)
    if span and CORRECT not in response.scores:
        passage["span"] = [offset(end) for end in span]
    if reading.run_on_at is not None:
        passage["runOn"] = offset(reading.run_on_at)
    if completion.finish_reason in _ENDINGS:
        passage["ending"] = _ENDINGS[completion.finish_reason]
    return passage


def _last_word_span(task: Task | None, text: str, options: Sequence[str], answer: str | None) -> tuple[int, int] | None:
    """The last and shortest run of words in which the last-word rule reads this answer. A task does not say where."""
    if task is None or answer is None:
        return None

    def reads_it(start: int, end: int) -> bool:
        return task.last_word(text[start:end], options) == answer

    # The ending is tried first, as the answer is nearly always there.
    tail = next((at for at in (max(0, len(text) - _TAIL), 0) if reads_it(at, len(text))), None)
    if tail is None:
        return None
    words = [word.span() for word in _WORD.finditer(text, tail)]
    first = max(0, bisect.bisect(words, False, key=lambda word: not reads_it(word[0], len(text))) - 1)
    start = words[first][0]
    return start, next((end for _, end in words[first:] if reads_it(start, end)), len(text))


def _scores(scores: NamedScores) -> str | None:
    """The scores that came from outside, without their controls, whose names extend theirs."""
    controls = {f"{name}_{kind}" for name in scores for kind in ("moved", "dummy")} | {"with_rationale", CORRECT}
    shown = [f"{name} {value:.2f}" for name, value in scores.items() if value is not None and name not in controls]
    return ", ".join(shown) or None


def _probability(response: Response) -> str | None:
    reading = response.reading
    return f"decided by probability: {reading.confidence:.0%}" if reading.probabilities else None


def _demos(results: Results) -> list[Json]:
    """Each condition's demonstrations in each draw, or for each item that retrieved them."""
    shown: dict[tuple[str, int, str | None], Sequence[Demonstration]] = {}
    for trial in results.trials:
        item = trial.item.id if results.plan.conditions[trial.condition].retrieves else None
        shown[trial.condition, trial.draw if results.plan.blocks else trial.seed, item] = trial.demos
    return [
        {"condition": condition, "draw": draw, "retrievedFor": item} | _demo(results, demo)
        for (condition, draw, item), demos in shown.items()
        for demo in demos
    ]


def _demo(results: Results, demo: Demonstration) -> Json:
    example = demo.example
    gold = _gold(results, example.label)
    return {
        "id": example.id,
        "inputs": _inputs(example),
        "label": gold,
        "shownAs": demo.shown_label if demo.shown_label not in (gold, example.label) else None,
        "rationale": demo.rationale,
        "scores": _scores(demo.scores),
    }


def _inputs(row: Example) -> list[tuple[str, str]]:
    return [*row.inputs.items(), *zip(LETTERS, row.options, strict=False)]
