"""Write request bodies, and change how they are written when the server says so."""

import re
from typing import Any

from selfinstruct.core.hashing import digest, stable_hash
from selfinstruct.core.types import Prefix, Prompt, Request
from selfinstruct.models.api.endpoint import Endpoint
from selfinstruct.models.api.faults import Fault
from selfinstruct.models.backend import prefix_characters

_MOST_STOPS = 4
_CACHEABLE_CHARACTERS = 4000  # providers cache from 1,024 tokens on
_CAPS = ("max_tokens", "max_completion_tokens")
_ESSENTIAL = {"model", "messages", "prompt", "prompt_cache_key", "prompt_cache_options"}
_MARKS = "prompt cache marks"
_NOT_KNOWN = re.compile(
    r"support|unknown|unrecogni|unexpected|not (?:permitted|allowed)|deprecated|extra|instead", re.I
)


class Dialect:
    def __init__(self, endpoint: Endpoint) -> None:
        self.model = endpoint.model
        self.is_openai = endpoint.is_openai
        usual_cap = "max_completion_tokens" if self.is_openai else "max_tokens"
        self.cap: str = self.model.max_tokens_field or usual_cap
        self.renamed = False
        self.dropped: set[str] = set()
        self.changes: list[str] = []

    @staticmethod
    def path(request: Request) -> str:
        return "/chat/completions" if request.prompt.prefix.chat else "/completions"

    def marks(self, prefix: Prefix) -> bool:
        # Some servers join a message's parts with a space or newline, so only OpenAI gets a message split in two.
        possible = prefix.chat and (prefix.turns or (self.is_openai and prefix.text))
        worthwhile = prefix_characters(prefix) >= _CACHEABLE_CHARACTERS
        wanted = worthwhile if self.model.prompt_cache is None else self.model.prompt_cache
        return bool(possible) and wanted and _MARKS not in self.dropped

    def body(self, request: Request, with_stop: bool = True) -> dict[str, Any]:
        prompt, sampling = request.prompt, request.sampling
        body: dict[str, Any] = {"model": self.model.model}
        if not prompt.prefix.chat:
            body |= {"prompt": prompt.text, "max_tokens": sampling.max_tokens}
        else:
            body |= self._marked(prompt) if self.marks(prompt.prefix) else {"messages": prompt.messages}
            body[self.cap] = sampling.max_tokens
        body["temperature"] = sampling.temperature
        if sampling.top_p < 1:
            body["top_p"] = sampling.top_p
        if sampling.seed is not None:
            body["seed"] = stable_hash(sampling.seed, sampling.sample, prompt.text) % 2**31
        if sampling.stop and with_stop:
            body["stop"] = list(sampling.stop[:_MOST_STOPS])
        return {key: value for key, value in (body | self.model.extra_body).items() if key not in self.dropped}

    def _marked(self, prompt: Prompt) -> dict[str, Any]:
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

    def adapt(self, fault: Fault, sent: dict[str, Any]) -> bool:
        """Whether the next body will lack what the server rejected in `sent`."""
        if fault.kind != "rejected":
            return False
        places = {key: re.search(rf"\b{re.escape(key)}\b", fault.message) for key in sent.keys() - _ESSENTIAL}
        mentioned = sorted((place.start(), key) for key, place in places.items() if place)
        unknown = _NOT_KNOWN.search(fault.message)
        name = None
        if fault.parameter in places:
            name = fault.parameter
        elif mentioned and unknown:
            name = mentioned[0][1]
        if name in _CAPS:  # never dropped, since it is what bounds the cost
            if name == self.cap and unknown and not self.renamed and "messages" in sent:
                self.cap = "max_completion_tokens" if name == "max_tokens" else "max_tokens"
                self.renamed = True
                self.changes.append(f"{name} is sent as {self.cap}, since the server said: {fault.message}")
            return name != self.cap and "messages" in sent
        # Marks change no response, so they go whenever they might be the cause.
        name = name or (_MARKS if "prompt_cache_options" in sent else None)
        if name and name not in self.dropped:
            self.dropped.add(name)
            self.changes.append(f"requests go without {name}, since the server said: {fault.message}")
        return bool(name)
