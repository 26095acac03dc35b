"""Turn prompts into token ids, so that the model gets the prompt that is reported.

Control tokens come from the chat template alone: their spelling in a prompt's own text stays text.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache, cached_property
from typing import Any

from selfinstruct.core.errors import InputError
from selfinstruct.core.types import Prefix, Prompt
from selfinstruct.models.local.checkpoint import THINKING_OPENERS, Checkpoint
from selfinstruct.tasks.answers.spans import is_thinking, only_closes_thinking, without_open_thinking

TEMPLATE_DATE = datetime(2026, 1, 1)  # what a chat template is told that today is
_TOKENIZE_AT_ONCE = 64
_SEAM = "\ufdd0\ufdd1\ufdd0"  # noncharacters; a text is tokenised in two parts where this stands
_QUESTION = "selfinstruct-question"


class Encoder:
    """Applies the chat template and tokenises. It loads the tokenizer late, so that a cached run stays quick."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.model = checkpoint.model
        self._controls_by_prefix: dict[Prefix, str | None] = {}
        self._question = cache(self._render_question)

    def encode(self, prompts: Sequence[Prompt]) -> Iterator[list[int]]:
        """Each prompt's token ids. It is tokenised whole, since a prefix alone may end in another token."""
        tokenizer = self.checkpoint.tokenizer
        bos = tokenizer.bos_token_id
        for start in range(0, len(prompts), _TOKENIZE_AT_ONCE):
            texts = [self._text(prompt) for prompt in prompts[start : start + _TOKENIZE_AT_ONCE]]
            framed = not prompts[0].prefix.chat  # a chat template writes its own special tokens
            encoded = tokenizer(texts, add_special_tokens=framed, verbose=False)["input_ids"]
            for text, whole in zip(texts, encoded, strict=True):
                tokens = self._in_parts(text, framed) if _SEAM in text else whole
                yield tokens[1:] if tokens[:2] == [bos, bos] else tokens

    def control_in(self, prompt: Prompt) -> str | None:
        """The first control token that a prompt's own text spells, if any."""
        prefix = prompt.prefix
        if prefix not in self._controls_by_prefix:
            spelt = (self._first_control(turn.content, 0) for turn in prefix.turns)
            self._controls_by_prefix[prefix] = next(filter(None, spelt), None)
        return self._controls_by_prefix[prefix] or self._first_control(prompt.text, self._own_start(prompt))

    @property
    def writes_date(self) -> bool:
        return "strftime_now" in self.checkpoint.chat_template and "date_string" not in self.model.chat_template_kwargs

    @cached_property
    def _may_open_thinking(self) -> bool:
        return any(opener in self.checkpoint.chat_template for opener in THINKING_OPENERS)

    def open_tag(self, prefix: Prefix) -> str:
        """The thinking tag with which the chat template ends every prompt that has this prefix, if any."""
        if not (prefix.chat and self._may_open_thinking):
            return ""
        ending = self._question(prefix.chat_template_kwargs).rpartition(_QUESTION)[2]
        return ending[len(without_open_thinking(ending)) :]

    @property
    def has_thinking_switch(self) -> bool:
        return "enable_thinking" in self.checkpoint.chat_template

    def thinks(self, prefix: Prefix) -> bool:
        """Whether the model, as its chat template is set, thinks before it answers."""
        if not prefix.chat:
            return False
        if self.open_tag(prefix):
            return True
        own = prefix.chat_template_kwargs
        if self.has_thinking_switch:
            return self._question(own) != self._question(own, enable_thinking=False)
        template = self.checkpoint.chat_template
        return "<|channel|>" in template or ("[THINK]" in template and "[THINK]" in self._question(own))

    def _render_question(self, own_kwargs: str, **switches: bool) -> str:
        return self._chat([{"role": "user", "content": _QUESTION}], json.loads(own_kwargs) | switches)

    def _text(self, prompt: Prompt) -> str:
        if prompt.prefix.chat:
            finished = replace(prompt, prefill="").messages
            messages = [message | {"content": self._with_seams(message["content"])} for message in finished]
            text = self._chat(messages, json.loads(prompt.prefix.chat_template_kwargs)) + self._prefill(prompt)
        else:
            start = self._own_start(prompt)
            text = prompt.text[:start] + self._with_seams(prompt.text[start:])
        return text.encode(errors="replace").decode()

    def _prefill(self, prompt: Prompt) -> str:
        """The unfinished turn, where the model itself would have written it. Only its thinking tags are controls."""

        def as_written(found: re.Match[str]) -> str:
            token = found[0]
            marks_thinking = is_thinking(token) or only_closes_thinking(token)
            return token if marks_thinking or token in self.checkpoint.thinking_markers else self._with_seams(token)

        text = prompt.prefill and prompt.prefill.removeprefix(self.open_tag(prompt.prefix))
        return self._controls.sub(as_written, text) if _may_hold_control(text) else text

    def _chat(self, messages: list[dict[str, str]], own_kwargs: dict[str, Any]) -> str:
        tokenizer = self.checkpoint.tokenizer
        settings = self.model.chat_template_kwargs | own_kwargs
        # A multimodal checkpoint may keep its template for its processor, where the tokenizer does not look.
        if self.writes_date or not tokenizer.chat_template:
            settings["chat_template"] = _pinned_clock() + settings.get("chat_template", self.checkpoint.chat_template)
        try:
            return str(tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **settings))
        except Exception as error:  # a template may raise anything
            raise InputError(f"{self.model.title}: its chat template refuses the prompt: {error}") from error

    def _own_start(self, prompt: Prompt) -> int:
        """Where the user's text begins. A raw prompt may open with the model's BOS token."""
        if prompt.prefix.chat or not _may_hold_control(prompt.prefix.text):
            return 0
        bos = self.checkpoint.bos_token
        return len(bos) if prompt.prefix.text.startswith(bos) else 0

    @cached_property
    def _controls(self) -> re.Pattern[str]:
        """Special tokens, and other added ones that the chat template writes, such as DeepSeek's turn markers."""
        template = self.checkpoint.chat_template
        added = self.checkpoint.added_tokens
        controls = [token for token, special in added.items() if special or token in template]
        marks = sorted((token for token in controls if len(token) > 1 and _may_hold_control(token)), key=len)
        return re.compile("|".join(map(re.escape, reversed(marks))) or "(?!)")

    def _first_control(self, text: str, start: int) -> str | None:
        found = self._controls.search(text, start) if _may_hold_control(text) else None
        return found[0] if found else None

    def _with_seams(self, text: str) -> str:
        """Put a seam inside each control token's spelling, so that the tokenizer reads it as ordinary text."""
        if not _may_hold_control(text):
            return text
        return self._controls.sub(lambda found: found[0][0] + _SEAM + found[0][1:], text)

    def _in_parts(self, text: str, framed: bool) -> list[int]:
        """Tokenise a text seam by seam. A `framed` one gets the tokenizer's own BOS and EOS around it."""
        tokenizer = self.checkpoint.tokenizer

        def bare(part: str) -> list[int]:
            return list(tokenizer.encode(part, add_special_tokens=False, verbose=False))

        first, *others = text.split(_SEAM)
        tokens = bare(first)
        for part in others:  # after a line break, since some tokenizers put a space before a text
            tokens += bare("\n" + part)[len(bare("\n")) :]
        if not framed:
            return tokens
        frame = tokenizer.encode("a")
        (letter, *_) = bare("a")
        start = frame.index(letter)
        return [*frame[:start], *tokens, *frame[start + len(bare("a")) :]]


def _pinned_clock() -> str:
    """Jinja that redefines `strftime_now` to give the pinned date. A template can be handed data, but no function."""
    fields = {f"%{letter}": TEMPLATE_DATE.strftime(f"%{letter}") for letter in "aAbBdDeFHIjmMpSTyYzZ"}
    fields |= {"%-d": str(TEMPLATE_DATE.day), "%-m": str(TEMPLATE_DATE.month)}
    filled = "format" + "".join(f" | replace('{code}', '{value}')" for code, value in fields.items())
    return "{% macro strftime_now(format) %}{{ " + filled + " }}{% endmacro %}\n"


def _may_hold_control(text: str) -> bool:
    return "<" in text or "[" in text
