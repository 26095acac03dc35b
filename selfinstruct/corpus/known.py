"""The data sets that have a name, and where each is published."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class PublishedFile(NamedTuple):
    url: str
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class KnownSet:
    """Either `files` for each split, or a `hub` id with its `hub_splits`."""

    task: str
    credit: str
    files: Mapping[str, tuple[PublishedFile, ...]] = field(default_factory=dict)
    hub: str = ""
    hub_splits: tuple[str, ...] = ()

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(self.files) or self.hub_splits


def _esnli(part: str, sha256: str) -> PublishedFile:
    folder = "https://raw.githubusercontent.com/OanaMariaCamburu/e-SNLI/master/dataset"
    return PublishedFile(f"{folder}/esnli_{part}.csv", sha256)


_EXPERT = PublishedFile(
    "https://raw.githubusercontent.com/allenai/few_shot_explanations/"
    "fb155b2ea9033f25cc167e51d4b4b6f5c52dd314/data/handwritten_snli_examples.csv",
    "a0bfb94fa25cc945d497e4585e712a46b2b149c57a39ba2dedc4cf97bec02738",
)

KNOWN_SETS = {
    "snli": KnownSet("nli", "Bowman et al. 2015", hub="stanfordnlp/snli", hub_splits=("train", "validation", "test")),
    "esnli": KnownSet(
        "nli",
        "Camburu et al. 2018",
        files={
            "train": (
                _esnli("train_1", "7311c7bc16ad9f6a9adcd116a62ef991e1803dc0d71e253ce66b975c2aba8ee5"),
                _esnli("train_2", "c8827fa2ba1ef5891f077d6fafbfc2fdb6cab1271968b74257e08d3b2b3cbacc"),
            ),
            "validation": (_esnli("dev", "d7a656d196eea18fd827d6f5486b00f5d4cf469dbf13a252cc211495a186bcb4"),),
            "test": (_esnli("test", "9269aa8075dbfed0fa8a5012eb2ac9c18a92be139671f05df897f69092592927"),),
        },
    ),
    "snli-expert": KnownSet("nli", "Wiegreffe et al. 2022", files={"train": (_EXPERT,)}),
    "mnli": KnownSet(
        "nli",
        "Williams et al. 2018",
        hub="nyu-mll/multi_nli",
        hub_splits=("train", "validation_matched", "validation_mismatched"),
    ),
    "anli": KnownSet(
        "nli",
        "Nie et al. 2020, CC BY-NC 4.0",
        hub="facebook/anli",
        hub_splits=tuple(f"{part}_r{round}" for part in ("train", "dev", "test") for round in (1, 2, 3)),
    ),
    "gsm8k": KnownSet("math", "Cobbe et al. 2021", hub="openai/gsm8k:main", hub_splits=("train", "test")),
}
