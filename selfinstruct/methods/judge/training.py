"""Train a judge, check it on held-out rationales, and report how it did."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from selfinstruct.core.errors import InputError, counted
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.rows import Json
from selfinstruct.methods.judge import quality
from selfinstruct.methods.judge.cases import Case, UnrelatedItems, with_controls
from selfinstruct.methods.judge.classifier import Classifier
from selfinstruct.methods.judge.judge import Judge
from selfinstruct.prompting.template import PromptTemplate
from selfinstruct.reports.numbers import percent, two_decimals
from selfinstruct.reports.tables import Column, Document, TextTable, table
from selfinstruct.runs.about import UNRATED
from selfinstruct.tasks.base import Task

_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 150
_RATINGS_HELD_OUT = 0.3
_CASES_IN_ALL_EPOCHS = 6000
_MOST_EPOCHS = 8

Rated = Sequence[tuple[Case, bool]]
_KINDS = {"own": "as written", "moved": "moved to another item", "dummy": "dummy"}


def train(task: Task, cases: Sequence[Case], rated: Rated, encoder: str, reader: str, epochs: int | None) -> Judge:
    held_out = _held_out([case.example.cluster for case in cases], _HELD_OUT_SHARE, _MOST_HELD_OUT)
    ratings_held_out = held_out_clusters(rated)
    unseen = held_out | ratings_held_out
    training = [case for case in cases if case.example.cluster not in unseen]
    rated_training = [pair for pair in rated if pair[0].example.cluster not in unseen]
    unrelated = UnrelatedItems([case.example for case in training])
    if not any(map(unrelated.moved, training)) or (rated and len({accepted for _, accepted in rated_training}) < 2):
        raise InputError("The rationales come from too few clusters of items to train on some and check on others.")

    common = quality.commonness(training)
    epochs = epochs or min(_MOST_EPOCHS, math.ceil(_CASES_IN_ALL_EPOCHS / len(training)))
    record: dict[str, Any] = {
        "labels": list(task.labels),
        "inputs": list(task.inputs),
        "about": {"encoder": encoder, "rationales": len(training), "epochs": epochs, "ratings": len(rated_training)},
        "reader": {"model": reader} if rated else None,
        "merit": None,
        "fit": quality.learn_fit(with_controls(training, unrelated, PromptTemplate(task)), common),
        "commonness": common,
        "trained_on": sorted({case.example.key for case in (*training, *(case for case, _ in rated_training))}),
    }
    judge = Judge(task, Classifier(encoder, task), record)
    if rated:  # loaded now, so that a wrong name costs no training
        record["reader"] = judge.reader.backend.pinned_model().model_dump(include={"model", "revision"})
    judge.classifier.train(training, epochs)
    if rated:
        rated_cases, accepted = zip(*rated_training, strict=True)
        record["merit"] = quality.learn_merit(judge.evidence(rated_cases, judge.classifier.gold(rated_cases)), accepted)
    checks = _against_controls(judge, [case for case in cases if case.example.cluster in held_out], unrelated)
    record["about"] |= checks | _against_people(
        judge, [pair for pair in rated if pair[0].example.cluster in ratings_held_out]
    )
    return judge


def held_out_clusters(rated: Rated) -> set[str]:
    """The clusters whose ratings a judge is checked on, and not trained on."""
    return _held_out([case.example.cluster for case, _ in rated], _RATINGS_HELD_OUT)


def _held_out(clusters: Sequence[str], share: float, most: int | None = None) -> set[str]:
    """The clusters to hold out. The choice depends on their names alone."""
    names = sorted(set(clusters), key=lambda cluster: stable_hash("held out", cluster))
    return set(names[: max(1, round(share * len(names)))][:most])


def _against_controls(judge: Judge, cases: Sequence[Case], unrelated: UnrelatedItems) -> dict[str, Any]:
    kinds = with_controls(cases, unrelated, PromptTemplate(judge.task))
    judged = judge.score([case for own in kinds.values() for case in own])
    kind_of = np.array([kind for kind, own in kinds.items() for _ in own])
    controls: dict[str, dict[str, float | None]] = {kind: {} for kind, own in kinds.items() if own}
    for name, scores in (("masked", judged.masked), ("quality", judged.quality)):
        for kind, figures in controls.items():
            pair = np.isin(kind_of, ["own", kind])
            figures[name] = float(scores[kind_of == kind].mean())
            figures[f"{name}_auc"] = _auc(kind_of[pair] == "own", scores[pair])
    return {"held_out": len(cases), "label_accuracy": judge.classifier.accuracy(cases), "controls": controls}


def _against_people(judge: Judge, rated: Rated) -> dict[str, Any]:
    if not rated:
        return {}
    cases, accepted = zip(*rated, strict=True)
    judged = judge.score(cases)
    scores = {"masked": judged.masked, "quality": judged.quality, "quality_unrated": judged.fit * judged.masked}
    judge.record["held_out"] = [
        {"key": case.example.key, "rationale": case.example.rationale, "accepted": verdict}
        | {name: float(own[row]) for name, own in scores.items()}
        for row, (case, verdict) in enumerate(rated)
    ]
    return {"ratings_held_out": len(cases), "auc": {name: _auc(accepted, own) for name, own in scores.items()}}


def _auc(positive: Any, scores: Any) -> float | None:
    return float(roc_auc_score(positive, scores)) if len(set(positive)) == 2 else None


def training_document(about: Json, folder: Path, classes: int) -> Document:
    controls = about["controls"]
    columns: list[Column[str]] = [
        ("rationales", lambda kind: _KINDS[kind]),
        ("masked", lambda kind: two_decimals(controls[kind]["masked"])),
        ("AUC", lambda kind: two_decimals(controls[kind]["masked_auc"])),
        ("quality", lambda kind: two_decimals(controls[kind]["quality"])),
        ("AUC", lambda kind: two_decimals(controls[kind]["quality_auc"])),
    ]
    title = (
        f"{counted(about['held_out'], 'held-out rationale')}: mean scores, and how well each score separates real "
        "rationales from controls"
    )
    tables = [table(title, list(controls), columns)]
    notes = [
        f"Trained on {counted(about['rationales'], 'rationale')} from {about['source']}. It names the label of "
        f"{percent(about['label_accuracy'])}% of the held-out ones, where chance is {percent(1 / classes)}%. "
        "An AUC of 0.5 is chance."
    ]
    if about["ratings"]:
        rows = [[name, two_decimals(about["auc"][name])] for name in ("masked", "quality")]
        title = f"Agreement with {counted(about['ratings_held_out'], 'held-out rating')}"
        tables.append(TextTable(title, ["score", "AUC"], rows))
    else:
        notes.append(UNRATED)
    notes.append(f"Saved in {folder}. Next: selfinstruct judge score RUN --judge {folder}")
    return Document("Judge", tables, notes)
