"""Natural language inference: SNLI, e-SNLI, MNLI, ANLI and SICK, under each publisher's column names."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from selfinstruct.tasks.classification import Classification

_Names = Mapping[str, Sequence[str]]


class Nli(Classification):
    template = "nli.jinja"
    default_inputs = ("premise", "hypothesis")
    synonyms: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "premise": ("sentence1", "sentence_A", "context"),
        "hypothesis": ("sentence2", "sentence_B"),
        "label": ("gold_label", "entailment_label", "entailment_judgment", "answer"),
        "rationale": ("explanation_1", "explanation", "orig_explanation", "reason"),
    }
    default_labels: ClassVar[_Names] = {"entailment": (), "neutral": (), "contradiction": ()}
    codes: ClassVar[_Names] = {"entailment": ("0", "e"), "neutral": ("1", "n"), "contradiction": ("2", "c")}
    inflections: ClassVar[_Names] = {
        "entailment": ("entail", "entails", "entailed", "entailing"),
        "contradiction": ("contradict", "contradicts", "contradicted", "contradicting", "contradictory"),
    }

    def cluster_of(self, inputs: Mapping[str, str]) -> str | None:
        return inputs[self.inputs[0]]
