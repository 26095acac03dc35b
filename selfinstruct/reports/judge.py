"""A judge's scores, always beside their controls."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted
from selfinstruct.reports.tables import CONDITION, Column, Document, Row, TextTable, percent, shown, table

_KINDS = {"own": "as written", "moved": "moved to another item", "dummy": "dummy"}
_UNRATED = "This judge had no ratings, so its quality is fit × masked, and has not been checked against people."


def _score(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def judge_tables(rows: Sequence[Row]) -> list[TextTable]:
    def columns(score: str) -> list[Column]:
        keys = {score: score, "moved": f"{score}_moved", "dummy": f"{score}_dummy", "demos": f"demo_{score}"}
        return [CONDITION, *((name, shown(key, _score)) for name, key in keys.items())]

    share: Column = ("scored, %", shown("with_rationale"))
    return [
        table("Rationales: quality, which reads the item too", rows, [*columns("quality"), share], is_main=True),
        table("Rationales: masked, which reads only the rationale", rows, columns("masked"), is_main=True),
    ]


def judge_notes(results: Results) -> Iterator[str]:
    if not (judge := results.manifest.get("judge")):
        return
    record = results.record
    yield (
        "A rationale score means something only where it is above its controls: the same rationales moved to another "
        "item of their label, and a dummy that restates the item."
    )
    if not judge["ratings"]:
        yield _UNRATED
    if waiting := sum("masked" not in row for row in (*record.responses, *record.demos)):
        yield f"Not judged yet: {counted(waiting, 'text')}. `selfinstruct judge score RUN` adds them."
    if any(row["trained_on"] and "masked" in row for row in record.judged):
        yield "Warning: the judge was trained on some of these demonstrations, which flatters their scores."


def training_document(about: dict[str, Any], folder: Path, classes: int) -> Document:
    controls = [{"kind": _KINDS[kind], **figures} for kind, figures in about["controls"].items()]
    scores = {"masked": "masked", "masked_auc": "AUC", "quality": "quality", "quality_auc": "AUC"}
    columns = [("rationales", shown("kind", str)), *((name, shown(key, _score)) for key, name in scores.items())]
    title = f"{counted(about['held_out'], 'held-out rationale')}: mean scores, and how well each tells a control apart"
    tables = [table(title, controls, columns)]
    if about["ratings"]:
        rows = [[name, _score(about["auc"][name])] for name in ("masked", "quality")]
        title = f"Agreement with {counted(about['ratings_held_out'], 'held-out rating')}"
        tables.append(TextTable(title, ["score", "AUC"], rows))
    notes = [
        f"Trained on {counted(about['rationales'], 'rationale')} from {about['source']}. It names the label of "
        f"{percent(about['label_accuracy'])}% of the held-out ones, where chance is {percent(1 / classes)}%. "
        "An AUC of 0.5 is chance.",
        *([] if about["ratings"] else [_UNRATED]),
        f"Saved in {folder}. Next: selfinstruct judge score RUN --judge {folder}",
    ]
    return Document("Judge", tables, notes)
