"""The form of reply that a user's prompt asks for, so that demonstrations in its slot can keep to it."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from selfinstruct.core.errors import InputError, listed
from selfinstruct.core.text import label_key, name_key
from selfinstruct.corpus.names import ANSWER_NAMES, CLASS_NAMES, words_of
from selfinstruct.prompting.user_prompt import UserPrompt
from selfinstruct.tasks.base import Task

KeyPath = tuple[str, ...]

_ITEM = "\ue000"  # stands for a placeholder: what holds one is the item, and no reply
_MOST_CHARACTERS = 4000  # of one sample reply
_MOST_LEVELS = 4
_ASKS_FOR_JSON = re.compile(
    r"(?<!not )(?<!never )\b(?:reply|respon[ds]e?|answer|return|output|give|emit|produce)\b[^.\n]{0,60}"
    r"(?:(?<!this )(?<!the )(?<!following )\bjson\b|\bjson (?:format|schema|structure)|\s\{\s*\")"
    r"|\bjson (?:only|output|reply|response)\b",
    re.IGNORECASE,
)
_ASKS_FOR_REASONS = re.compile(r"\b(?:explain|justify|step by step|reasoning|rationale)\b", re.IGNORECASE)
_NEGATED = re.compile(r"(?:\b(?:no|not|without|never)|n['’]t)\b[^.\n]*", re.IGNORECASE)
_OPENING = re.compile(r"""\{\s*["']?[\w -]{1,60}["']?\s*:""")
_LOOSE_PAIR = re.compile(r"""[{,]\s*["']?(\w[\w -]{0,60})["']?\s*:\s*(\[?[^,}\n]*)""")
_NAMED_FIELDS = re.compile(r"\b(?:keys?|fields?|propert(?:y|ies))\b((?:[^.\n]|\n\s*[-*])*)", re.IGNORECASE)
_FIELD = re.compile(r"""\n\s*[-*]\s*["'`]?(\w+)|["'`](\w+)["'`]""")
_VALUES = re.compile(r"\([^()]*\)|(?:\bone of|\bwhose|\bvalues?\b|\bset to|\beither)[^\n;]*")
_NUMBER = re.compile(r"\W*(?:\d|float|int|number)", re.IGNORECASE)
_TRUTH = re.compile(r"\W*(?:true|false|bool)", re.IGNORECASE)
_TAGS = re.compile(rf"<(\w+)>[^{_ITEM}]{{0,200}}?</\1>")
_HEADING = re.compile(r"""(?:^|["'`]|: )([A-Z][\w ]{0,30}: )[<\[][^\n>\]]*[>\]]""", re.MULTILINE)
_REASON_WORDS = {"reason", "reasons", "reasoning", "rationale", "explanation", "justification", "why", "thinking"}
_ASIDE_WORDS = {*_REASON_WORDS, "confidence", "probability", "id", "summary", "notes", "evidence"}
_TRUTH_VALUES = ({"true", "false"}, {"yes", "no"}, {"1", "0"})


@dataclass(frozen=True)
class ReplyFormat:
    answer_field: str | None = None  # where replies are JSON
    response: str | None = None  # Jinja for a demonstration's reply, where the default would differ from the user's
    has_reasoning: bool = False  # whether a rationale has a place in it

    @property
    def template(self) -> str | None:
        return self.response and f"{{% block response %}}{self.response}{{% endblock %}}"


def reply_format(prompt: UserPrompt, task: Task, response_format: Any = None) -> ReplyFormat:
    """Found in the prompt's own words and examples, or in the `response_format` of the request that it came in."""
    text = prompt.wording(_ITEM)
    samples = [*_in_schema(response_format), *_objects(text)]
    is_json = response_format or task.spec.answer_field or _ASKS_FOR_JSON.search(text)
    if is_json:
        samples += _named_in_prose(text)
    for test in _tests_of_an_answer_field(task, may_be_any=bool(is_json)):
        for sample in samples:
            fitting = [path for path, value in _leaves(sample) if test(path, value)]
            if len(fitting) == 1:
                return _json_format(sample, fitting[0], task)
    if task.spec.answer_field:
        return ReplyFormat(task.spec.answer_field)
    if is_json:
        fields = [".".join(path) for sample in samples[:1] for path, _ in _leaves(sample)]
        which = f"which of {listed(fields)}" if fields else "which field"
        raise InputError(
            f"it asks for JSON, and {which} holds the answer is unclear. Name it in `task.answer_field`. "
            "If replies are not JSON, take that request out of the prompt."
        )
    return _text_format(prompt, text, task)


def _in_schema(response_format: Any) -> list[dict[str, Any]]:
    with suppress(AttributeError, LookupError, TypeError):
        return [dict(_instance(response_format["json_schema"]["schema"]))]
    return []


def _instance(schema: dict[str, Any]) -> Any:
    """A value that fits a JSON Schema."""
    if "properties" in schema:
        return {name: _instance(inner) for name, inner in schema["properties"].items()}
    if "items" in schema:
        return [_instance(schema["items"])]
    by_type = {"number": 1.0, "integer": 1, "boolean": True}
    return schema["enum"][0] if "enum" in schema else by_type.get(str(schema.get("type")), "...")


def _objects(text: str) -> Iterator[dict[str, Any]]:
    """The objects that the text shows. They need not be valid, as `{"queue": <the queue>}` is not."""
    end = 0
    while opening := _OPENING.search(text, end):
        rest = text[opening.start() : opening.start() + _MOST_CHARACTERS]
        try:
            sample, length = json.JSONDecoder().raw_decode(rest)
        except (ValueError, RecursionError):
            length = rest.find("}") + 1 or len(rest)
            sample = {key: _loose_value(value) for key, value in _LOOSE_PAIR.findall(rest[:length])}
        end = opening.start() + length
        if "properties" in sample:
            yield from _in_schema({"json_schema": {"schema": sample}})
        elif _ITEM not in rest[:length]:
            yield sample


def _loose_value(written: str) -> Any:
    if written.startswith("["):
        return ["..."]
    if written.startswith(('"', "'")):
        return written.strip("\"' ")
    return 1 if _NUMBER.match(written) else True if _TRUTH.match(written) else "..."


def _named_in_prose(text: str) -> list[dict[str, Any]]:
    """As in: Reply in JSON, with the keys "queue" and "reason"."""
    samples = []
    for listing in _NAMED_FIELDS.findall(text):
        listing = re.sub(r"(\n\s*[-*]\s*\W?\w+).*", r"\1", _VALUES.sub("", listing))
        names = [bulleted or quoted for bulleted, quoted in _FIELD.findall(listing)]
        samples.append({name: 1.0 if name in ("confidence", "probability") else "..." for name in names})
    return list(filter(None, samples))


def _leaves(sample: dict[str, Any], above: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in sample.items():
        if isinstance(value, dict) and len(above) < _MOST_LEVELS:
            yield from _leaves(value, (*above, key))
        else:
            yield (*above, key), value


def _tests_of_an_answer_field(task: Task, may_be_any: bool) -> list[Callable[[KeyPath, Any], bool]]:
    """Ways to tell the answer's field by its keys and its sample value, the surest first."""
    if named := task.spec.answer_field:
        return [lambda path, _: f".{'.'.join(path)}".endswith(f".{named}")]
    classes = {label_key(label) for label in task.labels if not label.isdecimal()}
    usual_names = set(map(name_key, (*ANSWER_NAMES, *CLASS_NAMES)))

    def is_main(path: KeyPath) -> bool:
        return not _ASIDE_WORDS & set(words_of(path[-1]))

    def shows_a_class(value: Any) -> bool:
        return any(label_key(part) in classes for part in re.split(r"[|,/<>]| or ", str(value)))

    return [
        lambda path, _: name_key(path[-1]) == name_key(task.spec.label or "label"),
        lambda path, _: name_key(path[-1]) in usual_names,
        lambda path, value: is_main(path) and shows_a_class(value),
        lambda path, _: is_main(path) and may_be_any,
    ]


def _json_format(sample: dict[str, Any], answer: KeyPath, task: Task) -> ReplyFormat:
    """A demonstration has every field of the sample, since the user's code may read any of them."""
    texts = [path for path, value in _leaves(sample) if isinstance(value, str) and path != answer]
    reason = next((path for path in texts if _REASON_WORDS & set(words_of(path[-1]))), None)

    def written(value: Any, path: KeyPath) -> str:
        if path == answer:
            return _label_as(value, task)
        if path == reason:
            return "{{ (rationale or '...') | json }}"
        if isinstance(value, dict):
            return "{" + ", ".join(f"{_literal(key)}: {written(value[key], (*path, key))}" for key in value) + "}"
        return _literal(value)

    response = written(sample, ())
    is_default = response == f"{{{_literal(answer[0])}: {{{{ label | json }}}}}}"
    return ReplyFormat(".".join(answer), None if is_default else response, has_reasoning=bool(reason))


def _literal(value: Any) -> str:
    """JSON in which nothing opens a Jinja tag."""
    return re.sub(r"\{(?=[{%#])", r"\\u007b", json.dumps(value, ensure_ascii=False))


def _label_as(sample: Any, task: Task) -> str:
    """Jinja for the label, in the JSON type that the sample has."""
    if isinstance(sample, list):
        return f"[{_label_as(sample[0] if sample else '', task)}]"
    if isinstance(sample, bool) and set(map(label_key, task.labels)) in _TRUTH_VALUES:
        return "{{ (label | lower in ('true', 'yes', '1')) | json }}"
    if type(sample) in (int, float):
        return "{{ label if label.lstrip('-').replace('.', '', 1).isdecimal() else label | json }}"
    return "{{ label | json }}"


def _text_format(prompt: UserPrompt, text: str, task: Task) -> ReplyFormat:
    """A bare label, or one in the tags or after the heading that the prompt shows."""
    has_reasoning = bool(_ASKS_FOR_REASONS.search(_NEGATED.sub("", text)))
    frames = [("", "")]
    frames += [(heading, "") for heading in _HEADING.findall(text) if not _ASIDE_WORDS & set(words_of(heading))]
    names = {"answer", "label", *CLASS_NAMES, *words_of(task.spec.label or "")}
    frames += [(f"<{tag}>", f"</{tag}>") for tag in _TAGS.findall(text) if names & set(words_of(tag))]
    for reply in (turn.content for turn in prompt.turns if turn.role == "assistant"):
        shown = max((label for label in task.labels if label in reply), key=len, default=None)
        if shown and re.fullmatch(r"[^{}\n]{0,30}", reply.replace(shown, "", 1)):
            before, _, after = reply.partition(shown)
            frames.append((before, after))
    before, after = frames[-1]
    if not (before or after):
        return ReplyFormat(has_reasoning=has_reasoning)
    reasons = "{% if rationale %}{{ rationale | sentences }} {% endif %}"
    return ReplyFormat(response=f"{reasons}{before}{{{{ label }}}}{after}", has_reasoning=has_reasoning)
