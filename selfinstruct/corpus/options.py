"""A multiple-choice item's options, however its file writes them."""

import re
import string
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from selfinstruct.core.errors import InputError
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.text import label_key, parsed
from selfinstruct.corpus.tables.nested import list_in, readable
from selfinstruct.corpus.tables.table import Table, cell_text
from selfinstruct.tasks.base import Task
from selfinstruct.tasks.choice import LETTERS

_TEXT_FIELDS = ("text", "option", "choice", "content", "value")
FLAG_FIELDS = ("correct", "is_correct", "isCorrect")
_KEY_FIELDS = ("label", "key", "letter", "id")
_CLOSE = r"(?: ?[)）]|[．、：]|[.:](?=[\s\u2e80-\uffef]))"
_MARK = re.compile(rf"[(（]?([A-Za-z]|\d{{1,2}}(?!．\d)){_CLOSE}\s*")  # (A), A), A. or 1)
_MARK_AT_LINE_START = re.compile(rf"^[ \t*-]{{0,4}}[(（]?([A-Za-z])(?:{_CLOSE}|\.(?!\w\.))", re.MULTILINE)
_MARK_IN_LINE = re.compile(rf"(?<![!-~])(?<![（、])[(（]?([A-Za-z]){_CLOSE}(?![A-Z][、)）])")
_NARROW = {ord(letter) + 0xFEE0: letter for letter in string.ascii_letters}  # Ａ is A
_HEADING = re.compile(r"(?:answer )?(?:options|choices):\Z", re.IGNORECASE)
_CUE = re.compile(r"(?:answer|a):", re.IGNORECASE)


class Options(NamedTuple):
    texts: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()  # what the file calls them, where it says
    right: str | None = None  # the label, where the layout itself marks the right option

    def letter_of(self, key: str) -> str | None:
        for letter, own in zip(LETTERS, self.keys, strict=False):
            if label_key(own) == label_key(key):
                return letter
        return None


class OptionReader:
    """Reads each row's options: from their own columns, or from the input that lists them."""

    def __init__(self, table: Table, task: Task) -> None:
        self.table = table
        self.columns = [table.require([name]) for name in task.spec.options or ()]
        # The input whose text lists the options, if one does.
        self.question = next((name for name in task.inputs if [table.find([name])] == self.columns), None)
        self._label = table.find(task.column_names("label")) if self.columns else None

    def read(
        self, line: int, row: dict[str, Any], inputs: Mapping[str, str] | None = None
    ) -> tuple[dict[str, str], Options]:
        """The input that listed the options, if one did, without them; and the options, which may be none."""
        if not self.columns:
            return {}, Options()
        cells = [self.table.text(line, row, column) for column in self.columns]
        if self.question:
            question, options = split_question(inputs[self.question] if inputs else readable(cells[0]))
            return {self.question: question}, options if all(options.texts) else Options()
        if self._label in self.columns:
            options = _shuffled(_scored(cells, self.columns.index(self._label)))
        else:
            options = options_in_cells(cells)
        if not 2 <= len(options.texts) <= len(LETTERS) or not all(options.texts):
            raise InputError(
                f"{self.table.place(line)}: an item needs 2 to {len(LETTERS)} options with no gap, "
                'in a column each or as a list such as ["yes", "no"].'
            )
        return {}, options


def _scored(cells: Sequence[str], right: int) -> dict[str, float]:
    """Each option's score: from a mapping such as {"up": 1, "down": 0}, or 1 for the cell that is right."""
    if len(cells) == 1:
        value = parsed(cells[0])
        scores = value if isinstance(value, dict) else {}
        if isinstance(value, list):  # [{"text": "up", "correct": true}, ...]
            records = [option for option in value if isinstance(option, dict)]
            scores = {cell_text(_field(option, _TEXT_FIELDS)): _field(option, FLAG_FIELDS) or 0 for option in records}
        if isinstance(scores.get("choices"), list) and isinstance(scores.get("labels"), list):  # TruthfulQA's
            scores = dict(zip(map(cell_text, scores["choices"]), scores["labels"], strict=False))
        return {cell_text(text): score for text, score in scores.items() if isinstance(score, int | float)}
    answer = list_in(cells[right])
    if answer is not None and len(answer) != 1 and not all(isinstance(text, str) for text in answer):
        return {cell: cell == cells[right] for cell in cells if cell}  # intervals or vectors, not lists of options
    texts = [list(map(cell_text, list_in(cell) or [cell])) for cell in cells]
    return {text: text in texts[right] for listed in texts for text in listed if text}


def _shuffled(scores: Mapping[str, float]) -> Options:
    """The options in an order that depends on their texts alone, since such files put the right one first."""
    texts = sorted(scores)
    if any(label_key(text).upper() not in set(LETTERS) for text in texts):  # letters refer to the question's own
        texts = sorted(texts, key=lambda text: stable_hash("option", sorted(scores), text))
    best = max(scores.values(), default=0)
    right = [letter for letter, text in zip(LETTERS, texts, strict=False) if scores[text] == best > 0]
    return Options(tuple(texts), right="/".join(right))


def options_in_cells(cells: Sequence[str]) -> Options:
    """From a column for each option, or from one cell that lists them all."""
    texts, keys = (list(cells), []) if len(cells) > 1 else _listed(cells[0])
    while texts and not texts[-1]:
        texts.pop()
    while marks := _marks(texts):  # some sets letter an option twice: A)A)34
        keys = keys or [mark[1] for mark in marks]
        texts = [text[mark.end() :] for text, mark in zip(texts, marks, strict=True)]
    return Options(tuple(texts), tuple(keys))


def split_question(text: str) -> tuple[str, Options]:
    """Part a question from the lettered options that it lists. Without any, it stays whole."""
    text = _with_lost_breaks(text)
    narrow = text.translate(_NARROW)
    marks = _last_run(_MARK_AT_LINE_START, narrow) or _last_run(_MARK_IN_LINE, narrow)
    if not marks:
        return text, Options()
    ends = [mark.start() for mark in marks[1:]]
    texts = [text[mark.end() : end].strip() for mark, end in zip(marks, ends, strict=False)]
    last, _, after = text[marks[-1].end() :].strip().partition("\n")
    if marks[0].re is _MARK_IN_LINE:
        texts = [option.rstrip(" ,;，；") for option in texts]
    before = _HEADING.sub("", text[: marks[0].start()].rstrip()).rstrip()
    question = before if _CUE.fullmatch(after.strip()) else f"{before}\n{after.strip()}".strip()
    return question, Options((*texts, last.strip()))


def _with_lost_breaks(text: str) -> str:
    """Put each option on its own line, where one has run into the line before, as in "B. 54C. 55"."""
    lines = text.split("\n")
    marks = [_MARK_AT_LINE_START.match(line) for line in lines]
    letters = [mark[1] if mark else "" for mark in marks]
    if "A" not in letters or sum(map(bool, letters)) < 2:
        return text
    for index, (mark, below) in enumerate(zip(marks, [*letters[1:], ""], strict=True)):
        if not mark or mark[1] not in LETTERS[:-2]:
            continue
        lost, after = (chr(ord(mark[1]) + step) for step in (1, 2))
        if lost in letters[index:]:
            continue
        # After a space the letter may be a word, as in "Vitamin C. It helps", unless the next line continues the
        # sequence.
        before = r"(?<=.)" if below == after else r"(?<=[\da-z])"
        style = re.escape(mark[0].strip(" \t*-").replace(mark[1], lost))
        lines[index] = mark[0] + re.sub(rf"{before}(?={style} ?\S)", "\n", lines[index][mark.end() :], count=1)
    return "\n".join(lines)


def _listed(cell: str) -> tuple[list[str], list[str]]:
    """The texts of the options in one cell, and their keys."""
    value = list_in(cell) or parsed(cell)
    if value is None:
        return _written_out(cell), []
    if not isinstance(value, dict):
        texts = [_field(option, _TEXT_FIELDS) if isinstance(option, dict) else option for option in value]
        keys = [_field(option, _KEY_FIELDS) for option in value if isinstance(option, dict)]
    elif isinstance(value.get("text"), list | tuple):  # {"text": [...], "label": [...]}
        texts = value["text"]
        keys = value["label"] if isinstance(value.get("label"), list | tuple) else []
    else:  # {"A": ..., "B": ...}
        texts = list(value.values())
        keys = list(value)
    if len(keys) != len(texts) or None in keys:
        keys = []
    return list(map(cell_text, texts)), list(map(cell_text, keys))


def _written_out(cell: str) -> list[str]:
    if "|" in cell or "\n" in cell:
        return [option.strip() for option in cell.split("|" if "|" in cell else "\n")]
    before, options = split_question(cell)  # a) 38, b) 27
    return [cell] if before else list(options.texts)


def _field(option: dict[Any, Any], names: Sequence[str]) -> Any:
    return next((option[name] for name in names if name in option), None)


def _marks(texts: Sequence[str]) -> list[re.Match[str]]:
    """The letters or numbers that open the options, if all have one and they run in order."""
    matches = filter(None, (_MARK.match(text.translate(_NARROW)) for text in texts))
    marks = [mark for mark in matches if mark.end() < len(mark.string)]
    found = [mark[1].upper() for mark in marks]
    numbers = [str(number) for number in range(1, len(texts) + 1)]
    return marks if len(texts) > 1 and found in (list(LETTERS[: len(texts)]), numbers) else []


def _last_run(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """The last marks that run A, B, C and so on in one style, and do not stand inside another run's options."""
    runs: list[list[re.Match[str]]] = []
    newest: dict[str, list[re.Match[str]]] = {}  # by style, such as "()" or "."
    for mark in pattern.finditer(text):
        style = mark[0].strip().replace(mark[1], "")
        if mark[1] in "Aa":
            newest[style] = [mark]
            runs.append(newest[style])
        elif style in newest and ord(mark[1]) == ord(newest[style][-1][1]) + 1:
            newest[style].append(mark)
    last: list[re.Match[str]] = []
    for run in runs:
        if len(run) > 1 and (not last or run[0].start() > last[-1].start()):
            last = run
    return last
