"""The lists of a run's mistakes: every confusion between two classes, and the likely label errors."""

from collections.abc import Iterator

from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted
from selfinstruct.core.text import shortened
from selfinstruct.reports.tables import TextTable

LABEL_ERRORS_LEGEND = (
    "Every condition gave the same answer to these items, and it is not the label. So either the label is wrong, or "
    "the item misleads the model. `selfinstruct report RUN --labels FILE` corrects labels."
)


def listings(results: Results) -> list[TextTable]:
    """These are long, and quote the data, so a report shows them only when they are asked for by name."""
    targets = results.plan.targets if results.plan.classes else []
    return [*(_confusions(results, target) for target in targets), _label_errors(results)]


def label_error_finding(results: Results) -> Iterator[str]:
    if results.label_errors:
        yield (
            f"On {counted(len(results.label_errors), 'item')}, all conditions agree on an answer that is not the "
            "label, so the label may be wrong. `--table label-errors` lists them."
        )


def _confusions(results: Results, target: str) -> TextTable:
    rows = [
        [place[1], label, "(unanswered)" if answer is None else answer, f"{count:,}"]
        for place, counts in results.confusions.items()
        if place[0] == target
        for (label, answer), count in counts.most_common()
    ]
    header = ["condition", "label", "answer", "responses"]
    return TextTable(f"{target}: every confusion between two classes", header, rows, 3, name="confusions")


def _label_errors(results: Results) -> TextTable:
    rows = [
        [item.id, shortened(" / ".join(item.inputs.values()), 160), item.label, answer]
        for item, answer in results.label_errors
    ]
    header = ["id", "item", "label", "answer"]
    return TextTable("Likely label errors", header, rows, 4, name="label-errors", legend=LABEL_ERRORS_LEGEND)
