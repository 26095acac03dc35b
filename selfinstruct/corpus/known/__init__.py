"""The data sets that have a name, and where each is published."""

from selfinstruct.corpus.known.bbh import BBH
from selfinstruct.corpus.known.cose import COSE
from selfinstruct.corpus.known.published import KnownSet, PublishedFile, on_github
from selfinstruct.experiment.task import TaskSpec

__all__ = ["KNOWN_SETS", "KnownSet", "PublishedFile"]


def _aqua(part: str, sha256: str) -> tuple[PublishedFile]:
    return (on_github("google-deepmind/AQuA", "26b64ed", f"{part}.json", sha256),)


def _banking77(part: str, sha256: str) -> tuple[PublishedFile]:
    commit = "57ec275d8078af65b7731c2a98be812d844a6d6b"
    return (on_github("PolyAI-LDN/task-specific-datasets", commit, f"banking_data/{part}.csv", sha256),)


def _strategyqa(part: str, sha256: str | None) -> tuple[PublishedFile]:
    commit = "1ba1e97452e189569357876f2854b01357ffbe37"
    return (on_github("eladsegal/strategyqa", commit, f"data/strategyqa/{part}.json", sha256),)


def _esnli(part: str, sha256: str) -> PublishedFile:
    folder = "https://raw.githubusercontent.com/OanaMariaCamburu/e-SNLI/master/dataset"
    return PublishedFile(f"{folder}/esnli_{part}.csv", sha256)


_EXPERT = PublishedFile(
    "https://raw.githubusercontent.com/allenai/few_shot_explanations/"
    "fb155b2ea9033f25cc167e51d4b4b6f5c52dd314/data/handwritten_snli_examples.csv",
    "a0bfb94fa25cc945d497e4585e712a46b2b149c57a39ba2dedc4cf97bec02738",
)
_SVAMP = on_github(
    "arkilpatel/SVAMP",
    "689d7ccac74b9983a2ac7cc3b264f441b99e7c53",
    "SVAMP.json",
    "5be77703a6d891ae476d7c082787ad361392aa02453b132516cdd5f4e7934e3e",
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
    "snli-expert": KnownSet("nli", "Wiegreffe et al. 2022", files={"train": (_EXPERT,)}, demos=None, test="train"),
    "mnli": KnownSet(
        "nli",
        "Williams et al. 2018",
        hub="nyu-mll/multi_nli",
        hub_splits=("train", "validation_matched", "validation_mismatched"),
        test="validation_matched",
    ),
    "anli": KnownSet(
        "nli",
        "Nie et al. 2020, CC BY-NC 4.0",
        hub="facebook/anli",
        hub_splits=tuple(f"{part}_r{round}" for part in ("train", "dev", "test") for round in (1, 2, 3)),
        demos="train_r1",
        test="test_r1",
    ),
    "gsm8k": KnownSet("math", "Cobbe et al. 2021", hub="openai/gsm8k:main", hub_splits=("train", "test")),
    "svamp": KnownSet(
        TaskSpec(kind="math", inputs=["Body", "Question"], label="Answer", rationale="Equation"),
        "Patel et al. 2021",
        files={"test": (_SVAMP,)},
        demos=None,
    ),
    "aqua": KnownSet(
        TaskSpec(inputs=["question"], options=["options"], label="correct", rationale="rationale"),
        "Ling et al. 2017",
        files={
            "train": _aqua("train", "35b70c7cb1660c34d302bb932dfd3656ce3d05e8c982c797767fec31d7d1e0ba"),
            "validation": _aqua("dev", "4a52301d8a49ae0b286f8e697f9c5da1b109b247b825b47b4c6de34312dceec5"),
            "test": _aqua("test", "de41581881ef95c5588c44ddc701c77fd480839241dd422a0d181262af24520c"),
        },
        demos="validation",
    ),
    "cose": COSE,
    "strategyqa": KnownSet(
        TaskSpec(inputs=["question"], label="answer", labels={"yes": ["true"], "no": ["false"]}, rationale="facts"),
        "Geva et al. 2021",
        files={
            "train": _strategyqa("train", None),
            "validation": _strategyqa("dev", "0d94842ffb022db8fd5ecd2168b785d5cf67f6faf64f665476bad544a3eb9dde"),
        },
        demos=None,
        test="validation",
    ),
    "banking77": KnownSet(
        TaskSpec(inputs=["text"], label="category"),
        "Casanueva et al. 2020, CC BY 4.0",
        files={
            "train": _banking77("train", "b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b"),
            "test": _banking77("test", "d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d"),
        },
    ),
    **BBH,
}
