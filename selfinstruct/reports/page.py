"""report.html: one file that opens offline, with the data that its script shows."""

import base64
import bisect
import gzip
import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from selfinstruct.analysis.results import Results
from selfinstruct.core.rows import DemoRow, ItemRow, Json, JudgedRow, grouped, packed_suffix, prefix_json
from selfinstruct.core.types import Place, Response
from selfinstruct.reports.document import run_document
from selfinstruct.reports.forest import THEME
from selfinstruct.reports.formats import markdown_table, name_parts
from selfinstruct.reports.latex import latex_table, table_labels
from selfinstruct.reports.numbers import SHARED_ITEMS, forest_legend, number
from selfinstruct.reports.plots import plots
from selfinstruct.reports.run_tables import family_size
from selfinstruct.reports.several import Joint, joint_document
from selfinstruct.reports.tables import Document
from selfinstruct.tasks.base import Task
from selfinstruct.tasks.choice import LETTERS

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("view.js", "actions.js", "cells.js", "tables.js", "controls.js")
_MOST_CLASSES_IN_A_MATRIX = 8
_MOST_CONFUSIONS = 6
_BINS = 24
_PACK_CHARACTERS = 500_000
_TAIL = 40  # characters
_WORD = re.compile(r"\w+|\S")
_ENDINGS = {"length": "cut off", "reasoning_length": "cut off while reasoning", "refusal": "refused"}

_environment = jinja2.Environment(loader=jinja2.FileSystemLoader(_ASSETS), autoescape=True, trim_blocks=True)
_environment.filters |= {
    "number": number,
    "latex": latex_table,
    "markdown": markdown_table,
    "name_parts": name_parts,
    "quoted_parts": re.compile("“([^“”]*)”").split,
}


def page(results: Results) -> str:
    legend = "No condition has a baseline with results, so there are no differences."
    if family_size(results) or results.effects:
        legend = forest_legend(results.measure, results.manifest.experiment.margin)
        legend += f" {SHARED_ITEMS}" if results.stopped_apart else ""
    return _rendered(
        "report.html",
        results,
        run_document(results),
        _SCRIPTS,
        description=results.manifest.experiment.description,
        forest_legend=legend,
        manifest=results.manifest,
        rule=results.rule,
        cards=_cards(results),
        packs=_packs(results),
    )


def joint_page(joint: Joint) -> str:
    legend = forest_legend(joint.first.measure, joint.first.manifest.experiment.margin)
    return _rendered("page.html", joint, joint_document(joint), _SCRIPTS[:2], forest_legend=legend)


def _rendered(template: str, source: Results | Joint, document: Document, scripts: Sequence[str], **rest: Any) -> str:
    script = '"use strict";\n' + "\n".join((_ASSETS / name).read_text("utf-8") for name in scripts)
    return _environment.get_template(template).render(
        document=document,
        tables=list(zip(document.tables, table_labels(document), strict=True)),
        plots={name: svg[svg.index(b"<svg") :].decode() for name, svg in plots(source, "svg", for_page=True).items()},
        theme=THEME,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **rest,
    )


def _cards(results: Results) -> dict[Place, Json]:
    """For each condition, which answers it confuses and how long its responses are."""
    labels = results.manifest.labels if len(results.manifest.labels) <= _MOST_CLASSES_IN_A_MATRIX else []
    every_length = [len(row.completion.text) for row in results.record.responses] or [0]
    longest = max(_BINS, int(np.percentile(every_length, 99)))  # the last bar holds this length and more
    cards = {}
    for place in filter(results.board.answers.get, results.places):
        answers = results.board.answers[place]
        lengths = [min(len(answer.completion.text), longest) for answer in answers]
        bars, _ = np.histogram(lengths, bins=_BINS, range=(0, longest))
        pairs = Counter((answer.label, answer.score.predicted) for answer in answers)
        wrong = Counter((answer.label, answer.score.predicted) for answer in answers if answer.score.correct < 1)
        cards[place] = {
            "answers": len(answers),
            "wrong": wrong.total(),
            "matrix": {gold: [pairs[gold, answer] for answer in (*labels, None)] for gold in labels},
            "confusions": wrong.most_common(_MOST_CONFUSIONS),
            "lengths": bars.tolist(),
            "longest": longest,
        }
    return cards


def _packs(results: Results) -> dict[str, str]:
    """The script's data, in compressed packs that it opens only when it needs them.

    `index` has every answer, which is all that the filters need. Each `texts-N` has the texts of some items.
    """
    record = results.record
    columns = {place: column for column, place in enumerate(results.places)}
    answers = defaultdict(list)
    for own in results.board.answers.values():
        for answer in own:
            answers[answer.id].append(answer)
    samples = grouped((row for row in record.responses if row.vote), lambda row: row.id)
    errors = defaultdict(list)
    for error in record.errors:
        errors[error.id].append([columns[error.place], error.seed, error.draw, error.failure.message])

    items = []
    texts: list[str] = []
    waiting: list[str] = []
    size = 0
    for item in record.items:
        own = answers[item.id]
        verdicts = [_verdict(answer, columns[answer.place]) for answer in own]
        where = [len(texts), len(waiting)]
        items.append([item.id, _gold(results, item.label), where, verdicts, errors[item.id]])
        waiting.append(_json(_texts(results, item, own, samples[item.id])))
        size += len(waiting[-1])
        if size > _PACK_CHARACTERS or item is record.items[-1]:
            texts.append(_packed(f"[{','.join(waiting)}]"))
            waiting = []
            size = 0

    conditions = results.manifest.conditions
    index = {
        "columns": [[target, name, conditions[name].baseline] for target, name in results.places],
        "seeds": results.seeds,
        "inBlocks": bool(results.manifest.design),
        "items": items,
    }
    return {
        "index": _packed(_json(index)),
        "demos": _packed(_json([_demo(results, demo) for demo in record.demos])),
        "prefixes": _packed(_json({name: prefix_json(prefix) for name, prefix in record.prefixes.items()})),
        **{f"texts-{position}": pack for position, pack in enumerate(texts)},
    }


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _packed(text: str) -> str:
    # A lone surrogate is written as its JSON escape.
    return base64.b64encode(gzip.compress(text.encode(errors="backslashreplace"), 6, mtime=0)).decode()


def _gold(results: Results, label: str) -> str:
    return results.task.shown_label(label) if results.task else label


def _verdict(answer: Response, column: int) -> list[Any]:
    return [column, answer.seed, answer.draw, answer.score.predicted, int(answer.score.correct == 1)]


def _texts(results: Results, item: ItemRow, answers: list[Response], samples: list[Response]) -> Json:
    """An item's texts, with its responses in the order of its verdicts. A prompt's ending is stored once."""
    numbers: dict[str, int] = {}
    responses = []
    for answer in answers:
        shown = _passage(results, item, answer) | {"prefix": answer.prefix}
        shown["suffix"] = numbers.setdefault(answer.suffix, len(numbers))
        shown["scores"] = _scores(results.record.judgement(answer)) or _probability(answer)
        if answer.vote:
            own = [each for each in samples if (each.place, each.seed) == (answer.place, answer.seed)]
            shown["samples"] = [_passage(results, item, each) | {"answer": each.score.predicted} for each in own]
        responses.append({key: value for key, value in shown.items() if value is not None})
    endings = [packed_suffix(suffix, item) for suffix in numbers]
    return {"inputs": _inputs(item), "responses": responses, "suffixes": endings}


def _passage(results: Results, item: ItemRow, response: Response) -> Json:
    """A response's text, with where its answer and its run-on stand in JavaScript's units."""
    completion = response.completion
    score = response.score

    def offset(characters: int) -> int:
        return len(completion.text[:characters].encode("utf-16-le", "surrogatepass")) // 2

    passage: Json = {"text": completion.text}
    span = score.answer_span
    if results.rule == "last-word" and not score.probabilities:
        span = _last_word_span(results.task, completion.text, item.options, score.predicted)
    if span:
        passage["span"] = [offset(end) for end in span]
    if score.run_on_at is not None:
        passage["runOn"] = offset(score.run_on_at)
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


def _scores(judged: JudgedRow | None) -> str | None:
    if judged is None or judged.quality is None:
        return None
    return f"judge: quality {judged.quality:.2f}, masked {judged.masked:.2f}"


def _probability(answer: Response) -> str | None:
    return f"decided by probability: {answer.score.confidence:.0%}" if answer.score.probabilities else None


def _demo(results: Results, demo: DemoRow) -> Json:
    gold = _gold(results, demo.label)
    return {
        "id": demo.id,
        "condition": demo.condition,
        "draw": demo.draw if results.manifest.design else demo.seed,
        "retrievedFor": demo.item,
        "inputs": _inputs(demo),
        "label": gold,
        "shownAs": demo.shown_label if demo.shown_label not in (gold, demo.label) else None,
        "rationale": demo.rationale,
        "scores": _scores(results.record.judgement(demo)),
    }


def _inputs(row: ItemRow | DemoRow) -> list[tuple[str, str]]:
    return [*row.inputs.items(), *zip(LETTERS, row.options, strict=False)]
