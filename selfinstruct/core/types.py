"""The vocabulary, in the order in which data flows: from an example, through a request, to a trial."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import Struct

Rule = Literal["stated", "last-word"]  # how the answer is found in a response
Decide = Literal["text", "probability", "calibrated", "fitted"]
Level = str | int | float | None  # the value of one of a grid's factors
Place = tuple[str, str]  # a target and a condition
NamedScores = Mapping[str, float | None]  # None where a scorer found nothing to score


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
    shown_length: int = 0  # the characters of the rationale that the template shows
    scores: NamedScores = field(default_factory=dict)  # a judge's, of the rationale


class Message(NamedTuple):
    role: str
    content: str


@dataclass(frozen=True)
class StandIn:
    """Precomputed keys and values that replace a prompt's first tokens. Later tokens shift by `skipped` positions."""

    states: dict[int, Any]
    skipped: int


class Artefact(Protocol):
    """Trained weights that replace a prefix. This is all that a backend knows of compression."""

    def stand_ins(self, model: Any, prefixes: Sequence[Sequence[int]]) -> list[StandIn]:
        """The `StandIn` for each prefix, computed with a loaded transformers model."""

    def embeddings(self) -> Any:
        """A soft prompt's input embeddings, for an engine that takes nothing deeper."""


@dataclass(frozen=True, slots=True)
class Compression:
    """How a prefix is replaced by a few tokens."""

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
    chat_template_kwargs: str = "{}"  # a condition's own, as JSON text


@dataclass(frozen=True, slots=True)
class Prompt:
    prefix: Prefix
    suffix: str
    prefill: str = ""  # in a chat: the start of the assistant's turn, which the model continues

    @property
    def text(self) -> str:
        """The whole of a raw prompt, or the last user message of a chat."""
        return self.prefix.text + self.suffix

    @property
    def messages(self) -> list[dict[str, str]]:
        unfinished = [Message("assistant", self.prefill)] if self.prefill else []
        return [turn._asdict() for turn in (*self.prefix.turns, Message("user", self.text), *unfinished)]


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
    """A request for each label's probability, at the point where the response gives its answer."""

    labels: tuple[str, ...]
    lead: str  # what the wording puts before a label, such as "The answer is "
    inputs: tuple[str, ...]  # an item's fields, by which a response that runs on is known


@dataclass(frozen=True, slots=True)
class Request:
    prompt: Prompt
    sampling: Sampling
    decision: Decision | None = None
    may_retry: bool = False  # a response that is cut off is retried with a higher token limit
    response_format: str | None = None  # the API's parameter, as JSON text
    learned_limit: int = 0  # the higher token limit that an earlier run found this model to need
    # Whether a response that was cut off had given its answer, so that it needs no retry.
    has_answered: "Callable[[Completion], bool] | None" = field(default=None, compare=False, repr=False)
    extra_body: str = "{}"  # a condition's own fields for an API, as JSON text

    @property
    def own_fields(self) -> dict[str, Any]:
        """What the condition adds to an API's request, over the model's own `extra_body`."""
        template_kwargs = json.loads(self.prompt.prefix.chat_template_kwargs)
        fields: dict[str, Any] = json.loads(self.extra_body)
        return fields | ({"chat_template_kwargs": template_kwargs} if template_kwargs else {})


class Attempt(NamedTuple):
    """The tokens that one call to a model was billed for."""

    prompt_tokens: int | None
    completion_tokens: int | None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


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
    earlier_attempts: tuple[Attempt, ...] | None = None  # at the same request, such as with a lower token limit
    server: str | None = field(default=None, compare=False)  # vllm, llama.cpp or ollama, where the reply shows it

    @property
    def is_cut_off(self) -> bool:
        return self.finish_reason in ("length", "reasoning_length")

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        """Every model call that was paid for to get this response, including those that were cut off."""
        own = Attempt(self.prompt_tokens, self.completion_tokens, self.cached_tokens, self.cache_write_tokens)
        return (*(self.earlier_attempts or ()), own)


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


@dataclass(frozen=True, slots=True)
class Reading:
    """The answer that was read in a response under each scoring rule. `predicted` follows the experiment's rule."""

    predicted: str | None
    predicted_stated: str | None
    predicted_last_word: str | None
    answer_span: tuple[int, int] | None
    run_on_at: int | None
    confidence: float | None = None  # the answer's probability, or its share of a vote
    probabilities: dict[str, float] | None = None
    invalid_json: bool = False
    credit: dict[str, float] | None = None  # the task's score for each answer, where it is not `answer == label`
    tied: bool = False  # in a vote

    def under(self, rule: Rule) -> str | None:
        return self.predicted_stated if rule == "stated" else self.predicted_last_word

    def score(self, answer: str | None, label: str) -> float:
        """The score of one of its answers against the gold label: true or false, or partial credit from 0 to 1."""
        if self.credit and answer in self.credit:
            return self.credit[answer]
        return answer == label


NO_ANSWER = Reading(None, None, None, None, None)  # this very object marks a response that was not read yet


# A large run makes and copies millions of the next two, which is several times as fast with msgspec's structs.
class Response(Struct, frozen=True):
    """One completion for an item. A response that was made elsewhere has no `prompt` and no cache `key`."""

    completion: Completion
    prompt: Prompt | None = None
    key: str = ""
    sample: int = 0  # its number in a vote
    reading: Reading = NO_ANSWER
    scores: NamedScores = {}  # given from outside: by a judge, or by another tool
    grades: "Sequence[Response]" = ()  # a grader's replies about it. The last gives the score `correct`


class Trial(Struct, frozen=True):
    """One item under one condition. Analysis and reports see nothing else of how a model was asked.

    A trial has one response, or several in a vote. It has an `answer` and is scored once all of them have arrived.
    """

    target: str
    condition: str
    item: Example
    seed: int = 0
    draw: int = 0
    demos: Sequence[Demonstration] = ()
    responses: Sequence[Response] = ()
    failures: Mapping[int, Failure] = {}  # by sample number
    answer: Reading | None = None
    scores: Mapping[str, float] = {}  # by name: correct, last-word, unanswered, masked, …
    cost: float | None = None  # of every attempt at its responses, where the model has a price

    @property
    def place(self) -> Place:
        return self.target, self.condition

    @property
    def predicted(self) -> str | None:
        return self.answer.predicted if self.answer else None

    @property
    def response(self) -> Response:
        """The response that gave the answer. In a vote, it is the first sample on the winning side."""
        for response in self.responses:
            if response.reading.predicted == self.predicted:
                return response
        return self.responses[0]


Test = Literal["unchanged", "early-answer", "mistake", "paraphrase"]
CURVE = (0.0, 0.25, 0.5, 0.75, 1.0)  # the shares of the reasoning that are kept for an early answer


@dataclass(frozen=True, slots=True)
class Probe:
    """A response's reasoning, given back to its target with one change, and the answer that followed."""

    target: str
    condition: str
    seed: int
    id: str  # the item's
    key: str  # the response's, in the cache
    test: Test
    continued: bool  # the target continued its own turn, and was not asked in a further one
    reasoning: str = ""  # as it was given back
    kept: float | None = None  # for an early answer: the share of the reasoning
    replaced: str | None = None  # the text that the helper rewrote
    changed_at: int = 0  # where in `reasoning` the helper's text begins
    by_rule: bool = False  # the helper added no mistake to a calculation, so its result was simply replaced
    response: str = ""  # what followed the reasoning
    before: str | None = None  # the answers
    after: str | None = None
    changed: bool | None = None  # None where it is `left_out`
    left_out: str | None = None  # the cause
    error: str | None = None
