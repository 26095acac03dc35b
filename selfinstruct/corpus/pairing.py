"""Find the same item in several sets of responses: by its id, by its inputs, or by its row."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix

from selfinstruct.core.errors import InputError, counted, listed, warn
from selfinstruct.core.text import name_key, shortened
from selfinstruct.core.types import Example
from selfinstruct.corpus.examples import content_key
from selfinstruct.corpus.responses import ResponseRow

Rows = Mapping[str, Sequence[ResponseRow]]  # by condition
Names = Mapping[str, Sequence[str]]  # by condition, what each row's item is called
_OPENING = r"[\n：。]|[:.?!]\s"  # where a template's opening may end
_ENDING = r"\n|[a-z][A-Z]\s"  # where its ending may start, read backwards: at a new line or a capitalised word
_REPEAT_NAMES = ("seed", "epoch", "repeat")
_MOST_OTHER_LABELS = 0.2  # where more of the items than this disagree, the files are not about the same items


@dataclass(frozen=True)
class Paired:
    items: list[Example]
    rows: dict[str, dict[str, list[ResponseRow]]]  # by condition and item id; several rows are repeats
    by: str  # completes "paired by ..."


def pair_items(rows: Rows) -> Paired:
    """The items that the conditions answer. What does not agree between the conditions is reported."""
    keys = {condition: [row.item.key for row in own] for condition, own in rows.items()}
    bare = {condition: bare_keys([row.item for row in own]) for condition, own in rows.items()}
    if _shared(bare) > _shared(keys):  # the inputs are whole prompts
        keys = bare
        rows = {condition: _without_template(own) for condition, own in rows.items()}
    names, by = _names(rows, keys)
    items: dict[str, Example] = {}
    paired: dict[str, dict[str, list[ResponseRow]]] = {condition: {} for condition in rows}
    disputed = {}
    for condition, own in rows.items():
        for row, name in zip(own, names[condition], strict=True):
            if name not in items:
                key = row.item.key or content_key({"id": name})
                items[name] = replace(row.item, id=name, key=key, cluster=row.item.cluster or key)
            if _right_answer(row.item) != _right_answer(items[name]):
                disputed[name] = (
                    f"{_shown(items[name])} is {items[name].label!r}, and {row.item.label!r} in {condition}"
                )
            paired[condition].setdefault(name, []).append(row)
    _report(paired, items, disputed, by)
    kept = {condition: {name: own[name] for name in own if name not in disputed} for condition, own in paired.items()}
    return Paired([item for name, item in items.items() if name not in disputed], kept, by)


def bare_keys(items: Sequence[Example]) -> list[str]:
    """Keys that ignore the lines, sentences and headings around all of the items, as a prompt's template is."""
    texts = _without_shared_ends(["\n".join(item.inputs.values()).strip() for item in items], _OPENING, _ENDING)
    bare = [text.strip(" \n\"'.?!") for text in texts]
    return [text and content_key({"": text}, sorted(item.options)) for text, item in zip(bare, items, strict=True)]


def _without_shared_ends(texts: list[str], opening: str, ending: str) -> list[str]:
    """The texts without the opening and the ending that they all share, each cut where its pattern last matches."""
    if len(set(texts)) < 2:
        return texts

    def shared_length(texts: list[str], boundary: str) -> int:
        shared = commonprefix(texts)  # noqa: RUF071 (these are texts, and not paths)
        return max((found.end() for found in re.finditer(boundary, shared)), default=0)

    start = shared_length(texts, opening)
    end = shared_length([text[start:][::-1] for text in texts], ending)
    return [text[start : len(text) - end] for text in texts]


def _without_template(rows: Sequence[ResponseRow]) -> list[ResponseRow]:
    """Where the only input is a whole prompt, store it as the prompt, and keep the item's own lines as the input."""
    filled = [name for name, text in rows[0].item.inputs.items() if text]
    if len(filled) != 1:
        return list(rows)
    prompts = [row.item.inputs.get(filled[0], "") for row in rows]
    trimmed = []
    for row, prompt, text in zip(rows, prompts, _without_shared_ends(prompts, "\n", "\n"), strict=True):
        item = replace(row.item, inputs={**row.item.inputs, filled[0]: text})
        trimmed.append(replace(row, item=item, prompt=row.prompt or prompt))
    return trimmed


def _shared(names: Names) -> int:
    """How many names occur under more than one condition."""
    uses = Counter(name for own in names.values() for name in set(own) if name)
    return sum(count > 1 for count in uses.values())


def _names(rows: Rows, keys: Names) -> tuple[Names, str]:
    """Ids name the items, unless the inputs show them to be wrong, as row numbers are after a shuffle."""
    ids = {condition: [row.item.id for row in own] for condition, own in rows.items()}
    has_ids = all(map(all, ids.values()))
    has_keys = all(map(any, keys.values()))
    if has_ids and not has_keys:
        return ids, "id"
    if has_ids:
        inputs = defaultdict(set)
        for condition in rows:
            for name, key in zip(ids[condition], keys[condition], strict=True):
                inputs[name].add(key)
        clashing = [name for name, own in inputs.items() if len(own - {""}) > 1]
        inputs_differ_by_design = _shared(keys) < _shared(ids) / 2
        if clashing:
            outcome = "They are still paired by id" if inputs_differ_by_design else "Items are paired by their inputs"
            warn(f"Different inputs share {counted(len(clashing), 'id')} ({listed(clashing, 3)}). {outcome}.")
        if inputs_differ_by_design or (not clashing and _shared(ids) >= _shared(keys)):
            return ids, "id"
    if has_keys:
        return _by_inputs(rows, keys), "their inputs"
    has_repeats = any(name_key(column) in _REPEAT_NAMES for own in rows.values() for column in own[0].cells)
    if has_repeats or len({tuple(row.item.label for row in own) for own in rows.values()}) > 1:
        cause = "an item may have several rows" if has_repeats else "their labels are not in the same order"
        raise InputError(
            f"The responses have no ids and no inputs, and {cause}, so nothing pairs them. "
            "Add a column that names each item, and pass it as `--id`."
        )
    warn("The responses have no ids and no inputs, so each row is treated as a separate item, in the files' order.")
    return {
        condition: [f"row {number + 1}" for number in range(len(own))] for condition, own in rows.items()
    }, "row order"


def _by_inputs(rows: Rows, keys: Names) -> Names:
    """Rows with the same inputs are one item, unless a single condition gives them different labels."""
    ambiguous = set()
    for condition, own in rows.items():
        labelled = {(key, _right_answer(row.item)) for key, row in zip(keys[condition], own, strict=True)}
        ambiguous |= {key for key, labels in Counter(key for key, _ in labelled).items() if labels > 1}

    def name(key: str, row: ResponseRow) -> str:
        if not key:
            return f"line {row.line}"
        return f"x{content_key({'': key, 'label': _right_answer(row.item)}) if key in ambiguous else key:.12}"

    return {condition: list(map(name, keys[condition], own)) for condition, own in rows.items()}


def _right_answer(item: Example) -> str:
    """The label, or its option's text, since another run may have shuffled the options."""
    index = ord(item.label) - ord("A") if len(item.label) == 1 else -1
    return item.options[index] if 0 <= index < len(item.options) else item.label


def _shown(item: Example) -> str:
    return repr(shortened(" ".join(item.inputs.values()).strip() or item.id, 50))


def _report(
    paired: Mapping[str, Mapping[str, object]], items: Mapping[str, Example], disputed: Mapping[str, str], by: str
) -> None:
    baseline, *others = paired
    for condition in others:
        shared = paired[condition].keys() & paired[baseline].keys()
        if not shared:
            first, second = (_shown(items[next(iter(paired[name]))]) for name in (baseline, condition))
            raise InputError(
                f"{baseline} and {condition} share no item, when paired by {by}: one starts with {first}, and the "
                f"other with {second}. If a column names the items in both, pass it as `--id`."
            )
        differing = [disputed[name] for name in paired[condition] if name in shared and name in disputed]
        if len(differing) > max(_MOST_OTHER_LABELS * len(shared), 1) or len(differing) == len(shared):
            raise InputError(
                f"The labels disagree for {len(differing):,} of the {counted(len(shared), 'item')} that {baseline} and "
                f"{condition} share, when paired by {by}: {differing[0]}. If the items are the same, give them the "
                "same labels. If the pairing is wrong, name the column that identifies an item with `--id`."
            )
    if disputed:
        examples = "; ".join(list(disputed.values())[:3])
        warn(f"Left out {counted(len(disputed), 'item')} whose labels disagree: {examples}.")
    for condition, own in paired.items():
        if missing := [item for name, item in items.items() if name not in own and name not in disputed]:
            warn(
                f"{condition} has no response for {len(missing):,} of the {counted(len(items), 'item')}, such as "
                f"{_shown(missing[0])}. Each comparison uses only the items that both of its conditions have."
            )
