"""The whole vocabulary, in the order in which data flows. Three things travel: a request, a response and its score."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol


@dataclass(frozen=True, slots=True)
class Example:
    """One labelled row. Items of the same `cluster` are not independent evidence."""

    id: str
    inputs: Mapping[str, str]
    label: str
    rationale: str | None = None
    cluster: str = ""
    options: tuple[str, ...] = ()
    columns: Mapping[str, str] | None = None  # further columns that a condition reads
    key: str = ""  # a hash of the inputs, equal for two copies of one item


@dataclass(frozen=True, slots=True)
class Demonstration:
    """An example as a prompt shows it. `source` says where its rationale came from."""

    example: Example
    shown_label: str
    rationale: str | None
    source: str
    intact: str | None = None  # the rationale before an ablation changed its words, which decides its frame


class Message(NamedTuple):
    role: str
    content: str


@dataclass(frozen=True)
class StandIn:
    """Ready keys and values for a prompt's first tokens. Later tokens stand `skipped` positions further on."""

    states: dict[int, Any]
    skipped: int


class Artefact(Protocol):
    """Trained weights that replace a prefix. This is all that a backend knows of compression."""

    def stand_ins(self, model: Any, prefixes: Sequence[Sequence[int]]) -> list[StandIn]:
        """One for each prefix, from a loaded transformers model."""

    def embeddings(self) -> Any:
        """A soft prompt's input embeddings, for an engine that takes nothing deeper."""


@dataclass(frozen=True, slots=True)
class Compression:
    """A stand-in of a few tokens for a prefix."""

    method: Literal["compact", "gist", "soft", "cut"]
    tokens: int
    artefact: Artefact | None = None
    checksum: str = ""
    source: "Prefix | None" = None  # a control: compress this prefix, and not the prompt's own


@dataclass(frozen=True, slots=True)
class Prefix:
    """What the prompts of a cell share: whole chat turns, then the start of the last text."""

    chat: bool
    turns: tuple[Message, ...] = ()
    text: str = ""
    compression: Compression | None = None


@dataclass(frozen=True, slots=True)
class Prompt:
    prefix: Prefix
    suffix: str

    @property
    def text(self) -> str:
        """The whole of a raw prompt, or the last user message of a chat."""
        return self.prefix.text + self.suffix

    @property
    def messages(self) -> list[dict[str, str]]:
        return [turn._asdict() for turn in (*self.prefix.turns, Message("user", self.text))]


@dataclass(frozen=True, slots=True)
class Sampling:
    max_tokens: int = 256
    temperature: float = 0.0
    top_p: float = 1.0
    stop: tuple[str, ...] = ()
    patient_stop: bool = False  # the stop strings wait until the response has begun and thinking is over
    seed: int | None = None  # None when greedy, so that all seeds share one response
    sample: int = 0


@dataclass(frozen=True, slots=True)
class Decision:
    """Asks how likely each label is, at the place where the response gives its answer."""

    labels: tuple[str, ...]
    lead: str  # what the wording puts before a label, such as "The answer is "
    inputs: tuple[str, ...]  # an item's fields, by which a response that runs on is known


@dataclass(frozen=True, slots=True)
class Request:
    prompt: Prompt
    sampling: Sampling
    decision: Decision | None = None
    more_room: bool = False  # if the response is cut off, it is asked for again with a higher cap
    response_format: str | None = None  # the API's parameter, as JSON text


# A loop's last so many characters compress to under this share. Prose and working keep a fifth or more.
_LOOP_COMPRESSION = {1000: 0.15, 4000: 0.1}  # the longer ending shows a loop of several numbered steps
_SHORTEST_LOOP = 250  # bytes

# "reasoning_length": hidden reasoning used up the token budget before any answer.
FinishReason = Literal["stop", "length", "reasoning_length", "refusal"]


@dataclass(frozen=True, slots=True)
class Completion:
    """A model's raw response. Token counts are None where the backend gave none."""

    text: str
    finish_reason: FinishReason = "stop"
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning: str | None = None
    cache_write_tokens: int | None = None  # prompt tokens that the provider charged for putting in its cache
    notes: tuple[str, ...] = ()  # how the request that was sent differs from the one that was asked for
    log_probabilities: dict[str, float] | None = None  # of each label of a decision, before they are normalised
    model: str | None = None  # the name under which a server says it answered; "" if it gave none
    seconds: float | None = field(default=None, compare=False)  # of the call to an API that gave it

    @property
    def is_cut_off(self) -> bool:
        return self.finish_reason in ("length", "reasoning_length")

    @property
    def needs_room(self) -> bool:
        """Whether more tokens might finish it. They do not help a text that has fallen into a loop."""
        if not self.is_cut_off:
            return False
        for characters, share in _LOOP_COMPRESSION.items():
            ending = self.text[-characters:].encode(errors="replace")
            if len(ending) >= _SHORTEST_LOOP and len(zlib.compress(ending)) < share * len(ending):
                return False
        return True


@dataclass(frozen=True, slots=True)
class Failure:
    """A request that got no usable response. It is never scored, and the next run retries it."""

    kind: str
    message: str


@dataclass(frozen=True, slots=True)
class Answer:
    """A label, and where the response gives it."""

    label: str
    start: int
    end: int


_DERIVED = {"derived": True}  # marks a field that follows from the others, and is not stored


@dataclass(frozen=True, slots=True)
class Score:
    """The answer that was read in a response, under each scoring rule, and whether it is right.

    `predicted` and `correct` follow the headline rule, unless `probabilities` decide.
    """

    predicted: str | None
    predicted_stated: str | None
    predicted_last_word: str | None
    answer_span: tuple[int, int] | None
    run_on_at: int | None
    confidence: float | None = None  # the answer's probability, or its share of a vote
    probabilities: dict[str, float] | None = None
    invalid_json: bool = False
    credit: dict[str, float] | None = None  # what the task gives an answer, where equality with the label does not say
    correct: float = field(default=False, metadata=_DERIVED)  # a truth value, or a score from 0 to 1
    correct_stated: float = field(default=False, metadata=_DERIVED)
    correct_last_word: float = field(default=False, metadata=_DERIVED)
    gold_probability: float = field(default=0.0, metadata=_DERIVED)
    tied: bool = field(default=False, metadata=_DERIVED)


UNSCORED = Score(None, None, None, None, None)

Place = tuple[str, str]  # a target and a condition


@dataclass(frozen=True, slots=True, kw_only=True)
class Response:
    """A target's completion for one item. Its prompt is the stored `prefix` of this id, and then `suffix`."""

    target: str
    condition: str
    seed: int
    draw: int
    id: str
    sample: int | None = None  # in a vote
    label: str
    completion: Completion
    key: str  # in the cache
    prefix: str
    suffix: str
    score: Score = UNSCORED
    vote: Score | None = field(default=None, metadata=_DERIVED)  # of all its item's samples together

    @property
    def place(self) -> Place:
        return self.target, self.condition
