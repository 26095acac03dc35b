"""The lists of a run's mistakes: every confusion between two classes, and the likely label errors."""

from collections.abc import Callable, Iterator
from functools import partial

from selfinstruct.analysis.mistakes import confusions
from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted
from selfinstruct.core.rows import grouped
from selfinstruct.core.text import shortened
from selfinstruct.reports.tables import TextTable

LABEL_ERRORS_LEGEND = (
    "Every condition gave the same answer to these items, and it is not the label. So either the label is wrong, or "
    "the item misleads the model. `selfinstruct report RUN --labels FILE` corrects labels."
)


def listings(results: Results) -> dict[str, Callable[[], list[TextTable]]]:
    """These are long, and quote the data, so they are made only when they are asked for by name."""
    of_classes = {"confusions": partial(_confusions, results)} if results.plan.classes else {}
    return {**of_classes, "label-errors": partial(_label_errors, results)}


def label_error_finding(results: Results) -> Iterator[str]:
    if results.label_errors:
        yield (
            f"On {counted(len(results.label_errors), 'item')}, all conditions agree on an answer that is not the "
            "label, so the label may be wrong. `--table label-errors` lists them."
        )


def _confusions(results: Results) -> list[TextTable]:
    header = ["condition", "label", "answer", "responses"]
    tables = []
    for target, places in grouped(results.places, lambda place: place[0]).items():
        rows = [
            [place[1], label, "(unanswered)" if answer is None else answer, f"{count:,}"]
            for place in places
            for (label, answer), count in confusions(results.scored(place)).most_common()
        ]
        tables.append(TextTable(f"{target}: every confusion between two classes", header, rows, 3, name="confusions"))
    return tables


def _label_errors(results: Results) -> list[TextTable]:
    rows = [
        [item.id, shortened(" / ".join(item.inputs.values()), 160), item.label, answer]
        for item, answer in results.label_errors
    ]
    header = ["id", "item", "label", "answer"]
    return [TextTable("Likely label errors", header, rows, 4, name="label-errors", legend=LABEL_ERRORS_LEGEND)]
