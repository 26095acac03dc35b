"""Write request bodies, and change how they are written when the server says so."""

import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from selfinstruct.core.errors import log
from selfinstruct.core.hashing import digest, stable_hash
from selfinstruct.core.types import Prefix, Prompt, Request
from selfinstruct.models.api.endpoint import Endpoint
from selfinstruct.models.api.faults import Fault
from selfinstruct.models.api.logprobs import LOGPROB_PARAMETERS, logprob_fields
from selfinstruct.models.api.servers import neutral_sampling
from selfinstruct.models.backend import prefix_characters

_MOST_STOPS = 4
_CACHEABLE_CHARACTERS = 4000  # providers cache from 1,024 tokens on
_OTHER_CAP = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_NEVER_NAMED = {"model", "messages", "prompt", "prompt_cache_key", "prompt_cache_options"}
_PROOFS_AGAINST_MARKS = 3  # requests that failed with marks and worked without

_NOT_KNOWN = re.compile(
    r"support|unknown|unrecogni|unexpected|not (?:permitted|allowed)|deprecated|extra\b|extra_forbidden|instead", re.I
)
_BAD_VALUE = re.compile(
    r"(?:invalid|unknown|unrecogni.ed|unexpected)[ _](?:value|type|variant)|(?:supported|allowed|valid) values"
    r"|(?:must|should) be|\b(?:expected|between|range|maximum|minimum|one of|too (?:large|high|low|small))\b",
    re.I,
)
_UNSUPPORTED_VALUE = re.compile(r"unsupported[ _]value|does not support ['\"\d]", re.I)


@dataclass(frozen=True)
class Draft:
    """A request's body as it is sent."""

    body: dict[str, Any]
    marked: bool  # for the provider's prompt cache
    notes: tuple[str, ...]  # on what was left out
    needed: frozenset[str]  # parameters without which the reply would be of no use


class Dialect:
    """How one server wants its requests. It changes a bounded number of times, and never changes back."""

    def __init__(self, endpoint: Endpoint, notes: list[str]) -> None:
        self.model = endpoint.model
        self.is_openai = endpoint.is_openai
        usual_cap = "max_completion_tokens" if self.is_openai else "max_tokens"
        self.cap: str = self.model.max_tokens_field or usual_cap
        self.dropped: Mapping[str, str] = {}  # a note for each parameter; replaced and not changed, as threads read it
        self._notes = notes
        self._learning = threading.Lock()
        self._renamed = False
        self._takes_marks: bool | None = None
        self._proofs_against_marks = 0

    @staticmethod
    def path(request: Request) -> str:
        return "/chat/completions" if request.prompt.prefix.chat else "/completions"

    def marks(self, prefix: Prefix) -> bool:
        """Whether the end of this prefix is marked for the provider's prompt cache."""
        # Some servers join a message's parts with a space or newline, so only OpenAI gets a message split in two.
        possible = prefix.chat and (prefix.turns or (self.is_openai and prefix.text))
        worthwhile = prefix_characters(prefix) >= _CACHEABLE_CHARACTERS
        wanted = worthwhile if self.model.prompt_cache is None else self.model.prompt_cache
        return bool(possible) and wanted and self._takes_marks is not False

    def draft(self, request: Request, with_stop: bool, with_marks: bool, dropped: Mapping[str, str]) -> Draft:
        """A request's body, without the parameters in `dropped`."""
        prompt = request.prompt
        marked = with_marks and self.marks(prompt.prefix)
        body: dict[str, Any] = {"model": self.model.model}
        if prompt.prefix.chat:
            body |= _marked(prompt) if marked else {"messages": prompt.messages}
            body[self.cap] = request.sampling.max_tokens
        else:
            body |= {"prompt": prompt.text, "max_tokens": request.sampling.max_tokens}
        if self.model.server:
            body |= neutral_sampling(self.model.server)
        body |= _sampling_fields(request, with_stop)
        body |= logprob_fields(request, self.is_openai)
        body |= self.model.extra_body
        needed = LOGPROB_PARAMETERS if request.decision else frozenset()
        dropped = {name: note for name, note in dropped.items() if name not in needed}
        kept = {name: value for name, value in body.items() if name not in dropped}
        notes = tuple(dropped[name] for name in body if name in dropped)
        return Draft(kept, marked, notes, needed)

    def adapt(self, fault: Fault, sent: Draft) -> bool:
        """Learn from a rejection. True only if something that `sent` had is gone from every later draft."""
        if fault.kind != "rejected":
            return False
        name = _blamed_parameter(fault, sent)
        with self._learning:
            if name is None:
                blames_marks = sent.marked and "prompt_cache" in f"{fault.parameter} {fault.message}"
                if blames_marks:
                    self._stop_marking(fault)
                return blames_marks
            if name in sent.needed or not _is_unsupported(fault, name, sent.body[name]):
                return False
            if name in _OTHER_CAP:  # never dropped, since it is what bounds the cost
                return self._rename_cap(fault, name, sent)
            if name not in self.dropped:
                note = self._note(f"requests go without {name}", fault)
                self.dropped = {**self.dropped, name: note}
            return True

    @staticmethod
    def might_be_marks(fault: Fault, sent: Draft) -> bool:
        """Whether a rejection that names no parameter is worth one more try without the marks."""
        return fault.kind == "rejected" and sent.marked and _blamed_parameter(fault, sent) is None

    def succeeded(self, sent: Draft, rejection_with_marks: Fault | None) -> None:
        """Weigh what a success says of the marks. One rejection proves nothing: it may have had another cause."""
        with self._learning:
            if self._takes_marks is not None:
                return
            if sent.marked:
                self._takes_marks = True
            elif rejection_with_marks:
                self._proofs_against_marks += 1
                if self._proofs_against_marks == _PROOFS_AGAINST_MARKS:
                    self._stop_marking(rejection_with_marks)

    def _stop_marking(self, fault: Fault) -> None:
        if self._takes_marks is not False:
            self._takes_marks = False
            self._note("requests go without prompt cache marks", fault)

    def _rename_cap(self, fault: Fault, name: str, sent: Draft) -> bool:
        if name in self.model.extra_body or "messages" not in sent.body:
            return False
        if not self._renamed:
            self.cap = _OTHER_CAP[name]
            self._renamed = True
            self._note(f"{name} is sent as {self.cap}", fault)
        return name != self.cap

    def _note(self, change: str, fault: Fault) -> str:
        note = f"{change}, since the server said: {fault.message}"
        if note not in self._notes:
            self._notes.append(note)
            log.warning("%s: %s", self.model.title, note)
        return note


def _sampling_fields(request: Request, with_stop: bool) -> dict[str, Any]:
    sampling = request.sampling
    fields: dict[str, Any] = {"temperature": sampling.temperature}
    if sampling.top_p < 1:
        fields["top_p"] = sampling.top_p
    if sampling.seed is not None:
        fields["seed"] = stable_hash(sampling.seed, sampling.sample, request.prompt.text) % 2**31
    if sampling.stop and with_stop:
        fields["stop"] = list(sampling.stop[:_MOST_STOPS])
    return fields


def _marked(prompt: Prompt) -> dict[str, Any]:
    messages: list[Any] = prompt.messages
    mark = {"type": "text", "prompt_cache_breakpoint": {"mode": "explicit"}}
    if prompt.prefix.turns:
        messages[-2]["content"] = [mark | {"text": messages[-2]["content"]}]
    else:
        messages[-1]["content"] = [mark | {"text": prompt.prefix.text}, {"type": "text", "text": prompt.suffix}]
    return {
        "messages": messages,
        "prompt_cache_options": {"mode": "explicit"},
        "prompt_cache_key": digest([prompt.prefix.turns, prompt.prefix.text])[:32],
    }


def _blamed_parameter(fault: Fault, sent: Draft) -> str | None:
    """The parameter that an error names, or else the first that its message mentions."""
    names = sent.body.keys() - _NEVER_NAMED
    if fault.parameter in names:
        return fault.parameter
    positions = {}
    for name in names:
        mention = re.search(rf"\b{re.escape(name)}\b", fault.message)
        if mention:
            positions[name] = mention.start()
    return min(positions, key=positions.__getitem__, default=None)


def _is_unsupported(fault: Fault, name: str, value: object) -> bool:
    """Whether the model takes no such parameter. A bad value for one that it does take is the user's to mend."""
    said = f"{fault.code} {fault.message}"
    if "only the default" in said.lower():
        return True
    if _BAD_VALUE.search(said):
        return False
    if _UNSUPPORTED_VALUE.search(said):
        return name == "temperature" and value == 0  # which is sent even if the user never asked for it
    return bool(_NOT_KNOWN.search(said))
