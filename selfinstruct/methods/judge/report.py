"""How a judge's training went."""

from pathlib import Path

from selfinstruct.core.errors import counted
from selfinstruct.core.rows import Json
from selfinstruct.reports.judge import UNRATED, score_text
from selfinstruct.reports.tables import Column, Document, TextTable, percent, table

_KINDS = {"own": "as written", "moved": "moved to another item", "dummy": "dummy"}


def training_document(about: Json, folder: Path, classes: int) -> Document:
    controls = about["controls"]
    columns: list[Column[str]] = [
        ("rationales", lambda kind: _KINDS[kind]),
        ("masked", lambda kind: score_text(controls[kind]["masked"])),
        ("AUC", lambda kind: score_text(controls[kind]["masked_auc"])),
        ("quality", lambda kind: score_text(controls[kind]["quality"])),
        ("AUC", lambda kind: score_text(controls[kind]["quality_auc"])),
    ]
    title = f"{counted(about['held_out'], 'held-out rationale')}: mean scores, and how well each tells a control apart"
    tables = [table(title, list(controls), columns)]
    notes = [
        f"Trained on {counted(about['rationales'], 'rationale')} from {about['source']}. It names the label of "
        f"{percent(about['label_accuracy'])}% of the held-out ones, where chance is {percent(1 / classes)}%. "
        "An AUC of 0.5 is chance."
    ]
    if about["ratings"]:
        rows = [[name, score_text(about["auc"][name])] for name in ("masked", "quality")]
        title = f"Agreement with {counted(about['ratings_held_out'], 'held-out rating')}"
        tables.append(TextTable(title, ["score", "AUC"], rows))
    else:
        notes.append(UNRATED)
    notes.append(f"Saved in {folder}. Next: selfinstruct judge score RUN --judge {folder}")
    return Document("Judge", tables, notes)
