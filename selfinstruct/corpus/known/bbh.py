"""BIG-Bench Hard: 27 tasks, each with test items and three worked examples.

An item is {"input": "...\nOptions:\n(A) ...\n(B) ...", "target": "(B)"}. A worked example is
"Q: ...\nA: Let's think step by step.\n... So the answer is (B)."
"""

import re
from pathlib import Path

from selfinstruct.core.decoding import read_text
from selfinstruct.core.errors import InputError
from selfinstruct.corpus.known.published import KnownSet, on_github
from selfinstruct.corpus.tables.table import Table
from selfinstruct.experiment.task import TaskSpec

_REPOSITORY = "suzgunmirac/BIG-Bench-Hard"
_COMMIT = "9ee07bd481feebf959a6b59d61ea57bdcf30964d"
_MOST_BYTES = 100_000
_WORKED = re.compile(
    r"(?P<input>.*?)\nA: (?:Let's think step by step\.)?(?P<rationale>.*)So the answer is (?P<target>[^\n]*?)\.?", re.S
)

_ITEMS_SHA256 = {
    "boolean_expressions": "ea6c754ec005e2d3f2d085d349a740f593b5764f32ea4638ffed4cfc0061b12a",
    "causal_judgement": "6e8bca44dd402008ed41c07a3d0a1d5e7b03db7001a7e002fcdf4c60985ea081",
    "date_understanding": "0148d4ac5fca05b2f82373e5fef7208e15363b9c6079493034d77b3dab496bf5",
    "disambiguation_qa": "cf06df9ebf911b883671cb1b35d3fbd1a1c306b19b9e9a012407e596c85fe8c6",
    "dyck_languages": "3f9badedf15c2be1ce53d94fdf016299bb30ba231ef087ab9f51a7ed6d0bdc25",
    "formal_fallacies": "4c1adb664821157faade1d4153685403afcc02648f3c180a608a18f17f589629",
    "geometric_shapes": "07be68a124420caa2ebc0b2c858ad79fc55c5c8806170e496e1e17ebfb11f31c",
    "hyperbaton": "b6d7f55c75f5d02f2987a4f3123802dfa093872089a56a334144aae8a7264fdc",
    "logical_deduction_five_objects": "d2df31394b903b7f0e085d42a69572a092987856eac076799017d70ef266fa8f",
    "logical_deduction_seven_objects": "2896c7e3482eea318dd37bcc370d24ec3cc91e8374c1784287b5dbd38a529e33",
    "logical_deduction_three_objects": "e590fae72e3a6041fbd23bd8ff6b74baf44ca563f6ba40a041c55e7b867c1681",
    "movie_recommendation": "a8b53a87ee21a865b7248e694f388a9b8f7cf6b839b11d44796a2dd3fc088983",
    "multistep_arithmetic_two": "c9d5a6433c9b78256422a15c78463949c8bec8d85607aa28b52d7234ad4a8595",
    "navigate": "b7944dfd3c81da5c4815bd75b00d6fa3c64140823498e78ed496f4c3d36f7f0d",
    "object_counting": "8acef14dbbdd40d2326ef7755750b6b5fe919fef06276af1bab3f1c297f022ff",
    "penguins_in_a_table": "bb87ee449698eee51215e025a453b1bcb2f5e6589c2063b2c79e68b8f0655228",
    "reasoning_about_colored_objects": "0a8850cf95166020fce7a78244026ceedd7ea839302471512b4f8744e85a6a49",
    "ruin_names": "b6f723aef2bafdd4c7bfc3c7e0329c7e8a8279391a609969c8ed76c9319f5f7f",
    "salient_translation_error_detection": "becf3eb8dd53c821a555ecd5c1334ecd93eb25f980e63be963c518e7138de5da",
    "snarks": "54a0661fe2de06167645a4965e6bcf963c4ba307e76262a7c750998b0e3d0d0e",
    "sports_understanding": "63ca262858f6176864515cd8cf53cdaa40839ebecc155b726d77930855d167bf",
    "temporal_sequences": "92a1189faaa84aacc4c405aaa13f13f48c2992eb884772eedb622505252baef5",
    "tracking_shuffled_objects_five_objects": "2063a46a4fb484236ed4310523606543a3e1dd4a4dc34eda65d407910ece25a5",
    "tracking_shuffled_objects_seven_objects": "b59fd05b850c37cf57cb514ae1e6975c00b1638ade2291722056b2af3c54084d",
    "tracking_shuffled_objects_three_objects": "546cc7bf10c6a01a6a4c17ae28a4966485f21f29fd5d111f37858ec78e354f6b",
    "web_of_lies": "3e60323f8514a107fdb4edf35f8832a9171c5a09c0eaa47823559de905e8ab8b",
    "word_sorting": "2a6132d2c99f00d0d2eb1113ac6b4a918bd969d863c48749210d969713db8d43",
}
# The other tasks' worked examples are pinned by the commit alone.
_WORKED_SHA256 = {
    "boolean_expressions": "685affba97425cdf3549d5d313ba876caed2fa7c8a4cf1ea7549faf22179609d",
    "causal_judgement": "14377e36cccb084b7d0fe73988d08696f7675d712b02d3ae1f5f7f12c77028ea",
    "date_understanding": "a0a13c392f689a1828f5f6ffb9dee3d44483794490da5d92f0e2a723787b1cfb",
    "disambiguation_qa": "794fd259297972a4c963a5d13a84dc221edde460de27fa5d8fd64299a2001597",
    "logical_deduction_three_objects": "4ed65246c0c1c4b0b4053d784181892b842bce19cf4358c976f34b1a434ef034",
    "multistep_arithmetic_two": "a546e0b7cde09037bc144ae5c32c9cf78dafdfac929ae76e2051b2dd8f3671ce",
    "navigate": "dc2fd733f1867b8c79685f15b83746064534a94bf73468341c2a9dd335be22fc",
    "object_counting": "e51ffc03fd713a13a379a6c938a523dfc1c2f384f2a8447bd7a12d4458f18833",
    "sports_understanding": "2058a9bed717a6edb8ca2f815e88851436a4ee14c8b0d504ccf464865c6d0295",
    "word_sorting": "a2cdbcfe23abaa97b9787f7c03dbf49b1cfd0ff9e63197b7884bb5cd5a096ca6",
}
_CLASSES = {
    "boolean_expressions": ["True", "False"],
    "causal_judgement": ["Yes", "No"],
    "formal_fallacies": ["valid", "invalid"],
    "navigate": ["Yes", "No"],
    "sports_understanding": ["yes", "no"],
    "web_of_lies": ["Yes", "No"],
}
_KINDS = {
    "multistep_arithmetic_two": "math",
    "object_counting": "math",
    "dyck_languages": "text",
    "word_sorting": "text",
}
# These items' options were cut at their commas, so that none is the answer.
_FAULTY_LABELS = {
    "movie_recommendation": ("Monsters, Inc",),
    "ruin_names": ("dearth, wind, & fire", "rita, sue and bob poo"),
}


def _worked_examples(paths: list[Path]) -> Table:
    (path,) = paths
    _, *examples = read_text(path, _MOST_BYTES).split("\nQ: ")
    rows = []
    for number, example in enumerate(examples, start=1):
        match = _WORKED.fullmatch(example.strip())
        if not match:
            raise InputError(f"{path}, example {number}: it does not end in 'So the answer is ...'.")
        rows.append((number, match.groupdict()))
    return Table(str(path), "worked examples", ["input", "rationale", "target"], iter(rows), "example")


def _task(name: str) -> TaskSpec:
    columns = {"inputs": ["input"], "label": "target"}
    if name in _CLASSES:
        return TaskSpec.model_validate(columns | {"labels": _CLASSES[name]})
    if name in _KINDS:
        return TaskSpec.model_validate(columns | {"kind": _KINDS[name]})
    return TaskSpec.model_validate(columns | {"options": ["input"]})


def _known_set(name: str) -> KnownSet:
    worked = on_github(_REPOSITORY, _COMMIT, f"cot-prompts/{name}.txt", _WORKED_SHA256.get(name))
    items = on_github(_REPOSITORY, _COMMIT, f"bbh/{name}.json", _ITEMS_SHA256[name])
    return KnownSet(
        _task(name),
        "Suzgun et al. 2022",
        files={"train": (worked,), "test": (items,)},
        readers={"train": _worked_examples},
        faulty_labels=_FAULTY_LABELS.get(name, ()),
    )


BBH = {f"bbh/{name}": _known_set(name) for name in _ITEMS_SHA256}
