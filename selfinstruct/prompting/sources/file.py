"""Rationales from a file, such as a sheet that a person filled in."""

from selfinstruct.core.types import Example
from selfinstruct.prompting.sources.base import RationaleSource, SourceContext
from selfinstruct.prompting.sources.sheet import Sheet


class File(RationaleSource):
    advice = "Fill them in. If their rows are missing, `selfinstruct rationales --sheet FILE` adds them."

    def __init__(self, context: SourceContext, file: str, column: str | None) -> None:
        super().__init__(context)
        self.file = file
        path = context.loaded.locate(file)
        optional = context.condition.optional
        if optional and not (path.exists() and path.stat().st_size):
            self.waits_for = file
            return
        self.sheet = Sheet(path, context.wording.task, column)
        if optional and self.sheet.is_blank:
            self.waits_for = file

    @property
    def name(self) -> str:
        return f"file {self.file}"

    def rationale(self, example: Example) -> str | None:
        return self.sheet.rationale(example)
