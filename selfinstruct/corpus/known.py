"""The data sets that have a name: the task of each, and where it is published."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from selfinstruct.core.decoding import read_text
from selfinstruct.core.errors import InputError
from selfinstruct.corpus.tables.formats import read_table
from selfinstruct.corpus.tables.table import Table
from selfinstruct.experiment.task import TaskSpec

_GITHUB = "https://raw.githubusercontent.com"
_NLI = TaskSpec(kind="nli")
_BANKING77_CLASSES = """
activate_my_card age_limit apple_pay_or_google_pay atm_support automatic_top_up
balance_not_updated_after_bank_transfer balance_not_updated_after_cheque_or_cash_deposit beneficiary_not_allowed
cancel_transfer card_about_to_expire card_acceptance card_arrival card_delivery_estimate card_linking card_not_working
card_payment_fee_charged card_payment_not_recognised card_payment_wrong_exchange_rate card_swallowed
cash_withdrawal_charge cash_withdrawal_not_recognised change_pin compromised_card contactless_not_working
country_support declined_card_payment declined_cash_withdrawal declined_transfer direct_debit_payment_not_recognised
disposable_card_limits edit_personal_details exchange_charge exchange_rate exchange_via_app extra_charge_on_statement
failed_transfer fiat_currency_support get_disposable_virtual_card get_physical_card getting_spare_card
getting_virtual_card lost_or_stolen_card lost_or_stolen_phone order_physical_card passcode_forgotten
pending_card_payment pending_cash_withdrawal pending_top_up pending_transfer pin_blocked receiving_money
Refund_not_showing_up request_refund reverted_card_payment? supported_cards_and_currencies terminate_account
top_up_by_bank_transfer_charge top_up_by_card_charge top_up_by_cash_or_cheque top_up_failed top_up_limits
top_up_reverted topping_up_by_card transaction_charged_twice transfer_fee_charged transfer_into_account
transfer_not_received_by_recipient transfer_timing unable_to_verify_identity verify_my_identity verify_source_of_funds
verify_top_up virtual_card_not_working visa_or_mastercard why_verify_identity wrong_amount_of_cash_received
wrong_exchange_rate_for_cash_withdrawal
"""


@dataclass(frozen=True)
class KnownSet:
    """A published data set: either `files` under a `url`, or a `hub` id with its `hub_splits` and `revision`."""

    spec: TaskSpec
    credit: str
    url: str = ""
    # Each split's files, with their SHA-256. That is None where only the commit in `url` pins the content.
    files: Mapping[str, Mapping[str, str | None]] = field(default_factory=dict)
    hub: str = ""
    hub_splits: tuple[str, ...] = ()
    revision: str | None = None  # the hub's commit
    # The splits that its name alone stands for. Without `demos`, `test` is divided as any one file is.
    demos: str | None = "train"
    test: str = "test"
    # For splits whose files are not simply tables to be read one after another.
    readers: Mapping[str, Callable[..., Table]] = field(default_factory=dict)
    faulty_labels: tuple[str, ...] = ()  # of published rows that cannot be answered
    classes: Sequence[str] = ()  # where `spec` leaves them to the data, so that scoring needs no download

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(self.files) or self.hub_splits


def _read_cose(questions_path: Path, explanations_path: Path) -> Table:
    """CommonsenseQA 1.0 joined with CoS-E's explanations, which are published in a file of their own."""
    questions = read_table(questions_path)
    explanations = read_table(explanations_path)
    text = explanations.require(["explanation.open-ended"])
    by_id = {row.get("id"): explanations.value(row, text) for _, row in explanations.rows}
    rows = ((line, row | {"explanation": by_id.get(row.get("id"))}) for line, row in questions.rows)
    return replace(questions, columns=[*questions.columns, "explanation"], rows=rows)


KNOWN_SETS = {
    "snli": KnownSet(
        _NLI,
        "Bowman et al. 2015",
        hub="stanfordnlp/snli",
        hub_splits=("train", "validation", "test"),
        revision="cdb5c3d5eed6ead6e5a341c8e56e669bb666725b",
    ),
    "esnli": KnownSet(
        _NLI,
        "Camburu et al. 2018",
        url=f"{_GITHUB}/OanaMariaCamburu/e-SNLI/7b585a3f077fdea899780eb0473940522ae44a2e/dataset",
        files={
            "train": {
                "esnli_train_1.csv": "7311c7bc16ad9f6a9adcd116a62ef991e1803dc0d71e253ce66b975c2aba8ee5",
                "esnli_train_2.csv": "c8827fa2ba1ef5891f077d6fafbfc2fdb6cab1271968b74257e08d3b2b3cbacc",
            },
            "validation": {"esnli_dev.csv": "d7a656d196eea18fd827d6f5486b00f5d4cf469dbf13a252cc211495a186bcb4"},
            "test": {"esnli_test.csv": "9269aa8075dbfed0fa8a5012eb2ac9c18a92be139671f05df897f69092592927"},
        },
    ),
    "snli-expert": KnownSet(
        _NLI,
        "Wiegreffe et al. 2022",
        url=f"{_GITHUB}/allenai/few_shot_explanations/fb155b2ea9033f25cc167e51d4b4b6f5c52dd314/data",
        files={
            "train": {
                "handwritten_snli_examples.csv": "a0bfb94fa25cc945d497e4585e712a46b2b149c57a39ba2dedc4cf97bec02738"
            }
        },
        demos=None,
        test="train",
    ),
    "mnli": KnownSet(
        _NLI,
        "Williams et al. 2018",
        hub="nyu-mll/multi_nli",
        hub_splits=("train", "validation_matched", "validation_mismatched"),
        revision="da70db2af9d09693783c3320c4249840212ee221",
        test="validation_matched",
    ),
    "anli": KnownSet(
        _NLI,
        "Nie et al. 2020, CC BY-NC 4.0",
        hub="facebook/anli",
        hub_splits=tuple(f"{part}_r{round}" for part in ("train", "dev", "test") for round in (1, 2, 3)),
        revision="8e4813d81f46d313dac7892e1c28076917cfcdf9",
        demos="train_r1",
        test="test_r1",
    ),
    "gsm8k": KnownSet(
        TaskSpec(kind="math"),
        "Cobbe et al. 2021",
        hub="openai/gsm8k:main",
        hub_splits=("train", "test"),
        revision="740312add88f781978c0658806c59bc2815b9866",
    ),
    "svamp": KnownSet(
        TaskSpec(kind="math", inputs=["Body", "Question"], label="Answer", rationale="Equation"),
        "Patel et al. 2021",
        url=f"{_GITHUB}/arkilpatel/SVAMP/689d7ccac74b9983a2ac7cc3b264f441b99e7c53",
        files={"test": {"SVAMP.json": "5be77703a6d891ae476d7c082787ad361392aa02453b132516cdd5f4e7934e3e"}},
        demos=None,
    ),
    "aqua": KnownSet(
        TaskSpec(inputs=["question"], options=["options"], label="correct", rationale="rationale"),
        "Ling et al. 2017",
        url=f"{_GITHUB}/google-deepmind/AQuA/26b64ed",
        files={
            "train": {"train.json": "35b70c7cb1660c34d302bb932dfd3656ce3d05e8c982c797767fec31d7d1e0ba"},
            "validation": {"dev.json": "4a52301d8a49ae0b286f8e697f9c5da1b109b247b825b47b4c6de34312dceec5"},
            "test": {"test.json": "de41581881ef95c5588c44ddc701c77fd480839241dd422a0d181262af24520c"},
        },
        demos="validation",
    ),
    "cose": KnownSet(
        TaskSpec(inputs=["question.stem"], options=["question.choices"], label="answerKey", rationale="explanation"),
        "Talmor et al. 2019; Rajani et al. 2019",
        url=f"{_GITHUB}/salesforce/cos-e/fd0cafc/data/v1.0",
        files={
            "train": {
                "train_rand_split.jsonl": "1989ce97e24d8572113d6a18f44e0f11ee9d206fb9bf9a1133937645583e697e",
                "cose_train_v1.0.jsonl": "bd4399c3942d786947365a67ca995d00e0b2ac2f226d12bc9342f046e82060e5",
            },
            "validation": {
                "dev_rand_split.jsonl": "790dd2a8492e7f3b51ded04116de603115b7acaded32ea84f6a7101f9d571ac1",
                "cose_dev_v1.0.jsonl": "b3377cf9125093c8d6d1cb3296a3ad8174f730a97236f3e177a93fe9e5a3ae37",
            },
        },
        test="validation",
        readers={"train": _read_cose, "validation": _read_cose},
    ),
    "strategyqa": KnownSet(
        TaskSpec(inputs=["question"], label="answer", labels={"yes": ["true"], "no": ["false"]}, rationale="facts"),
        "Geva et al. 2021",
        url=f"{_GITHUB}/eladsegal/strategyqa/1ba1e97452e189569357876f2854b01357ffbe37/data/strategyqa",
        files={
            "train": {"train.json": None},
            "validation": {"dev.json": "0d94842ffb022db8fd5ecd2168b785d5cf67f6faf64f665476bad544a3eb9dde"},
        },
        demos=None,
        test="validation",
    ),
    "banking77": KnownSet(
        TaskSpec(inputs=["text"], label="category"),
        "Casanueva et al. 2020, CC BY 4.0",
        url=f"{_GITHUB}/PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data",
        files={
            "train": {"train.csv": "b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b"},
            "test": {"test.csv": "d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d"},
        },
        classes=_BANKING77_CLASSES.split(),
    ),
}

# BIG-Bench Hard has 27 tasks, each with test items and three worked examples.
# An item is {"input": "...\nOptions:\n(A) ...\n(B) ...", "target": "(B)"}.
_BBH_ITEMS_SHA256 = {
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
_BBH_WORKED_SHA256 = {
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
# The other tasks are multiple choice, with the options in the input.
_BBH_ANSWERS: dict[str, dict[str, Any]] = {
    "boolean_expressions": {"labels": ["True", "False"]},
    "causal_judgement": {"labels": ["Yes", "No"]},
    "formal_fallacies": {"labels": ["valid", "invalid"]},
    "navigate": {"labels": ["Yes", "No"]},
    "sports_understanding": {"labels": ["yes", "no"]},
    "web_of_lies": {"labels": ["Yes", "No"]},
    "multistep_arithmetic_two": {"kind": "math"},
    "object_counting": {"kind": "math"},
    "dyck_languages": {"kind": "text"},
    "word_sorting": {"kind": "text"},
}
# These items' options were cut at their commas, so that none is the answer.
_BBH_FAULTY_LABELS = {
    "movie_recommendation": ("Monsters, Inc",),
    "ruin_names": ("dearth, wind, & fire", "rita, sue and bob poo"),
}
_BBH_WORKED = re.compile(
    r"(?P<input>.*?)\nA: (?:Let's think step by step\.)?(?P<rationale>.*)So the answer is (?P<target>[^\n]*?)\.?", re.S
)


def _read_bbh_worked_examples(path: Path) -> Table:
    _, *examples = read_text(path, most_bytes=100_000).split("\nQ: ")
    rows = []
    for number, example in enumerate(examples, start=1):
        match = _BBH_WORKED.fullmatch(example.strip())
        if not match:
            raise InputError(f"{path}, example {number}: it does not end in 'So the answer is ...'.")
        rows.append((number, match.groupdict()))
    return Table(str(path), "worked examples", ["input", "rationale", "target"], iter(rows), "example")


def _bbh_task(name: str) -> KnownSet:
    return KnownSet(
        TaskSpec(inputs=["input"], label="target", **_BBH_ANSWERS.get(name, {"options": ["input"]})),
        "Suzgun et al. 2022",
        url=f"{_GITHUB}/suzgunmirac/BIG-Bench-Hard/9ee07bd481feebf959a6b59d61ea57bdcf30964d",
        files={
            "train": {f"cot-prompts/{name}.txt": _BBH_WORKED_SHA256.get(name)},
            "test": {f"bbh/{name}.json": _BBH_ITEMS_SHA256[name]},
        },
        readers={"train": _read_bbh_worked_examples},
        faulty_labels=_BBH_FAULTY_LABELS.get(name, ()),
    )


KNOWN_SETS |= {f"bbh/{name}": _bbh_task(name) for name in _BBH_ITEMS_SHA256}
