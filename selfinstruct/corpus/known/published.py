"""What is known of a published data set."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from selfinstruct.corpus.tables.table import Table
from selfinstruct.experiment.task import TaskSpec


class PublishedFile(NamedTuple):
    url: str
    sha256: str | None  # None where only the commit in the address pins the content

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def on_github(repository: str, commit: str, path: str, sha256: str | None) -> PublishedFile:
    return PublishedFile(f"https://raw.githubusercontent.com/{repository}/{commit}/{path}", sha256)


@dataclass(frozen=True)
class KnownSet:
    """A set with a name: either `files` for each split, or a `hub` id with its `hub_splits`."""

    task: str | TaskSpec
    credit: str
    files: Mapping[str, tuple[PublishedFile, ...]] = field(default_factory=dict)
    hub: str = ""
    hub_splits: tuple[str, ...] = ()
    # The splits that its name alone stands for. Without `demos`, `test` is divided as any one file is.
    demos: str | None = "train"
    test: str = "test"
    # For splits whose files are not simply tables to be read one after another.
    readers: Mapping[str, Callable[[list[Path]], Table]] = field(default_factory=dict)
    faulty_labels: tuple[str, ...] = ()  # of published rows that cannot be answered

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(self.files) or self.hub_splits

    @property
    def spec(self) -> TaskSpec:
        return TaskSpec.model_validate(self.task)
