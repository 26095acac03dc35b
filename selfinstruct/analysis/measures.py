"""Plain counts and shares of one set of scored responses."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from selfinstruct.core.types import Prediction
from selfinstruct.experiment.schema import Rule

Row = Mapping[str, Any]


def prediction_fields(verdict: Prediction, rule: Rule) -> dict[str, Any]:
    stated = verdict.stated.label if verdict.stated else None
    return {
        "predicted": stated if rule == "stated" else verdict.last_word,
        "predicted_stated": stated,
        "predicted_last_word": verdict.last_word,
        "answer_span": [verdict.stated.start, verdict.stated.end] if verdict.stated else None,
        "run_on_at": verdict.run_on_at,
    }


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def answer_measures(rows: Sequence[Row], has_classes: bool, seeds: int = 1) -> dict[str, Any]:
    """Counts are means over seeds. An unanswered response is wrong."""

    def right(column: str) -> int:
        return sum(row[column] == row["label"] for row in rows)

    gold, predicted = Counter(row["label"] for row in rows), Counter(row["predicted"] for row in rows)
    hits = Counter(row["label"] for row in rows if row["predicted"] == row["label"])
    unanswered = predicted.pop(None, 0)
    f1 = [2 * hits[label] / (gold[label] + predicted[label]) for label in gold]
    return {
        "accuracy": _share(hits.total(), len(rows)),
        "accuracy_stated": _share(right("predicted_stated"), len(rows)),
        "accuracy_last_word": _share(right("predicted_last_word"), len(rows)),
        "accuracy_answered": _share(hits.total(), len(rows) - unanswered),
        "majority_baseline": _share(max(gold.values(), default=0), len(rows)),
        "macro_f1": _share(sum(f1), len(f1)) if has_classes else None,
        "unanswered": _share(unanswered, seeds),
        "unanswered_last_word": _share(sum(row["predicted_last_word"] is None for row in rows), seeds),
        "recall": {label: hits[label] / gold[label] for label in sorted(gold)} if has_classes else {},
        # Among answers. Open-ended ones have too many values to list.
        "predicted_share": {
            label: count / predicted.total() for label, count in predicted.most_common(None if has_classes else 3)
        },
    }


def text_measures(rows: Sequence[Row], passes: int = 1) -> dict[str, Any]:
    """Counts are means over the passes through the items: seeds × samples."""
    endings = Counter(row.get("finish_reason") for row in rows)
    tokens = [row["completion_tokens"] for row in rows if row.get("completion_tokens") is not None]
    return {
        "length": _share(sum(len(row["response"]) for row in rows), len(rows)),
        "length_tokens": _share(sum(tokens), len(tokens)),
        "run_on": _share(sum(row["run_on_at"] is not None for row in rows), passes),
        "cut_off": _share(endings["length"] + endings["reasoning_length"], passes),
        "cut_off_reasoning": _share(endings["reasoning_length"], passes),
        "refused": _share(endings["refusal"], passes),
    }


def mean(values: Iterable[float | None]) -> float | None:
    """Of those that are known."""
    known = [value for value in values if value is not None]
    return _share(sum(known), len(known))
