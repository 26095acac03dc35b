"""What a source of rationales is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from selfinstruct.core.types import Example
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.load import Loaded
from selfinstruct.experiment.registries import SOURCES
from selfinstruct.prompting.sources.writing import RationaleWriter
from selfinstruct.prompting.wording import Wording


@dataclass(frozen=True)
class SourceContext:
    condition: Condition
    wording: Wording
    loaded: Loaded
    writer: RationaleWriter  # one for all conditions, so that a helper gets its requests together


class RationaleSource(ABC):
    """Gives one condition's demonstrations their rationales. Subclass it, and pass the class to `register_source`."""

    asks_a_model = False
    advice = "Fill them in, or choose another source."  # for rationales that it lacks
    waits_for: str | None = None  # the file without which an optional condition is skipped

    def __init__(self, context: SourceContext) -> None:
        self.context = context

    @property
    def name(self) -> str:
        """What the rows of demonstrations give as their `source`."""
        return str(self.context.condition.rationale)

    def order(self, examples: Sequence[Example]) -> None:  # noqa: B027
        """Queue these with the context's writer, if a model must write their rationales."""

    @abstractmethod
    def rationale(self, example: Example) -> str | None:
        """The example's rationale: "" for none on purpose, and None for one that is lacking."""


def register_source(name: str, source: type[RationaleSource]) -> None:
    """Make `rationale: NAME` mean this class."""
    SOURCES[name] = source
