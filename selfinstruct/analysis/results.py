"""Score a run's stored responses and estimate its table. It needs no model and no data set."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from statistics import fmean
from typing import Any

import numpy as np

from selfinstruct.analysis.intervals import Scores, accuracy_interval, holm, paired_difference
from selfinstruct.analysis.judged import add_scores, judged_measures
from selfinstruct.analysis.measures import answer_measures, prediction_fields, text_measures
from selfinstruct.analysis.voting import vote_measures, votes
from selfinstruct.core.errors import log
from selfinstruct.experiment.schema import Rule
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.runs.folder import Record, Rows
from selfinstruct.tasks import TASKS, make_task

Place = tuple[str, str]  # a target and a condition
_NO_COMPARISON = dict.fromkeys(
    ("delta", "delta_low", "delta_high", "p_value", "p_uncorrected", "n_paired", "delta_from_scoring")
)


class Results:
    def __init__(self, record: Record, rule: Rule | None = None) -> None:
        self.record, self.manifest = record, record.manifest
        self.rule: Rule = rule or self.manifest["experiment"]["scoring"]
        self.seeds: list[int] = self.manifest["experiment"]["seeds"]
        self.conditions: dict[str, dict[str, Any]] = self.manifest["conditions"]
        self.labels: list[str] = self.manifest["labels"]
        self._rescore()
        if "judge" in self.manifest:
            add_scores(record)
        self.samples: dict[Place, Rows] = defaultdict(list)
        for row in record.responses:
            self.samples[row["target"], row["condition"]].append(row)
        # One for each item and seed: the response, or its samples' vote.
        self.responses = {
            place: votes(rows, size) if (size := self.sample_count(place)) > 1 else rows
            for place, rows in self.samples.items()
        }
        self.item_rows = {item["id"]: row for row, item in enumerate(record.items)}
        numbers: dict[str, int] = {}
        self.clusters = [numbers.setdefault(item["cluster"], len(numbers)) for item in record.items]
        self.summary, self.contrasts = self._summary(), self._contrasts()
        correct_together([*self.summary, *self.contrasts])

    @cached_property
    def places(self) -> list[Place]:
        tried = self.responses.keys() | {(row["target"], row["condition"]) for row in self.record.errors}
        return [(t, c) for t in self.manifest["targets"] for c in self.conditions if (t, c) in tried]

    def sample_count(self, place: Place) -> int:
        return int(self.conditions[place[1]].get("samples", 1))

    def scores(self, place: Place, column: str = "predicted") -> Scores:
        matrix = np.full((len(self.item_rows), len(self.seeds)), np.nan)
        seed_columns = {seed: index for index, seed in enumerate(self.seeds)}
        for row in self.responses.get(place, ()):
            matrix[self.item_rows[row["id"]], seed_columns[row["seed"]]] = row[column] == row["label"]
        return matrix

    def both_scores(self, place: Place) -> list[Scores]:
        other = "predicted_last_word" if self.rule == "stated" else "predicted_stated"
        return [self.scores(place), self.scores(place, other)]

    def _rescore(self) -> None:
        spec = TaskSpec.model_validate(self.manifest["task"])
        if spec.kind not in TASKS:
            log.warning("The task %r is not registered here, so its stored predictions are used.", spec.kind)
            for row in self.record.responses:
                row["predicted"] = row[f"predicted_{self.rule.replace('-', '_')}"]
            return
        judge = lru_cache(maxsize=10_000)(make_task(spec).judge)
        options = {item["id"]: tuple(item["options"]) for item in self.record.items}
        for row in self.record.responses:
            row |= prediction_fields(judge(row["response"], options[row["id"]]), self.rule)

    def _summary(self) -> Rows:
        errors = Counter((row["target"], row["condition"]) for row in self.record.errors)
        demos = defaultdict(list)
        for demo in self.record.demos:
            demos[demo["condition"]].append(demo)
        summary = []
        for place in self.places:
            target, name = place
            rows, condition = self.responses.get(place, []), self.conditions[name]
            seeds = len({row["seed"] for row in rows})
            low, high = accuracy_interval(self.scores(place), self.clusters) if rows else (None, None)
            samples, size = self.samples.get(place, []), self.sample_count(place)
            counts = answer_measures(rows, bool(self.labels), seeds) | text_measures(samples, seeds * size)
            summary.append(
                {
                    "target": target,
                    "condition": name,
                    **condition["factors"],
                    "n": len({row["id"] for row in rows}),
                    "seeds": seeds,
                    "accuracy": counts["accuracy"],
                    "ci_low": low,
                    "ci_high": high,
                    "baseline": condition["baseline"],
                    **self._compared(place, (target, condition["baseline"])),
                    "published": (condition["published"] or {}).get("accuracy"),
                    **counts,
                    "errors": errors[place],
                    "missing": len(self.item_rows) * len(self.seeds) * size - len(samples) - errors[place],
                    "rationale_length": fmean([len(demo["rationale"] or "") for demo in demos[name]] or [0]),
                    **self._compression(place),
                    **(vote_measures(rows) if size > 1 else {}),
                    **(judged_measures(samples, demos[name]) if "judge" in self.manifest else {}),
                }
            )
        return summary

    def _compression(self, place: Place) -> dict[str, Any]:
        """Only a run that compresses some prefix has these columns."""
        target, name = place
        if not (costs := self.manifest["costs"].get(target, {}).get(name)):
            return {}
        full = {
            (row["seed"], row["id"]): row for row in self.responses.get((target, self.conditions[name]["full"]), ())
        }
        pairs = [(row, full[key]) for row in self.responses.get(place, ()) if (key := (row["seed"], row["id"])) in full]
        return {
            "prefix_tokens": costs["kept_tokens"],
            "compression": costs["prefix_tokens"] / costs["kept_tokens"] if costs["kept_tokens"] else None,
            "cache_bytes": costs["cache_bytes"],
            "agreement": fmean(a["predicted"] == b["predicted"] for a, b in pairs) if pairs else None,
            "seconds_per_item": costs["seconds"] / costs["timed"] if costs["timed"] else None,
        }

    def _contrasts(self) -> Rows:
        rows = (
            {"target": target, "condition": first, "baseline": second}
            | self._compared((target, first), (target, second))
            for target in self.manifest["targets"]
            for first, second in dict.fromkeys(map(tuple, self.manifest["contrasts"]))
            if self.conditions.get(first, {}).get("baseline") != second  # that test is already in the table
        )
        return [row for row in rows if row["delta"] is not None]

    def _compared(self, first: Place, second: Place) -> dict[str, Any]:
        return comparison(self.both_scores(first), self.both_scores(second), self.clusters)


def comparison(first: Sequence[Scores], second: Sequence[Scores], clusters: Sequence[int]) -> dict[str, Any]:
    """Each side has its scores under the headline rule, then under the other."""
    if not (difference := paired_difference(first[0], second[0], clusters)):
        return dict(_NO_COMPARISON)
    return {
        "delta": difference.delta,
        "delta_low": difference.low,
        "delta_high": difference.high,
        "p_value": difference.p_value,
        "p_uncorrected": difference.p_value,
        "n_paired": difference.items,
        "delta_from_scoring": difference.delta - float(np.nanmean(first[1] - second[1])),
    }


def correct_together(rows: Rows) -> None:
    tested = [row for row in rows if row["p_uncorrected"] is not None]
    for row, p_value in zip(tested, holm([row["p_uncorrected"] for row in tested]), strict=True):
        row["p_value"] = p_value
