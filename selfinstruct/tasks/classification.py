"""A fixed set of classes: those that the experiment file lists, or the three of natural language inference."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from selfinstruct.core.errors import InputError, listed, suggest
from selfinstruct.core.text import label_key, shortened
from selfinstruct.core.types import Answer, Example
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.tasks.answers.choices import find_letters, stated_choice
from selfinstruct.tasks.answers.labels import LabelFinder, is_class_name, last_word
from selfinstruct.tasks.answers.stated import claims, committed, without_overlaps
from selfinstruct.tasks.base import NO_LABEL, Task

_Names = Mapping[str, Sequence[str]]

# What responses say for the classes of a question that has two answers.
_TRUTH_VALUES = ({"true": "yes", "false": "no"}, {"yes": "true", "no": "false"})
_NEGATOR = re.compile(r"(?:not|non|no) (?=.)")
_DENIAL = re.compile(
    r"(?:\bnot|\bnon|n['’]t)(?: (?:an?|be|to|like|as|considered|look|seem|appear|really|actually)){0,4}"
    r"[ -][*\"]{0,2}\Z",
    re.IGNORECASE,
)


def _lettered(names: _Names) -> dict[str, str]:
    """Each class under its capital, where all are letters: then they stand for options that the input lists."""
    keys = {label_key(name) for spellings in names.values() for name in spellings}
    if not all(re.fullmatch("[a-z]", key) for key in keys) or len(keys) > len(names):
        return {}
    return {label_key(label).upper(): label for label in names}


class Classification(Task):
    explicit_first = True
    default_labels: ClassVar[_Names] = {}
    # Codes that only data files use, and forms that only responses use.
    codes: ClassVar[_Names] = {}
    inflections: ClassVar[_Names] = {}

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        aliases = spec.labels or self.default_labels
        if len(aliases) < 2:
            raise InputError("task.labels: a task needs at least two labels.")
        self.labels = tuple(aliases)
        self._by_key: dict[str, str] = {}
        for label in self.labels:
            codes = () if spec.labels else self.codes.get(label, ())
            for name in (label, *aliases[label], *codes):
                other = self._by_key.setdefault(label_key(name), label)
                if other != label:
                    raise InputError(f"task.labels: {name!r} stands for both {other!r} and {label!r}.")
        self.descriptions = self._described(spec.descriptions or {})
        # A number in a response is not a class's code.
        names = {
            label: [label, *(alias for alias in aliases[label] if not alias.lstrip("-").isdigit())]
            for label in self.labels
        }
        self._find_names = LabelFinder(names)
        self._find_forms = LabelFinder({key: [*names[key], *self.inflections.get(key, ())] for key in names})
        self._by_letter = _lettered(names)
        keys = {label_key(label): label for label in self.labels}
        other_words = next((words for words in _TRUTH_VALUES if words.keys() == keys.keys()), {})
        unused = {keys[key]: [word] for key, word in other_words.items() if word not in self._by_key}
        self._find_other_words = LabelFinder(unused)
        negated = {_NEGATOR.sub("", key, 1): label for key, label in keys.items() if _NEGATOR.match(key)}
        self._opposites = {keys[key]: label for key, label in negated.items() if key in keys and len(keys) == 2}

    def _described(self, descriptions: Mapping[str, str]) -> dict[str, str]:
        """The descriptions under the classes' own spellings, each on one line."""
        described = {}
        for name, description in descriptions.items():
            label = self._by_key.get(label_key(name))
            if label is None:
                raise InputError(f"task.descriptions: there is no class {name!r}. {suggest(name, self.labels)}")
            if label in described:
                raise InputError(f"task.descriptions: the class {label!r} is described twice.")
            described[label] = " ".join(description.split())
        return described

    def read_label(self, text: str, options: Sequence[str]) -> str | None:
        key = label_key(text)
        label = self._by_key.get(key) or self._by_key.get(key.removesuffix("."))
        if label:
            return label
        if key in NO_LABEL:
            return None
        raise ValueError(
            f"The labels are {listed(self.labels, most=20)}. Correct it, or declare it under `task.labels` "
            f"as a label or an alias: {{LABEL: [{shortened(text, 40)}], ...}}."
        )

    def stated(self, text: str, options: Sequence[str], explicit_only: bool = False) -> Answer | None:
        if self._by_letter:
            return self._stated_letter(text, explicit_only)
        other_words = set(self._find_other_words(text))
        mentions = without_overlaps([*self._find_forms(text), *other_words])
        if not self.default_labels:  # a user's classes may be everyday words
            mentions = [self._with_any_denial(text, mention) for mention in mentions if is_class_name(text, mention)]
        found = claims(text, mentions)
        # "Yes" stands for True only where it is said more firmly than any class's own name.
        firmest = max((each.force for each in found if not (each.denied or each.answer in other_words)), default=-1)
        counted = [each for each in found if each.answer not in other_words or each.force > firmest or each.hedged]
        return committed(text, counted, explicit_only)

    def _with_any_denial(self, text: str, mention: Answer) -> Answer:
        """With the classes `spam` and `not spam`, "not a spam message" names the second."""
        opposite = self._opposites.get(mention.label)
        denial = _DENIAL.search(text, max(0, mention.start - 40), mention.start) if opposite else None
        return Answer(opposite, denial.start(), mention.end) if opposite and denial else mention

    def read_value(self, value: str, options: Sequence[str]) -> Answer | None:
        answer = self.stated(value, options)
        if answer and re.search(r"\w_|_\w", value[: answer.start][-2:] + " " + value[answer.end :][:2]):
            return None  # `card_arrival_delay` is a class that the model made up, and is not `card_arrival`
        return answer

    def _stated_letter(self, text: str, explicit_only: bool) -> Answer | None:
        letter = stated_choice(text, dict.fromkeys(self._by_letter, ""), explicit_only)
        if letter is None:
            return None
        label = self._by_letter[letter.label]
        if text.endswith("(", 0, letter.start) and text.startswith(")", letter.end):
            return Answer(label, letter.start - 1, letter.end + 1)
        return Answer(label, letter.start, letter.end)

    def last_word(self, text: str, options: Sequence[str]) -> str | None:
        if self._by_letter:
            letters = [letter for letter in find_letters(text) if letter.label in self._by_letter]
            return self._by_letter.get(last_word(text, letters) or "")
        return last_word(text, self._find_names(text))

    def wrong_labels(self, example: Example) -> Sequence[str]:
        return [label for label in self.labels if label != example.label]


class Nli(Classification):
    """Natural language inference: SNLI, e-SNLI, MNLI, ANLI and SICK, under each publisher's column names."""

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
