"""Build the bodies of requests, and adapt them to the parameters that a server rejects."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from selfinstruct.core.errors import log
from selfinstruct.core.hashing import digest, stable_hash
from selfinstruct.core.types import Prefix, Prompt, Request
from selfinstruct.experiment.providers import Api
from selfinstruct.models.api.endpoint import Endpoint
from selfinstruct.models.api.errors import ApiError
from selfinstruct.models.backend import CACHEABLE_CHARACTERS, prefix_characters

_MOST_STOPS = 4
_OTHER_CAP = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_NEVER_NAMED = {"model", "messages", "prompt", "prompt_cache_key", "prompt_cache_options"}
_PER_PROMPT = {"messages", "prompt", "seed", "prompt_cache_key"}
_LOGPROB_PARAMETERS = {"logprobs", "top_logprobs"}
_CONTINUATION = {"continue_final_message": True, "add_generation_prompt": False}
_TOP_LOGPROBS = 20
_TOP_LOGPROBS_OF_OPENAI_RAW = 5
_MOST_PREFIXES_REMEMBERED = 100_000
_MOST_BREAKPOINT_FAILURES = 3  # requests that failed with a cache breakpoint and worked without

# These turn off the sampling defaults that a server takes from itself or from the checkpoint.
_NEUTRAL_SAMPLING = {"presence_penalty": 0, "frequency_penalty": 0, "top_p": 1, "top_k": 0, "min_p": 0}
_REPETITION_PENALTY = {"vllm": "repetition_penalty", "llama.cpp": "repeat_penalty", "ollama": "repeat_penalty"}

_NOT_KNOWN = re.compile(
    r"support|unknown|unrecogni|unexpected|not (?:permitted|allowed)|deprecated|extra\b|extra_forbidden|instead", re.I
)
_BAD_VALUE = re.compile(
    r"(?:invalid|unknown|unrecogni.ed|unexpected)[ _](?:value|type|variant)|(?:supported|allowed|valid) values"
    r"|(?:must|should) be|\b(?:expected|between|range|maximum|minimum|one of|too (?:large|high|low|small))\b",
    re.I,
)
_UNSUPPORTED_VALUE = re.compile(r"unsupported[ _]value|does not support ['\"\d]|may only be set to 1", re.I)


@dataclass(frozen=True)
class Payload:
    """A request, and the body that is sent for it."""

    request: Request
    body: dict[str, Any]
    controls_cache: bool  # it says what the provider's prompt cache is to keep: a prefix, or nothing
    notes: tuple[str, ...]  # on what was left out
    server: str | None  # whose own sampling defaults it turns off
    api: Api  # into which the body is translated

    @property
    def settings(self) -> str:
        """The request body without the prompt-specific fields.

        A server accepts or rejects all requests with equal settings.
        """
        return json.dumps({name: None if name in _PER_PROMPT else value for name, value in self.body.items()})


def api_path(request: Request) -> str:
    return "/chat/completions" if request.prompt.prefix.chat else "/completions"


def pop_mapping(body: dict[str, Any], name: str) -> dict[str, Any]:
    """Take out a field that is to be translated. It comes from the user's settings, so it may be of any type."""
    value = body.pop(name, {})
    if not isinstance(value, dict):
        raise ApiError("unsupported", f"`{name}` must be a mapping of keys to values")
    return value


class RequestBuilder:
    """Builds payloads for one server. It adapts a bounded number of times, and never changes back."""

    def __init__(self, endpoint: Endpoint, notes: list[str]) -> None:
        self.model = endpoint.model
        self.is_openai = endpoint.is_openai
        usual_field = "max_completion_tokens" if self.is_openai else "max_tokens"
        self.max_tokens_field: str = self.model.max_tokens_field or usual_field
        self.dropped: dict[str, str] = {}  # a note for each parameter that requests go without
        self.api = endpoint.provider.api
        self.server: str | None = "ollama" if self.api == "ollama" else self.model.server  # or as a reply has shown
        if self.api == "anthropic":
            self.dropped["seed"] = "requests go without seed, since Anthropic's API has none"
        self.accepted: set[str] = set()  # the settings of the payloads that were answered
        self.stops_thinking = False  # the server ends separate thinking at a stop string, so it is sent none
        self._notes = notes
        self._renamed = False
        self._is_hosted = endpoint.provider.is_hosted
        # Some servers join a message's parts with a space or newline, so only these get a message split in two.
        self._may_split = self.is_openai or self.model.backend in ("anthropic", "openrouter")
        self._takes_breakpoints = None if endpoint.provider.takes_breakpoints or self.model.prompt_cache else False
        self._sole_requests: dict[int, int | None] = {}  # hashes: a prefix's only request so far, or None if it recurs
        self._breakpoint_failures = 0
        self._rejected_with_breakpoint: dict[Request, ApiError] = {}
        self._rejected_with_temperature: dict[Request, ApiError] = {}

    def is_cacheable(self, prefix: Prefix) -> bool:
        """Whether requests with this prefix cost less once the provider has answered one of them."""
        worthwhile = self._is_hosted and prefix_characters(prefix) >= CACHEABLE_CHARACTERS
        return worthwhile if self.model.prompt_cache is None else self.model.prompt_cache

    def expect(self, requests: Iterable[Request]) -> None:
        """Learn which prefixes recur, within these requests or from earlier ones. A retry does not count."""
        if len(self._sole_requests) > _MOST_PREFIXES_REMEMBERED:  # a service may run for months
            self._sole_requests.clear()
        for request in requests:
            prompt = request.prompt
            own = hash((prompt.suffix, prompt.prefill, request.sampling.sample))
            if self._sole_requests.setdefault(hash(prompt.prefix), own) != own:
                self._sole_requests[hash(prompt.prefix)] = None

    def _cache_fields(self, prompt: Prompt) -> dict[str, Any]:
        """A write to the cache costs extra, so only a prefix that recurs is marked."""
        prefix = prompt.prefix
        can_mark = prefix.chat and (prefix.turns or (self._may_split and prefix.text))
        if not (can_mark and self.is_cacheable(prefix)) or self._takes_breakpoints is False:
            return {}
        fields = {"prompt_cache_options": {"mode": "explicit"}}  # or OpenAI writes every whole prompt, and charges
        recurs = self._sole_requests.get(hash(prefix)) is None
        if recurs or self.model.prompt_cache:
            return fields | _with_breakpoint(prompt, self._may_split)
        return fields if self.api == "openai" else {}

    def build(self, request: Request, with_stop: bool, dropped: Mapping[str, str]) -> Payload:
        """A request's payload, without the parameters in `dropped`."""
        prompt = request.prompt
        cache_fields = {} if request in self._rejected_with_breakpoint else self._cache_fields(prompt)
        body: dict[str, Any] = {"model": self.model.model}
        if prompt.prefix.chat:
            body |= {"messages": prompt.messages} | cache_fields
            body[self.max_tokens_field] = request.sampling.max_tokens
        else:
            body |= {"prompt": prompt.text, "max_tokens": request.sampling.max_tokens}
        if prompt.prefill:
            body |= _CONTINUATION
        body |= self._neutral_sampling
        body |= _sampling_fields(request, with_stop and not self.stops_thinking)
        if request.decision and prompt.prefix.chat:
            body |= {"logprobs": True, "top_logprobs": _TOP_LOGPROBS}
        elif request.decision:
            body["logprobs"] = _TOP_LOGPROBS_OF_OPENAI_RAW if self.is_openai else _TOP_LOGPROBS
        body = {name: value for name, value in (body | self._extra_body(request)).items() if value is not None}
        if request.response_format:
            body["response_format"] = json.loads(request.response_format)
        if rejection := self._rejected_with_temperature.get(request):
            dropped = {"temperature": _explained("requests go without temperature", rejection), **dropped}
        left_out = [name for name in body if name in dropped and not _is_needed(name, request)]
        kept = {name: value for name, value in body.items() if name not in left_out}
        notes = tuple(dropped[name] for name in left_out)
        return Payload(request, kept, bool(cache_fields), notes, self.server, self.api)

    def _extra_body(self, request: Request) -> dict[str, Any]:
        """The model's fields with the condition's. Their arguments for the chat template are merged."""
        usual = self.model.extra_body
        own = request.own_fields
        arguments = usual.get("chat_template_kwargs"), own.get("chat_template_kwargs")
        if isinstance(arguments[0], dict) and isinstance(arguments[1], dict):
            own["chat_template_kwargs"] = arguments[0] | arguments[1]
        return usual | own

    @property
    def _neutral_sampling(self) -> dict[str, int]:
        return {_REPETITION_PENALTY[self.server]: 1, **_NEUTRAL_SAMPLING} if self.server else {}

    def recognise(self, server: str | None, sent: Payload) -> bool:
        """Identify the server from a reply.

        True if the request must be resent, as the server used its own sampling or may truncate.
        """
        if server == "ollama" and sent.api == "openai" and self.model.check_truncation:
            self.api = "ollama"  # its sampling stays the Modelfile's, as in the responses that are already cached
            self._takes_breakpoints = False
            return True
        if sent.server or server not in ("vllm", "llama.cpp"):
            return False
        self.server = server
        return True

    def adapt(self, error: ApiError, sent: Payload) -> bool:
        """Learn from a rejection. True if the request is worth sending again, as its payload has lost something."""
        if error.kind == "no provider" and "temperature" in sent.body:
            # It names no field. This is the usual one, but only this request goes without until that is shown.
            self._rejected_with_temperature[sent.request] = error
            return True
        if error.kind != "rejected":
            return False
        name = blamed_parameter(error, sent)
        if name is None:
            if sent.controls_cache and re.search("prompt_cache|cache_control", f"{error.parameter} {error.message}"):
                self._stop_breakpoints(error)
            elif sent.controls_cache:  # the cause may lie elsewhere, so only this request goes without
                self._rejected_with_breakpoint[sent.request] = error
            return sent.controls_cache
        is_unasked = not self.model.server and (name, sent.body[name]) in self._neutral_sampling.items()
        if _is_needed(name, sent.request) or not (is_unasked or _is_unsupported(error, name, sent.body[name])):
            return False
        if name in _OTHER_CAP:  # never dropped, since it is what bounds the cost
            return self._rename_max_tokens(error, name, sent)
        if name not in self.dropped:
            self.dropped[name] = self._note(f"requests go without {name}", error)
        return True

    def succeeded(self, sent: Payload) -> None:
        """Learn from a success whether the server takes a temperature, and cache breakpoints."""
        self.accepted.add(sent.settings)
        rejection = self._rejected_with_temperature.pop(sent.request, None)
        if rejection and "temperature" not in self.dropped:
            self.dropped["temperature"] = self._note("requests go without temperature", rejection)
        rejection = self._rejected_with_breakpoint.pop(sent.request, None)
        if self._takes_breakpoints is not None:
            return
        if sent.controls_cache and "prompt_cache_key" in sent.body:
            self._takes_breakpoints = True
        elif rejection:
            self._breakpoint_failures += 1
            if self._breakpoint_failures == _MOST_BREAKPOINT_FAILURES:
                self._stop_breakpoints(rejection)

    def _stop_breakpoints(self, error: ApiError) -> None:
        if self._takes_breakpoints is not False:
            self._takes_breakpoints = False
            self._note("requests go without prompt cache breakpoints", error)

    def _rename_max_tokens(self, error: ApiError, name: str, sent: Payload) -> bool:
        if name in self._extra_body(sent.request) or "messages" not in sent.body:
            return False
        if not self._renamed:
            self.max_tokens_field = _OTHER_CAP[name]
            self._renamed = True
            self._note(f"{name} is sent as {self.max_tokens_field}", error)
        return name != self.max_tokens_field

    def _note(self, change: str, error: ApiError) -> str:
        note = _explained(change, error)
        if note not in self._notes:
            self._notes.append(note)
            log.warning("%s: %s", self.model.title, note)
        return note


def _explained(change: str, error: ApiError) -> str:
    return f"{change}, since the server said: {error.message}"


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


def _with_breakpoint(prompt: Prompt, may_split: bool) -> dict[str, Any]:
    prefix = prompt.prefix
    messages: list[Any] = prompt.messages
    mark = {"type": "text", "prompt_cache_breakpoint": {"mode": "explicit"}}
    if may_split and 2 * len(prefix.text) > prefix_characters(prefix):  # the demonstrations are in the last message
        parts: list[Any] = [mark | {"text": prefix.text}, {"type": "text", "text": prompt.suffix}]
        messages[len(prefix.turns)]["content"] = [part for part in parts if part["text"]]
    else:
        last = messages[len(prefix.turns) - 1]
        last["content"] = [mark | {"text": last["content"]}]
    return {"messages": messages, "prompt_cache_key": digest([prefix.turns, prefix.text])[:32]}


def _is_needed(name: str, request: Request) -> bool:
    """Whether the request would measure something else without this parameter."""
    if name in request.own_fields or (request.prompt.prefill and name in _CONTINUATION):
        return True
    if name == "response_format":
        return request.response_format is not None
    return request.decision is not None and name in _LOGPROB_PARAMETERS


def blamed_parameter(error: ApiError, sent: Payload) -> str | None:
    """The parameter that an error names, or else the first that its message mentions."""
    names = sent.body.keys() - _NEVER_NAMED
    if error.parameter in names:
        return error.parameter
    positions = {}
    for name in names:
        mention = re.search(rf"\b{re.escape(name)}\b", error.message)
        if mention:
            positions[name] = mention.start()
    return min(positions, key=positions.__getitem__, default=None)


def _is_unsupported(error: ApiError, name: str, value: object) -> bool:
    """Whether the model takes no such parameter. A bad value for one that it does take is for the user to fix."""
    said = f"{error.code} {error.message}"
    if "only the default" in said.lower():
        return True
    if _BAD_VALUE.search(said):
        return False
    if _UNSUPPORTED_VALUE.search(said):
        return name == "temperature" and value == 0  # which is sent even if the user never asked for it
    return bool(_NOT_KNOWN.search(said))
