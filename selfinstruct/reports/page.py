"""report.html: one file that opens offline."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from selfinstruct.analysis.results import Place, Results
from selfinstruct.reports.document import run_document
from selfinstruct.reports.plots import INK, plots
from selfinstruct.tasks.choice import LETTERS

_MOST_CLASSES_IN_A_MATRIX = 20
_BINS = 24


def page(results: Results) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("assets")), autoescape=True, trim_blocks=True
    )
    lengths = [len(row["response"]) for row in results.record.responses] or [0]
    longest = max(_BINS, int(np.percentile(lengths, 99)))
    drawn = {name: svg.decode() for name, svg in plots(results, "svg", transparent=True).items()}
    return environment.get_template("report.html").render(
        document=run_document(results),
        manifest=results.manifest,
        plots={name: svg[svg.index("<svg") :].replace(INK, "currentColor") for name, svg in drawn.items()},
        cards=[_card(results, place, longest) for place in results.places if results.responses.get(place)],
        longest=longest,
        data=json.dumps(_data(results), separators=(",", ":")).replace("<", "\\u003c"),
    )


def _card(results: Results, place: Place, longest: int) -> dict[str, Any]:
    rows = results.responses[place]
    bars, _ = np.histogram([min(len(row["response"]), longest) for row in rows], bins=_BINS, range=(0, longest))
    pairs = Counter((row["label"], row["predicted"]) for row in rows)
    labels = results.labels if len(results.labels) <= _MOST_CLASSES_IN_A_MATRIX else []
    return {
        "target": place[0],
        "condition": place[1],
        "bars": [(int(count), round(100 * count / bars.max())) for count in bars],
        "matrix": {gold: [pairs[gold, answer] for answer in (*labels, None)] for gold in labels},
        "mistakes": [(*pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]][:6],
    }


def _data(results: Results) -> dict[str, Any]:
    """What the script needs. Rows are lists, and a repeated suffix is stored once, to keep the file small."""
    record = results.record
    suffixes: dict[str, int] = {}
    cells: dict[tuple[str, str, int], dict[str, Any]] = {}
    for row in (row for rows in results.responses.values() for row in rows):
        place = (row["target"], row["condition"], row["seed"])
        if place not in cells:
            cells[place] = {"place": place, "prefix": row["prefix"], "rows": [None] * len(record.items)}
        cells[place]["rows"][results.item_rows[row["id"]]] = [
            row["response"],
            row["predicted"],
            row["answer_span"] if row["predicted"] == row["predicted_stated"] else None,
            row["run_on_at"],
            row["finish_reason"],
            suffixes.setdefault(row["suffix"], len(suffixes)),
            [[sample["predicted"], sample["response"]] for sample in row.get("samples", ())],
            row.get("quality"),
            row.get("masked"),
        ]
    tried = {condition for _, condition in results.places}
    return {
        "targets": list(results.manifest["targets"]),
        "seeds": [str(seed) for seed in results.seeds],
        "conditions": [[name, about["baseline"]] for name, about in results.conditions.items() if name in tried],
        "items": [_shown(item) for item in record.items],
        "demos": [_shown(demo) | {"seed": str(demo["seed"])} for demo in record.demos],
        "cells": [cell | {"place": list(map(str, place))} for place, cell in cells.items()],
        "errors": [[r["target"], r["condition"], str(r["seed"]), r["id"], r["message"]] for r in record.errors],
        "prefixes": {row["prefix"]: row for row in record.prompts},
        "suffixes": list(suffixes),
    }


def _shown(row: dict[str, Any]) -> dict[str, Any]:
    options = zip(LETTERS, row["options"], strict=False)
    return row | {"inputs": [*row["inputs"].items(), *options]}
