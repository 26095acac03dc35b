"""The classes that a column of labels holds, where the experiment lists none."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from selfinstruct.core.errors import InputError, counted, listed, warn
from selfinstruct.core.text import label_key, shortened
from selfinstruct.corpus.tables.nested import list_in
from selfinstruct.corpus.tables.table import Table, cell_text

MAX_INFERRED_LABELS = 500
_PLACEHOLDER = re.compile(r"tb[dc]|to ?do|\?+|unlabell?ed|not labell?ed|#n/a|#ref|#value")
# Not + or #, and not the dot in 1.5: C, C++ and C# are three classes.
_OUTER_PUNCTUATION = re.compile(r"^[\"'“‘(\[\s]+|(?<![.,;:!?。\"'”’)\]\s])[.,;:!?。\"'”’)\]\s]+$")
_INNER_PUNCTUATION = re.compile(r"(?<=[^\W\d])[\s.,;:/_‐-―-]+(?=[^\W\d])")
_ASSERTION = re.compile(r"(?:i?contains|equals|starts-with):(?P<answer>.*)|[a-z-]+(?:\(.*\))?:.*|is-\w+", re.DOTALL)
_SEPARATOR = re.compile(r"[;|\n]|[^\d\s],[^\d\s]|^\[[\d\s]*\d\s+\d[\d\s]*\]$")  # a;b, a,b and NumPy's [0 3]
_COMMA = re.compile(r"[，、]|,(?!\d{3}\b)")  # not that of 1,000
_JOINER = re.compile(rf"{_COMMA.pattern}|[/+&]| and ")


@lru_cache(maxsize=4096)
def loose_key(text: str) -> str:
    """One key for labels that differ only in punctuation, such as `billing` and `Billing.`."""
    key = label_key(text)
    return _INNER_PUNCTUATION.sub(" ", _OUTER_PUNCTUATION.sub("", key)) or key


def is_placeholder(label: str) -> bool:
    """Whether a label says that there is none yet."""
    return bool(_PLACEHOLDER.fullmatch(loose_key(label)))


def sole_item(cell: str) -> str:
    """What a list of one value holds, such as 86 for `[86.0]`. Any other cell is left as it is."""
    items = list_in(cell)
    if not items or any(isinstance(item, list | dict) for item in items):
        return cell
    texts = list(map(cell_text, items))
    return texts[0] if len(set(map(label_key, texts))) == 1 and (len(texts) == 1 or isinstance(items[0], str)) else cell


def label_text(table: Table, column: str, cell: str) -> str:
    """The label that a cell holds: out of its list or promptfoo assertion, and by the data set's own name for it."""
    label = sole_item(cell)
    if column == "__expected" and (assertion := _ASSERTION.fullmatch(label)):
        if assertion["answer"] is None:
            raise InputError(
                f"{table.origin}: {shortened(label, 40)!r} in {column!r} is a test assertion that names no right "
                "answer. Write the answer alone, or after equals: or contains:."
            )
        label = assertion["answer"].strip()
    names = table.class_names.get(column, ())
    return names[int(label)] if names and label.isdecimal() and int(label) < len(names) else label


def check_one_label_each(table: Table, column: str, labels: Collection[str]) -> None:
    """Refuse labels that are lists, such as `joy;anger`. Each combination would pass for a class."""
    whole = set(map(label_key, labels))
    uses = Counter(part for label in whole for part in {part.strip() for part in _COMMA.split(label)})
    for label in labels:
        joined = {label_key(part) for part in _JOINER.split(label)} - {""}
        by_commas = {part.strip() for part in _COMMA.split(label_key(label))}
        joins_classes = len(joined) > 1 and joined <= whole
        joins_tags = len(by_commas) > 1 and all(uses[part] > 1 for part in by_commas)
        if joins_classes or joins_tags or _SEPARATOR.search(label) or len(list_in(label) or ()) > 1:
            raise InputError(
                f"{table.origin}: {column!r} holds several labels in a row, such as {shortened(label, 40)!r}, but an "
                "item can have only one. Keep one in each row, or name another column in `task.label`. If that is "
                "one class, list all the classes in `task.labels`."
            )


def classes_in(table: Table, column: str, drop_labels: Collection[str] = ()) -> dict[str, list[str]]:
    """Each class with its other spellings. Labels that look like typos are pointed out."""
    unwanted = set(map(loose_key, drop_labels))
    if column in table.class_names:
        return {name: [] for name in table.class_names[column] if loose_key(name) not in unwanted}
    cells = Counter(label_text(table, column, table.text(line, row, column)) for line, row in table.rows)
    counts = {cell: count for cell, count in cells.items() if cell != column and loose_key(cell) not in unwanted}
    check_one_label_each(table, column, counts)
    classes = grouped_spellings(counts)
    if not 2 <= len(classes) <= MAX_INFERRED_LABELS:
        raise InputError(
            f"{table.origin}: {column!r} has {counted(len(classes), 'distinct value')} ({listed(classes, 3)}), "
            f"and a column of labels has 2 to {MAX_INFERRED_LABELS}. "
            "Name another column in `task.label`, or list the classes in `task.labels`."
        )
    if {"-1", "0", "1"} <= classes.keys() and "-2" not in classes:
        raise InputError(
            f"{table.origin}: -1 in {column!r} may be a class or mean 'no label'. If it is a class, list the classes "
            f"in `task.labels`: [{listed(classes, 20)}]. If not, list -1 in `data.drop_labels`."
        )
    for doubt in _doubts(classes, counts):
        warn(f"{table.origin}: {doubt}")
    return classes


def grouped_spellings(counts: Mapping[str, int]) -> dict[str, list[str]]:
    """Each label in its most frequent spelling, with those that differ from it in punctuation."""

    def preference(cell: str) -> tuple[int, bool, str]:
        is_punctuated = loose_key(cell) != label_key(cell)
        return -counts[cell], is_punctuated, cell.swapcase()  # lower case wins a tie

    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for cell in sorted(counts, key=preference):
        key = label_key(cell)
        if key not in ("", "-"):
            groups[loose_key(cell)].setdefault(key, key if _is_integer(key) else " ".join(cell.split()))
    if not all(map(_is_integer, groups)):
        groups.pop("-1", None)  # beside names, it means no label
    spellings = [list(group.values()) for group in groups.values()]
    return {name: others for name, *others in sorted(spellings, key=lambda names: label_key(names[0]))}


def _is_integer(key: str) -> bool:
    return key.lstrip("-").isdecimal()


def _doubts(classes: Mapping[str, list[str]], counts: Mapping[str, int]) -> Iterable[str]:
    rows: Counter[str] = Counter()
    for cell, count in counts.items():
        rows[loose_key(cell)] += count
    names = {loose_key(name): name for name in classes}
    for key, name in names.items():
        if classes[name]:
            yield f"{listed(map(repr, classes[name]))} is read as {name!r}."
        found = f"{name!r} ({counted(rows[key], 'row')})"
        if is_placeholder(name):
            yield f"{found} is treated as a class. To leave it out, list it in `data.drop_labels`."
        elif meant := _likely_meant(key, {other: rows[other] for other in names}):
            yield (
                f"{found} may be a typo for {names[meant]!r} ({counted(rows[meant], 'row')}). If so, correct it, or "
                f"make it an alias in `task.labels`: {{{names[meant]}: [{name}], ...}}."
            )


def _likely_meant(key: str, rows: Mapping[str, int]) -> str | None:
    """A clearly more frequent label that is spelt almost the same. `tier 1` is not a typo for `tier 2`."""
    frequent = [other for other, count in rows.items() if count >= 2 * rows[key]]
    for other in difflib.get_close_matches(key, frequent, cutoff=0.8):
        is_same_number = re.findall(r"\d+", key) == re.findall(r"\d+", other)
        is_opposite = key.endswith(other) or other.endswith(key)  # unhappy, invalid
        letters = Counter(key)
        letters.subtract(other)
        if is_same_number and not is_opposite and sum(map(abs, letters.values())) <= 2:
            return other
    return None
