"""The JSON objects in a response, and the one field of each that holds its answer."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from selfinstruct.core.text import name_key
from selfinstruct.core.types import Answer
from selfinstruct.tasks.answers.sentences import ANSWER_NOUNS, has_words

_MOST_OBJECTS, _MOST_FIELDS = 8, 200

# Numbers keep their spelling, and a string may hold a line break.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
_KEY = r"""["'“](?P<key>[^"'“”\n]{1,60})["'”]\s*:\s*"""
_OPENING = re.compile(rf"\{{\s*{_KEY}")
_SET_APART = re.compile(r"(?:^|(?<!answer):|```\w*|>)[ \t\[]*\Z", re.MULTILINE | re.IGNORECASE)
# A key and a whole value, in an object that the parser refuses.
_PAIR = re.compile(rf"""{_KEY}(?:["'“](?P<text>.{{0,200}}?)["'”]|(?P<bare>[\w.+-]+))(?=\s*(?:,\s*["'“]|,?\s*[}}\n]))""")
_BROKEN_END = re.compile(r"""(?:[\n"'”\],]|: ?[\w.+-]+)\}+[ \t]*(?=\n|```)|\Z""")  # a brace that closes no formula
_LATEX_AS_ESCAPE = re.compile(r"[\b\f\t](?=[a-z])")  # "\frac" and "\boxed" are valid JSON, for other characters

# Names as `name_key` spells them, the surest first.
_ANSWER_NAMES = ("finalanswer", "answer", "correctanswer", "答案", "predictedlabel", "prediction")
_LIKELY_NAMES = (*ANSWER_NOUNS.split("|"), "choice", "option", "result", "overall")
_MAIN = re.compile(r"\A(?:overall|final|primary|main|predicted)(?=.)")
_ASIDE = re.compile(
    r"reason|rationale|expla|why|justif|thought|think|analys|step|work|evidence|note|comment|confiden|probab|score"
    r"|altern|second|runner|reject|candidate|question|input|^(?:id|text|other\w*)$|理由|解析"
)

ReadValue = Callable[[str], Answer | None]


class Field(NamedTuple):
    path: tuple[str, ...]  # its keys, from the outermost, as `name_key` spells them
    value: str


class JsonObject(NamedTuple):
    start: int
    end: int
    fields: list[Field]
    is_valid: bool
    stands_apart: bool  # from any prose, so it is the response's own and no quotation

    def named(self, name: str) -> Field | None:
        """The outermost field of this name. Dots lead into inner objects."""
        wanted = "." + name_key(name)
        matching = [field for field in self.fields if ("." + ".".join(field.path)).endswith(wanted)]
        return min(matching, key=lambda field: len(field.path), default=None)

    def answer_field(self, label_column: str | None, read: ReadValue) -> Field | None:
        """The field that is called the answer; else, of those that are an answer, the likeliest or the only one."""
        main = self._replace(fields=[field for field in self.fields if not any(map(_ASIDE.search, field.path[:-1]))])
        if called := next(filter(None, map(main.named, _ANSWER_NAMES)), None):
            return called
        label = name_key(label_column or "label")
        fields = [field for field in main.fields if field.path[-1] == label or not _ASIDE.search(field.path[-1])]
        likely = [each for name in (label, *_LIKELY_NAMES) for each in fields if _MAIN.sub("", each.path[-1]) == name]
        if likely or not self.stands_apart:
            return next((field for field in _outermost(likely) if read(field.value)), None)
        others = _outermost(fields or [field for field in main.fields if field.path == ("score",)])
        flags = [each for each in others if each.value in ("true", "false") and not read(each.value)]
        others += [Field(path, f"{path[-1].removeprefix('is')}: {value}") for path, value in flags]  # "toxic": false
        answers = {answer.label: field for field in others if (answer := _whole(field.value, read))}
        return next(iter(answers.values())) if len(answers) == 1 else None

    def span(self, field: Field, text: str) -> tuple[int, int]:
        """Where a field's value is written, or else the whole object."""
        for pair in _PAIR.finditer(text, self.start, self.end):
            if _field_of(pair) == (field.path[-1:], field.value):
                return pair.span("bare" if pair["bare"] else "text")
        return self.start, self.end


def find_objects(text: str) -> list[JsonObject]:
    found: list[JsonObject] = []
    end = 0
    if "{" not in text:
        return found
    text = re.sub(r"(?<!\\)\\_", "__", text)  # Markdown's escape, as in final\_label
    while len(found) < _MOST_OBJECTS and (opening := _OPENING.search(text, end)):
        start = opening.start()
        stands_apart = bool(_SET_APART.search(text, max(0, start - 40), start))
        try:
            value, end = _DECODER.raw_decode(text, start)
            fields, is_valid = list(_fields(value, ())), True
        except (ValueError, RecursionError):
            end = next(_BROKEN_END.finditer(text, start)).end()
            fields, is_valid = list(map(_field_of, _PAIR.finditer(text, start, end))), False
        found.append(JsonObject(start, end, fields[:_MOST_FIELDS], is_valid, stands_apart))
    return found


def masked(text: str, objects: list[JsonObject]) -> str:
    """The text with NULs in place of the objects that stand apart, so that no rule for prose reads their strings."""
    for each in objects:
        if each.stands_apart:
            text = text[: each.start] + "\0" * (each.end - each.start) + text[each.end :]
    return text


def _field_of(pair: re.Match[str]) -> Field:
    return Field((name_key(pair["key"]),), (pair["text"] or pair["bare"] or "").replace("\\\\", "\\"))


def _outermost(fields: list[Field]) -> list[Field]:
    """Without the details, such as the sentiment of one aspect beside that of the whole review."""
    depth = min((len(field.path) for field in fields), default=0)
    return [field for field in fields if len(field.path) == depth]


def _fields(value: Any, path: tuple[str, ...]) -> Iterator[Field]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _fields(inner, (*path, name_key(key)))
    elif isinstance(value, list) and any(isinstance(inner, dict | list) for inner in value):
        if len(value) == 1:  # several are alternatives or steps, and none of them is the answer
            yield from _fields(value[0], path)
    else:
        yield Field(path, ", ".join(map(_as_text, value if isinstance(value, list) else [value])))


def _as_text(value: str | bool | None) -> str:
    if isinstance(value, str):
        return _LATEX_AS_ESCAPE.sub(lambda escape: json.dumps(escape[0])[1:-1], value).strip()
    return "" if value is None else json.dumps(value)


def _whole(value: str, read: ReadValue) -> Answer | None:
    answer = read(value)
    return answer if answer and not has_words(value, 0, answer.start) and not has_words(value, answer.end) else None
