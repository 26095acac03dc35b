"""A fixed set of classes: those that the experiment file lists, or the three of natural language inference."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import ClassVar

from selfinstruct.core.errors import InputError, listed, suggest
from selfinstruct.core.text import label_key, shortened
from selfinstruct.core.types import Answer, Example
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.tasks.answers.choices import ChoiceResponse, find_letters
from selfinstruct.tasks.answers.classes import VERB, class_claims, ranked, with_other_answer
from selfinstruct.tasks.answers.labels import LabelFinder, last_word
from selfinstruct.tasks.answers.numbers import UNITS
from selfinstruct.tasks.answers.sentences import blanked
from selfinstruct.tasks.answers.stated import Claim, committed, without_overlaps
from selfinstruct.tasks.base import NO_LABEL, Task

_Names = Mapping[str, Sequence[str]]

_TRUTH_VALUES = ({"true": ["yes"], "false": ["no"]}, {"yes": ["true"], "no": ["false"]})
_NEGATOR = re.compile(r"\A(?:(?:not|non|no) ?|un|i[nmr])")
_DENIAL = re.compile(
    rf"(?i)(?:\b(?:not?|non|nothing|without|lacks|(?:free|devoid|void|absen\w+) (?:of|from))|n['’]t){VERB}{{0,3}}"
    r"(?: (?:an?|any|at all|really|actually|signs? of))*[ -][*\"]{0,2}\Z"
)
_CONTENT = re.compile(r" (?:language|content|words|remarks)(?: (?:was |is )?(?:detected|found|present))?\b")
_YES_OR_NO = re.compile(
    r"(?i)(?: \w+)?[*\"]*(?: ?[:=?]| [–—-]| ?[(\n](?=[a-z]+\W*\Z))[\s*\"]*"
    r"(?:(?P<yes>yes|true|1)|no|not (?:at all|detected|found|present)|false|none|absent|0)\b(?![.,]?\d| \w|(?<=1)[.)] )"
)
_OUT_OF = r"\**(?: ?/ ?| \(?(?:out |on a scale )?of (?:a possible )?)(?P<top>\w+)\)?(?: stars?)?"
_SCALE = re.compile(rf"(?i)(?:[ -](?:star|point)s?)?(?:{_OUT_OF})?")
_EMPHASIS = re.compile(r"</?(?:b|i|u|em|strong)>")
_RANGE = re.compile(r"-?\b\d+(?: \(\w+\))?(?:[-–]| to )\+?\d+\b|\b\d+(?:-point| is the \w+est| being| indicates| = \D)")
_NUMBERING = re.compile(r"^[ *#(]*(?:Step )?\d\d?[.):](?=\** \S)", re.MULTILINE)


def _other_words(keys: Sequence[str]) -> _Names:
    """What else responses say for these classes: "yes" for `True`, "three" for `3`, and "minus one" for `-1`."""
    words = next((dict(pair) for pair in _TRUTH_VALUES if pair.keys() == set(keys)), {})
    for number, word in enumerate(UNITS):
        words[str(number)] = [word]
        words[f"-{number}"] = [f"{sign} {size}" for sign in ("minus", "negative") for size in (number, word)]
    return {key: words[key] for key in keys if key in words}


def _respelt(names: Sequence[str]) -> list[str]:
    """With the other ways to write `Travel > Visas` and `very good`, which must not be read as `Travel` and `good`."""
    levels = [re.sub(r"\s*[>/:]+\s*", joint, name) for name in names for joint in (", ", "\n", "\nsubcategory ")]
    degrees = [re.sub(r"(?i)\Avery\b", word, name) for name in names for word in ("extremely", "highly", "strongly")]
    return [*names, *(each for each in dict.fromkeys(levels + degrees) if each not in names and each[0].isalnum())]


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
        self._find_forms = LabelFinder({key: [*_respelt(names[key]), *self.inflections.get(key, ())] for key in names})
        self._verbs = frozenset(form for forms in self.inflections.values() for form in forms)
        self._by_letter = _lettered(names)
        keys = {label_key(label): label for label in self.labels}
        self._find_other_words = LabelFinder({keys[key]: words for key, words in _other_words(list(keys)).items()})
        is_scale = all(re.fullmatch(r"-?\d{1,9}", key) for key in keys)
        top = max(map(int, keys)) if is_scale else None
        self._top_of_scale = () if top is None else (str(top), *UNITS[top : top + 1])
        are_opposites = len(keys) == 2 and any(_NEGATOR.sub("", key) in keys.keys() - {key} for key in keys)
        self._opposites = dict(zip(self.labels, reversed(self.labels), strict=True)) if are_opposites else {}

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
        answer = committed(*self._claims(text.rstrip()), explicit_only, must_agree=True)
        return answer if answer and answer.label else None

    @lru_cache(maxsize=4)  # noqa: B019 (the text before a run-on is read twice)
    def _claims(self, text: str) -> tuple[str, list[Claim]]:
        """The text without what would mislead, and what it claims about the classes."""
        text = blanked(_EMPHASIS, text)
        if self._top_of_scale:
            text = text.replace("− ", " −")
            is_list = len(_NUMBERING.findall(text)) > 1 or re.match(r"\W*\d+\W*\n\W*1[.)] ", text)
            text = blanked(_RANGE, blanked(_NUMBERING, text) if is_list else text)
        names = [self._whole(text, name) for name in self._find_forms(text)]
        other_words = {self._whole(text, word) for word in self._find_other_words(text)}
        mentions = without_overlaps([*names, *other_words])
        found = class_claims(text, mentions, self._verbs)
        # "Yes" stands for True only where it is said more firmly than any class's own name.
        own = [each for each in found if each.answer.label and not each.denied and each.answer not in other_words]
        firmest = max((each.force for each in own), default=-1)
        counted = [each for each in found if each.answer not in other_words or each.force > firmest or each.hedged]
        return text, with_other_answer(text, mentions, counted, has_numbers=bool(self._top_of_scale))

    def _whole(self, text: str, name: Answer) -> Answer:
        """A name with the words that belong to it: "4 out of 5", "Toxic: false" or "not a spam message"."""
        if self._top_of_scale and (scale := _SCALE.match(text, name.end)):
            return Answer(name.label if scale["top"] in (None, *self._top_of_scale) else "", name.start, scale.end())
        opposite = self._opposites.get(name.label)
        reply = _YES_OR_NO.match(text, name.end)
        start = len(text[: name.start].removesuffix("is_")) if reply else name.start
        if reply and reply["yes"]:
            return Answer(name.label, start, reply.end())
        if reply and opposite and not _NEGATOR.match(label_key(name.label)):  # "not spam: 0" may only give its code
            return Answer(opposite, start, reply.end())
        denial = _DENIAL.search(text, max(0, name.start - 50), name.start) if opposite else None
        content = _CONTENT.match(text, name.end)
        return Answer(opposite, denial.start(), content.end() if content else name.end) if opposite and denial else name

    def _stated_letter(self, text: str, explicit_only: bool) -> Answer | None:
        found = list(ranked(text, ChoiceResponse(text, dict.fromkeys(self._by_letter, "")).claims()))
        letter = committed(text, found, explicit_only, must_agree=True)
        if letter is None or letter.label not in self._by_letter:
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
