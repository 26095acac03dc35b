"""The sources that need nothing but the pool's own row."""

from selfinstruct.core.types import Example
from selfinstruct.prompting.sources.base import RationaleSource, SourceContext


class NoRationale(RationaleSource):
    def rationale(self, example: Example) -> str:
        return ""


class Dataset(RationaleSource):
    advice = "Name the column of rationales in `task.rationale`, or choose another source."

    def rationale(self, example: Example) -> str | None:
        return example.rationale


class Dummy(RationaleSource):
    """A template filled with the item's own text."""

    def rationale(self, example: Example) -> str:
        wording = self.context.wording
        return wording.render("dummy", example, label=wording.task.shown_label(example.label))


class PoolColumn(RationaleSource):
    def __init__(self, context: SourceContext, column: str) -> None:
        super().__init__(context)
        self.column = column

    @property
    def name(self) -> str:
        return f"column {self.column}"

    def rationale(self, example: Example) -> str | None:
        return (example.columns or {})[self.column] or None
