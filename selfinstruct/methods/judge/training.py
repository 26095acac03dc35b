"""Train a judge, and check it on what it has not seen."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from selfinstruct.core.errors import InputError
from selfinstruct.methods.judge import quality
from selfinstruct.methods.judge.cases import Case, UnrelatedItems, with_controls
from selfinstruct.methods.judge.classifier import Classifier
from selfinstruct.methods.judge.judge import Judge
from selfinstruct.methods.judge.material import held_out
from selfinstruct.methods.judge.overlap import commonness
from selfinstruct.prompting.wording import Wording
from selfinstruct.tasks.base import Task

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 150
_RATINGS_HELD_OUT = 0.3
_CASES_IN_ALL_EPOCHS, _MOST_EPOCHS = 6000, 8

Rated = Sequence[tuple[Case, bool]]


def train(task: Task, cases: Sequence[Case], rated: Rated, encoder: str, reader: str, epochs: int | None) -> Judge:
    kept_back = held_out([case.example.cluster for case in cases], _HELD_OUT_SHARE, _MOST_HELD_OUT)
    unrated = held_out([case.example.cluster for case, _ in rated], _RATINGS_HELD_OUT)
    unseen = kept_back | unrated
    lessons = [case for case in cases if case.example.cluster not in unseen]
    rated_lessons = [pair for pair in rated if pair[0].example.cluster not in unseen]
    unrelated = UnrelatedItems([case.example for case in lessons])
    if not any(map(unrelated.moved, lessons)) or (rated and len({accepted for _, accepted in rated_lessons}) < 2):
        raise InputError("The rationales come from too few clusters of items to train on some and check on others.")

    common = commonness(lessons)
    epochs = epochs or min(_MOST_EPOCHS, math.ceil(_CASES_IN_ALL_EPOCHS / len(lessons)))
    record: dict[str, Any] = {
        "labels": list(task.labels),
        "inputs": list(task.inputs),
        "about": {"encoder": encoder, "rationales": len(lessons), "epochs": epochs, "ratings": len(rated_lessons)},
        "reader": {"model": reader} if rated else None,
        "merit": None,
        "fit": quality.learn_fit(with_controls(lessons, unrelated, Wording(task)), common),
        "commonness": common,
        "trained_on": sorted({case.example.key for case in (*lessons, *(case for case, _ in rated_lessons))}),
    }
    judge = Judge(task, Classifier(encoder, task), record)
    if rated:  # loaded now, so that a wrong name costs no training
        record["reader"] = judge.reader.backend.pinned_model().model_dump(include={"model", "revision"})
    judge.classifier.train(lessons, epochs)
    if rated:
        _learn_merit(judge, rated_lessons)
    checks = _against_controls(judge, [case for case in cases if case.example.cluster in kept_back], unrelated)
    record["about"] |= checks | _against_people(judge, [pair for pair in rated if pair[0].example.cluster in unrated])
    return judge


def _learn_merit(judge: Judge, rated: Rated) -> None:
    cases, accepted = zip(*rated, strict=True)
    judge.record["merit"] = quality.learn_merit(judge.evidence(cases, judge.classifier.gold(cases)), accepted)


def _against_controls(judge: Judge, cases: Sequence[Case], unrelated: UnrelatedItems) -> dict[str, Any]:
    kinds = with_controls(cases, unrelated, Wording(judge.task))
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
