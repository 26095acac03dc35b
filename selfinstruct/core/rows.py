"""The rows of a run folder. `docs/formats.md` describes their JSON."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, TypeVar

from selfinstruct.core.hashing import digest
from selfinstruct.core.manifest import Manifest
from selfinstruct.core.types import Completion, Compression, Example, Failure, Message, Place, Prefix, Prompt, Response

Json = dict[str, Any]
T = TypeVar("T")
K = TypeVar("K")

_LONG_INPUT = 1000  # characters
_JUDGE_SCORES = ("masked", "masked_moved", "masked_dummy", "quality", "quality_moved", "quality_dummy")


@dataclass(frozen=True, slots=True)
class _ExampleRow:
    id: str
    inputs: dict[str, str]
    options: tuple[str, ...]
    label: str
    cluster: str
    key: str

    def example(self) -> Example:
        return Example(self.id, self.inputs, self.label, cluster=self.cluster, options=self.options, key=self.key)


@dataclass(frozen=True, slots=True)
class ItemRow(_ExampleRow):
    slices: dict[str, str] | None = None

    @classmethod
    def of(cls, item: Example, slices: Sequence[str] = ()) -> "ItemRow":
        values = {name: (item.columns or {})[name] for name in slices}
        return cls(item.id, dict(item.inputs), item.options, item.label, item.cluster, item.key, values or None)


@dataclass(frozen=True, slots=True)
class DemoRow:
    condition: str
    seed: int
    draw: int
    position: int
    id: str
    label: str
    shown_label: str
    rationale: str | None
    source: str
    inputs: dict[str, str]
    options: tuple[str, ...]
    shown_length: int  # of the rationale, after the template
    item: str | None = None  # the test item that it was retrieved for

    def example(self) -> Example:
        return Example(self.id, self.inputs, self.label, options=self.options)


@dataclass(frozen=True, slots=True)
class PoolRow(_ExampleRow):
    """A row that may be retrieved. Under a condition's name it has its rationale, or None if it can get none."""

    rationales: dict[str, str | None] | None = None


@dataclass(frozen=True, slots=True)
class HelperRow:
    """One of the helper's attempts at a rationale."""

    helper: str
    id: str
    attempt: int
    prompt: str
    fault: str | None
    completion: Completion
    key: str
    candidate: int | None = None  # in a search


@dataclass(frozen=True, slots=True, kw_only=True)
class ErrorRow:
    """A request that got a failure in place of a response."""

    target: str
    condition: str
    seed: int
    draw: int
    id: str
    sample: int | None = None
    failure: Failure

    @property
    def place(self) -> Place:
        return self.target, self.condition


@dataclass(frozen=True, slots=True)
class JudgedRow:
    """A judge's scores for the text of this hash. A text without a rationale has none."""

    text: str
    trained_on: bool
    masked: float | None = None
    quality: float | None = None
    masked_moved: float | None = None
    quality_moved: float | None = None
    masked_dummy: float | None = None
    quality_dummy: float | None = None


@dataclass(frozen=True)
class RunRecord:
    """All that a run folder holds, but for what is derived from it."""

    manifest: Manifest
    items: list[ItemRow] = field(default_factory=list)
    demos: list[DemoRow] = field(default_factory=list)
    prefixes: dict[str, Prefix] = field(default_factory=dict)
    helper: list[HelperRow] = field(default_factory=list)
    responses: list[Response] = field(default_factory=list)
    errors: list[ErrorRow] = field(default_factory=list)
    judged: list[JudgedRow] = field(default_factory=list)

    def completions(self) -> dict[str, Completion]:
        rows: list[HelperRow | Response] = [*self.helper, *self.responses]
        return {row.key: row.completion for row in rows}

    def served_models(self) -> dict[str, str]:
        """For each target whose server gave one, the name under which it answered."""
        return {row.target: row.completion.model for row in self.responses if row.completion.model}

    def retrieves(self, condition: str) -> bool:
        """Whether a condition has other demonstrations for each item."""
        return any(demo.item for demo in self.demos if demo.condition == condition)

    def prompt_of(self, response: Response) -> Prompt:
        return Prompt(self.prefixes[response.prefix], response.suffix)

    def judgement(self, row: Response | DemoRow) -> JudgedRow | None:
        """A judge's scores for a response or a demonstration's rationale, if it has them yet."""
        if not self.judged:
            return None
        if isinstance(row, DemoRow):
            return self._judged_by_text.get(text_key(row, row.rationale or ""))
        return self._judged_by_text.get(text_key(self.items_by_id[row.id], row.completion.text))

    @cached_property
    def items_by_id(self) -> dict[str, ItemRow]:
        return {item.id: item for item in self.items}

    @cached_property
    def _judged_by_text(self) -> dict[str, JudgedRow]:
        return {row.text: row for row in self.judged}


def text_key(item: ItemRow | DemoRow, text: str) -> str:
    """A judge's scores are keyed by text, so that they stay true as the run grows."""
    return digest([item.inputs, item.label, text])[:20]


def response_rows(record: RunRecord) -> Iterator[Json]:
    for response in record.responses:
        row = as_json(response) | _judge_scores(record.judgement(response))
        if response.vote:
            row |= {"vote": response.vote.predicted, "confidence": response.vote.confidence}
        yield row


def demo_rows(record: RunRecord) -> Iterator[Json]:
    for demo in record.demos:
        yield as_json(demo) | _judge_scores(record.judgement(demo))


def _judge_scores(judged: JudgedRow | None) -> Json:
    """A text without a rationale gets nulls, and one that is not judged yet gets nothing."""
    return {name: getattr(judged, name) for name in _JUDGE_SCORES} if judged else {}


def as_json(row: Any) -> Json:
    """A typed row as one flat object. A nested part's fields stand among its own, and defaults are left out."""
    flat: Json = {}
    for name, default in _defaults(row.__class__).items():
        value = getattr(row, name)
        if isinstance(value, Completion):
            flat |= _completion_json(value)
        elif hasattr(value, "__dataclass_fields__"):
            flat |= as_json(value)
        elif value != default:
            flat[name] = list(value) if isinstance(value, tuple) else value
    return flat


@cache
def _defaults(kind: Any) -> Json:
    return {field.name: field.default for field in dataclasses.fields(kind) if "derived" not in field.metadata}


def _completion_json(completion: Completion) -> Json:
    always = {
        "response": completion.text,
        "finish_reason": completion.finish_reason,
        "prompt_tokens": completion.prompt_tokens,
        "completion_tokens": completion.completion_tokens,
        "cached_tokens": completion.cached_tokens,
        "reasoning": completion.reasoning,
    }
    where_set = as_json(completion)
    del where_set["text"]
    return always | where_set


def packed_suffix(suffix: str, item: ItemRow) -> str | list[str | dict[str, str]]:
    """A prompt's ending in parts, with {"input": NAME} for each long input, so that such a text is stored once."""
    parts: list[str | dict[str, str]] = []
    rest = suffix
    long_inputs = [name for name, text in item.inputs.items() if len(text) >= _LONG_INPUT and text in suffix]
    for name in sorted(long_inputs, key=lambda name: suffix.index(item.inputs[name])):
        before, found, after = rest.partition(item.inputs[name])
        if found:
            parts += [before, {"input": name}]
            rest = after
    return [*parts, rest] if parts else suffix


def prefix_json(prefix: Prefix) -> Json:
    """A prefix as it is stored. Its id, under the key `prefix`, is a hash of the rest."""
    content: Json = {"chat": prefix.chat, "turns": [turn._asdict() for turn in prefix.turns], "text": prefix.text}
    how = prefix.compression
    if how:
        content["compression"] = {
            "method": how.method,
            "tokens": how.tokens,
            "checksum": how.checksum,
            "source": how.source and prefix_json(how.source),
        }
    return {"prefix": digest(content)[:16], **content}


def prefix_from(stored: Json) -> Prefix:
    turns = tuple(Message(turn["role"], turn["content"]) for turn in stored["turns"])
    how = stored.get("compression")
    if how:
        source = how["source"] and prefix_from(how["source"])
        how = Compression(how["method"], how["tokens"], checksum=how["checksum"], source=source)
    return Prefix(stored["chat"], turns, stored["text"], how)


def grouped(things: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return groups
