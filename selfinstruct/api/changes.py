"""What lies under a comparison of two runs: the classes that moved, and the items whose answer changed."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from selfinstruct.analysis.comparisons import Comparison, Tally, compare_together
from selfinstruct.analysis.results import Results
from selfinstruct.analysis.scoring import CORRECT
from selfinstruct.core.rows import Json, grouped
from selfinstruct.core.types import Place, Trial
from selfinstruct.reports.numbers import CONDITION, DIFFERENCE, difference_legend, named, number
from selfinstruct.reports.tables import Column, Document, table

CHANGE_COLUMNS = ("condition", "first_target", "second_target", "seed", "id", "label", "first", "second", "change")
RESPONSE_COLUMNS = ("first_response", "second_response")

_MOST_CLASSES_SHOWN = 10


@dataclass(frozen=True)
class MovedClass:
    """Of the `responses` that both runs have for the class `label`, so many were right in each."""

    condition: str
    first_target: str
    second_target: str
    label: str
    first: float
    second: float
    responses: int
    comparison: Comparison

    def counts(self, right: float) -> str:
        return f"{number(right)} of {self.responses:,}"


def moved_classes(
    pairs: Mapping[tuple[Place, Place], tuple[Tally, Tally]],
    labels: Sequence[str],
    clusters: Sequence[int],
    margin: float,
) -> list[MovedClass]:
    """The classes whose recall changed, the largest loss first. `pairs` has the second run's tally first."""
    members = grouped(range(len(labels)), labels.__getitem__)
    parts = {
        (places, label): (second.only(rows), first.only(rows))
        for places, (second, first) in pairs.items()
        for label, rows in members.items()
    }
    moved = []
    for key, found in compare_together(parts, clusters, margin).items():
        (place_a, place_b), label = key
        responses = Tally.shared(parts[key])[0].responses
        first = round(responses * found.baseline_accuracy_paired, 6)
        second = round(responses * found.accuracy_paired, 6)
        if first != second:
            moved.append(MovedClass(place_b[1], place_a[0], place_b[0], label, first, second, responses, found))
    return sorted(moved, key=lambda row: row.second - row.first)


def describe_classes(document: Document, moved: Sequence[MovedClass], family: int, margin: float) -> None:
    """Add a table of the largest moves, and a finding for each that is real. `margin` is in points."""
    real = [row for row in moved if row.comparison.verdict in ("better", "worse")]
    largest = sorted(moved, key=lambda row: (row not in real, -abs(row.second - row.first)))[:_MOST_CLASSES_SHOWN]
    shown = [row for row in moved if row in largest]
    if not shown:
        return
    has_targets = len({(row.first_target, row.second_target) for row in moved}) > 1

    def targets(row: MovedClass) -> str:
        return " → ".join(dict.fromkeys([row.first_target, row.second_target])) if has_targets else ""

    columns: list[Column[MovedClass]] = [
        ("target", targets),
        CONDITION,
        ("class", lambda row: row.label),
        ("first", lambda row: row.counts(row.first)),
        ("second", lambda row: row.counts(row.second)),
        *DIFFERENCE,
    ]
    some = f", the largest {len(shown)} of {len(moved):,}" if len(shown) < len(moved) else ""
    legend = difference_legend(family, "recall", margin)
    title = f"Classes that moved{some}: right answers, and recall's difference in points"
    document.tables.append(table(title, shown, columns, 2 + has_targets, name="classes", legend=legend))
    for row in filter(real.__contains__, shown):
        where = f" on {targets(row)}" if has_targets else ""
        verb = "rose" if row.second > row.first else "fell"
        document.findings.append(
            f"Under {named(row.condition)}{where}, the class {named(row.label)} {verb} from {row.counts(row.first)} "
            f"right to {row.counts(row.second)}, a significant change."
        )


def changed_answers(
    a: Results, b: Results, places: tuple[Place, Place], ids: Mapping[str, str], seeds: Sequence[tuple[int, int]]
) -> Iterator[Json]:
    """A row for each item and seed with another answer in the second run. `ids` has its id for each of the first's."""
    later = {(trial.seed, trial.item.id): trial for trial in b.scored(places[1])}
    for first, (seed, its_match) in itertools.product(a.scored(places[0]), seeds):
        second = later.get((its_match, ids.get(first.item.id, "")))
        if first.seed == seed and second and not _is_same(a, first, second):
            gain = second.scores[CORRECT] - first.scores[CORRECT]
            change = "better" if gain > 0 else "worse" if gain < 0 else "neither"
            where = second.condition, first.target, second.target, second.seed, second.item.id
            answers = first.item.label, first.predicted, second.predicted, change
            row = dict(zip(CHANGE_COLUMNS, (*where, *answers), strict=True))
            row |= {input_column(name): text for name, text in second.item.inputs.items()}
            texts = first.response.completion.text, second.response.completion.text
            yield row | dict(zip(RESPONSE_COLUMNS, texts, strict=True))


def input_column(name: str) -> str:
    return f"inputs.{name}" if name in CHANGE_COLUMNS + RESPONSE_COLUMNS else name


def _is_same(results: Results, first: Trial, second: Trial) -> bool:
    old, new = first.predicted, second.predicted
    task = results.plan.task
    if old == new:  # another tool may have scored two responses apart without naming an answer
        return first.scores[CORRECT] == second.scores[CORRECT]
    return bool(old and new and task and task.same_answer(old, new))
