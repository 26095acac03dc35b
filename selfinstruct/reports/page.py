"""report.html: one file that opens offline, with the data that its script shows."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from selfinstruct.analysis.results import Results
from selfinstruct.analysis.scoring import CORRECT
from selfinstruct.core.rows import Json
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Place
from selfinstruct.reports.document import run_document
from selfinstruct.reports.forest import THEME
from selfinstruct.reports.formats import markdown_table, name_parts
from selfinstruct.reports.latex import latex_table, table_labels
from selfinstruct.reports.mistakes import LABEL_ERRORS_LEGEND
from selfinstruct.reports.numbers import UNEQUAL_ITEMS, forest_legend, in_words, number
from selfinstruct.reports.page_data import packs, seed_word, shown_answer
from selfinstruct.reports.plots import plots
from selfinstruct.reports.run_tables import family_size
from selfinstruct.reports.sections import further_tables, sections
from selfinstruct.reports.several import Joint, joint_document
from selfinstruct.reports.tables import Document, TextTable

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("view.js", "actions.js", "cells.js", "tables.js", "confusions.js", "controls.js")
_MOST_CLASSES_IN_A_MATRIX = 8
_MOST_CONFUSIONS = 6
_BINS = 24

_environment = jinja2.Environment(loader=jinja2.FileSystemLoader(_ASSETS), autoescape=True, trim_blocks=True)
_environment.filters |= {
    "number": number,
    "in_words": in_words,
    "latex": latex_table,
    "markdown": markdown_table,
    "name_parts": name_parts,
    "shortened": shortened,
    "code_parts": re.compile("`([^`]*)`").split,
    "quoted_parts": re.compile("“([^“”]*)”").split,
}


def page(results: Results) -> str:
    legend = "No condition has a baseline with results, so there are no differences."
    if family_size(results) or results.effects:
        legend = forest_legend(results.measure, results.plan.margin)
        legend += f" {UNEQUAL_ITEMS}" if results.stopped_apart else ""
    return _rendered(
        "report.html",
        results,
        run_document(results, with_faithfulness=False),
        _SCRIPTS,
        description=results.about.description,
        forest_legend=legend,
        plan=results.plan,
        seed_word=seed_word(results),
        cards=_cards(results),
        label_errors=results.label_errors,
        label_errors_legend=LABEL_ERRORS_LEGEND,
        packs=packs(results),
        **(_faithfulness(results) if results.probes else {}),
    )


def _faithfulness(results: Results) -> Json:
    from selfinstruct.reports.faithfulness import examples, faithfulness_document

    document = faithfulness_document(results)
    tables = list(zip(document.tables, table_labels(document), strict=True))
    return {"faithfulness": document, "faithfulness_tables": tables, "examples": examples(results)}


def joint_page(joint: Joint) -> str:
    legend = forest_legend(joint.first.measure, joint.first.plan.margin)
    return _rendered("page.html", joint, joint_document(joint), _SCRIPTS[:2], forest_legend=legend)


def _rendered(template: str, source: Results | Joint, document: Document, scripts: Sequence[str], **rest: Any) -> str:
    script = '"use strict";\n' + "\n".join((_ASSETS / name).read_text("utf-8") for name in scripts)
    return _environment.get_template(template).render(
        document=document,
        sections=_labelled_sections(document),
        further_tables=further_tables(document),
        plots={name: svg[svg.index(b"<svg") :].decode() for name, svg in plots(source, "svg", for_page=True).items()},
        theme=THEME,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **rest,
    )


def _labelled_sections(document: Document) -> list[tuple[str, list[tuple[TextTable, str]]]]:
    """Each heading with its tables, and each table with its label for LaTeX."""
    shown = sections(document)
    labels = iter(table_labels(Document(document.title, [table for _, tables in shown for table in tables])))
    return [(heading, [(table, next(labels)) for table in tables]) for heading, tables in shown]


def _cards(results: Results) -> dict[Place, Json]:
    """For each condition, which answers it confuses and how long its responses are."""
    labels = results.plan.classes if len(results.plan.classes) <= _MOST_CLASSES_IN_A_MATRIX else []
    every_length = [len(each.completion.text) for trial in results.trials for each in trial.responses] or [0]
    longest = max(_BINS, int(np.percentile(every_length, 99)))  # the last bar holds this length and more
    cards = {}
    for place in filter(results.scored, results.places):
        answers = results.scored(place)
        lengths = [min(len(trial.response.completion.text), longest) for trial in answers]
        bars, _ = np.histogram(lengths, bins=_BINS, range=(0, longest))
        pairs = Counter((trial.item.label, trial.predicted) for trial in answers)
        wrong = Counter((trial.item.label, shown_answer(trial)) for trial in answers if trial.scores[CORRECT] < 1)
        cards[place] = {
            "answers": len(answers),
            "wrong": wrong.total(),
            "matrix": {gold: [pairs[gold, answer] for answer in (*labels, None)] for gold in labels},
            "confused": wrong,
            "confusions": wrong.most_common(_MOST_CONFUSIONS),
            "lengths": bars.tolist(),
            "longest": longest,
        }
    return cards
