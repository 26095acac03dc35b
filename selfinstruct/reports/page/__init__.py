"""report.html: one file that opens offline."""

import base64
import hashlib
from dataclasses import dataclass
from pathlib import Path

import jinja2

from selfinstruct.analysis.results import Results
from selfinstruct.reports import legends
from selfinstruct.reports.document import run_document
from selfinstruct.reports.findings import headlines
from selfinstruct.reports.formats import markdown_table
from selfinstruct.reports.latex import latex_table, table_labels
from selfinstruct.reports.overview import factor_lines, leading_lines, member_lines
from selfinstruct.reports.page.differences import differences
from selfinstruct.reports.page.mistakes import mistakes
from selfinstruct.reports.page.packs import packs
from selfinstruct.reports.plots import plots
from selfinstruct.reports.plots.style import INK
from selfinstruct.reports.tables import Document, TextTable, number, percent, points

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("basics.js", "passages.js", "taking.js", "demonstrations.js", "cells.js", "items.js", "start.js")
_MOST_HEADLINES = 3


@dataclass(frozen=True)
class _Table:
    """A table, and what its buttons copy."""

    shown: TextTable
    latex: str
    markdown: str


_environment = jinja2.Environment(loader=jinja2.FileSystemLoader(_ASSETS), autoescape=True, trim_blocks=True)
_environment.filters |= {each.__name__: each for each in (number, percent, points)}


def page(results: Results) -> str:
    document = run_document(results)
    first = headlines(results)[:_MOST_HEADLINES]
    drawn = {name: svg.decode() for name, svg in plots(results, "svg", transparent=True).items()}
    margin = results.manifest.experiment.margin
    script = '"use strict";\n' + "\n".join((_ASSETS / name).read_text("utf-8") for name in _SCRIPTS)
    return _environment.get_template("report.html").render(
        document=document,
        manifest=results.manifest,
        headlines=first,
        further_findings=[sentence for sentence in document.findings if sentence not in first],
        leading=differences(leading_lines(results), margin),
        factors=differences(factor_lines(results), margin),
        members=differences(member_lines(results), margin),
        family=legends.family_size(results),
        pooled_family=len(results.effects),
        shared_items=legends.SHARED_ITEMS if results.stopped_apart else "",
        tables=_tables(document),
        plots={name: svg[svg.index("<svg") :].replace(INK, "currentColor") for name, svg in drawn.items()},
        mistakes=mistakes(results),
        packs=packs(results),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _tables(document: Document) -> list[_Table]:
    labelled = zip(document.tables, table_labels(document), strict=True)
    return [_Table(table, latex_table(table, label), markdown_table(table)) for table, label in labelled]
