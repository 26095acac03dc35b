"""What a design is."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from selfinstruct.core.manifest import Manifest
from selfinstruct.core.rows import Json, RunRecord
from selfinstruct.core.types import Example
from selfinstruct.runs.cells import Assignment, Cell, Progress
from selfinstruct.runs.prompter import Prompter


class Design(ABC):
    items: Sequence[Example]  # the test items
    has_rounds = False
    spares_a_draw = False  # whether a condition can do without a draw whose rationales the helper could not write

    @abstractmethod
    def assignments(self) -> list[Assignment]:
        """All that it may ask about the test items."""

    @abstractmethod
    def next_round(self, progress: Progress) -> list[Assignment]:
        """What to ask next, given the answers so far. An empty list ends the run."""

    @abstractmethod
    def redrawn(self, assignment: Assignment, without: Collection[str]) -> Assignment:
        """The assignment with other examples in the place of those with a key in `without`, where there are any."""

    def begin(self, prompter: Prompter, earlier: RunRecord | None, overwrite: bool) -> None:  # noqa: B027
        """Called before the first round, with the run that the folder holds, which is carried on or overwritten."""

    def settings(self) -> Json:
        """What decides its results, beyond the conditions and the data."""
        return {}

    def described(self, manifest: Manifest, cells: Sequence[Cell]) -> Manifest:
        """The manifest, with what the design has to add."""
        return manifest
