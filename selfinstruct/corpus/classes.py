"""The classes that a column of labels holds, where the experiment lists none."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from selfinstruct.core.errors import InputError, counted, listed, warn
from selfinstruct.core.text import label_key
from selfinstruct.corpus.tables.table import Table

MAX_INFERRED_LABELS = 500
_PLACEHOLDER = re.compile(r"tb[dc]|to ?do|\?+|unlabell?ed|not labell?ed|#n/a|#ref|#value")
# Not + or #, and not the dot in 1.5: C, C++ and C# are three classes.
_OUTER_PUNCTUATION = re.compile(r"^[\"'“‘(\[\s]+|(?<![.,;:!?。\"'”’)\]\s])[.,;:!?。\"'”’)\]\s]+$")
_INNER_PUNCTUATION = re.compile(r"(?<=[^\W\d])[\s.,;:/_‐-―-]+(?=[^\W\d])")


@lru_cache(maxsize=4096)
def loose_key(text: str) -> str:
    """One key for labels that differ only in punctuation, such as `billing` and `Billing.`."""
    key = label_key(text)
    return _INNER_PUNCTUATION.sub(" ", _OUTER_PUNCTUATION.sub("", key)) or key


def is_placeholder(label: str) -> bool:
    """Whether a label says that there is none yet."""
    return bool(_PLACEHOLDER.fullmatch(loose_key(label)))


def class_name(table: Table, column: str, cell: str) -> str:
    """The data set's own name for an integer code."""
    names = table.class_names.get(column, ())
    return names[int(cell)] if names and cell.isdecimal() and int(cell) < len(names) else cell


def classes_in(table: Table, column: str, drop_labels: Collection[str] = ()) -> dict[str, list[str]]:
    """Each class with its other spellings. Labels that look like slips are pointed out."""
    unwanted = set(map(loose_key, drop_labels))
    if column in table.class_names:
        return {name: [] for name in table.class_names[column] if loose_key(name) not in unwanted}
    cells = Counter(table.text(line, row, column) for line, row in table.rows)
    counts = {cell: count for cell, count in cells.items() if cell != column and loose_key(cell) not in unwanted}
    classes = grouped_spellings(counts)
    if not 2 <= len(classes) <= MAX_INFERRED_LABELS:
        raise InputError(
            f"{table.origin}: {column!r} has {counted(len(classes), 'distinct value')} ({listed(classes, 3)}), "
            f"and a column of labels has 2 to {MAX_INFERRED_LABELS}. Name another column, or list `task.labels`."
        )
    if {"-1", "0", "1"} <= classes.keys():
        raise InputError(
            f"{table.origin}: -1 in {column!r} may be a class or mean 'no label'. List the classes in `task.labels`."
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
            yield f"{found} is taken for a class. To leave it out, list it in `data.drop_labels`."
        elif meant := _likely_meant(key, {other: rows[other] for other in names}):
            yield (
                f"{found} may be a slip for {names[meant]!r} ({counted(rows[meant], 'row')}). If so, correct it, "
                f"or make it an alias in `task.labels`: {{{names[meant]}: [{name}], ...}}."
            )


def _likely_meant(key: str, rows: Mapping[str, int]) -> str | None:
    """A clearly more frequent label that is spelt almost the same. `tier 1` is no slip for `tier 2`."""
    frequent = [other for other, count in rows.items() if count >= 2 * rows[key]]
    for other in difflib.get_close_matches(key, frequent, cutoff=0.8):
        is_same_number = re.findall(r"\d+", key) == re.findall(r"\d+", other)
        is_opposite = key.endswith(other) or other.endswith(key)  # unhappy, invalid
        letters = Counter(key)
        letters.subtract(other)
        if is_same_number and not is_opposite and sum(map(abs, letters.values())) <= 2:
            return other
    return None
