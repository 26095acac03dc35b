"""report.html: one file that opens offline."""

import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from selfinstruct.analysis.grading import Graded
from selfinstruct.analysis.results import Results
from selfinstruct.core.rows import DemoRow, ItemRow, Json, Place, as_json, prefix_json
from selfinstruct.reports.document import run_document
from selfinstruct.reports.plots import INK, plots
from selfinstruct.tasks.choice import LETTERS

_MOST_CLASSES_IN_A_MATRIX = 20
_BINS = 24


def page(results: Results) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("assets")), autoescape=True, trim_blocks=True
    )
    lengths = [len(row.completion.text) for row in results.record.responses] or [0]
    longest = max(_BINS, int(np.percentile(lengths, 99)))
    drawn = {name: svg.decode() for name, svg in plots(results, "svg", transparent=True).items()}
    return environment.get_template("report.html").render(
        document=run_document(results),
        manifest=results.manifest,
        plots={name: svg[svg.index("<svg") :].replace(INK, "currentColor") for name, svg in drawn.items()},
        cards=[_card(results, place, longest) for place in results.places if results.board.answers.get(place)],
        longest=longest,
        data=json.dumps(_data(results), separators=(",", ":")).replace("<", "\\u003c"),
    )


def _card(results: Results, place: Place, longest: int) -> Json:
    """A condition's mistakes and lengths, for the page's template."""
    answers = results.board.answers[place]
    lengths = [min(len(answer.response.completion.text), longest) for answer in answers]
    bars, _ = np.histogram(lengths, bins=_BINS, range=(0, longest))
    pairs = Counter((answer.grade.label, answer.grade.predicted) for answer in answers)
    mistakes = Counter((answer.grade.label, answer.grade.predicted) for answer in answers if not answer.grade.right)
    labels = results.manifest.labels if len(results.manifest.labels) <= _MOST_CLASSES_IN_A_MATRIX else []
    return {
        "target": place[0],
        "condition": place[1],
        "bars": [(int(count), round(100 * count / bars.max())) for count in bars],
        "matrix": {gold: [pairs[gold, answer] for answer in (*labels, None)] for gold in labels},
        "mistakes": [(*pair, count) for pair, count in mistakes.most_common(6)],
    }


def _data(results: Results) -> Json:
    """What the script needs. Rows are lists, and a repeated suffix is stored once, to keep the file small."""
    record = results.record
    suffixes: dict[str, int] = {}
    cells: dict[tuple[str, str, str], list[Any]] = defaultdict(lambda: [None] * len(record.items))
    for place, answers in results.board.answers.items():
        for answer in answers:
            response = answer.response
            suffix = suffixes.setdefault(response.suffix, len(suffixes))
            rows = cells[*place, str(response.seed)]
            rows[results.board.item_rows[response.id]] = _answer(results, answer, suffix)
    tried = {condition for _, condition in results.places}
    return {
        "targets": results.manifest.targets,
        "seeds": [str(seed) for seed in results.seeds],
        "conditions": [[name, about.baseline] for name, about in results.manifest.conditions.items() if name in tried],
        "items": [_example(item) for item in record.items],
        "demos": [_demo(results, demo) for demo in record.demos],
        "cells": [{"place": place, "rows": rows} for place, rows in cells.items()],
        "errors": [[*error.place, str(error.seed), error.id, error.failure.message] for error in record.errors],
        "prefixes": {name: prefix_json(prefix) for name, prefix in record.prefixes.items()},
        "suffixes": list(suffixes),
    }


def _answer(results: Results, answer: Graded, suffix: int) -> list[Any]:
    response = answer.response
    extraction = answer.grade.extraction
    judged = results.judged.of_response(response)
    return [
        response.completion.text,
        extraction.predicted,
        answer.grade.right,
        extraction.answer_span if extraction.predicted == extraction.predicted_stated else None,
        extraction.run_on_at,
        response.completion.finish_reason,
        response.prefix,
        suffix,
        [[sample.grade.predicted, sample.response.completion.text] for sample in answer.samples],
        judged and judged.quality,
        judged and judged.masked,
    ]


def _demo(results: Results, demo: DemoRow) -> Json:
    judged = results.judged.of_demo(demo)
    scores = {"quality": judged.quality, "masked": judged.masked} if judged else {}
    return _example(demo) | scores | {"draw": str(demo.draw if results.manifest.design else demo.seed)}


def _example(row: ItemRow | DemoRow) -> Json:
    options = zip(LETTERS, row.options, strict=False)
    return as_json(row) | {"inputs": [*row.inputs.items(), *options]}
