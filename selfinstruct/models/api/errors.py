"""What a failed call means: try again, give up on this request, or stop the run."""

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from selfinstruct.core.errors import RunError
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Failure

# Providers disagree on statuses, so an error's codes and message are read too.
_BILLING_CODE = re.compile(r"insufficient_quota|credit_balance|spend_limit|usage_limit_exceeded|billing_(?:hard|not)")
_NO_CREDIT = re.compile(
    r"credit balance is too low|insufficient (?:credit|balance|funds)|out of credit|reached your .{0,30}usage limit",
    re.I,
)
_BAD_KEY = re.compile(
    r"api[ _-]?key[ _](?:is )?(?:not valid|invalid|expired)|(?:invalid|incorrect|pass a valid)[ _](?:x-)?api[ _-]?key",
    re.I,
)
_BLOCKED_CODE = re.compile(r"content_?(?:filter|policy)|moderation|data_inspection_failed|prohibited_content", re.I)
_BLOCKED = re.compile(
    r"requires moderation|\bby (?:\w+ )?moderation|content (?:management|filtering) policy"
    r"|(?:input|prompt|content|message) (?:was|has been) (?:flagged|blocked)",
    re.I,
)
_SPENT_ON_REASONING = re.compile(r"could not finish the message because max_tokens|output limit was reached", re.I)
_QUEUE_FULL = re.compile(r"enqueued token limit|token_limit_exceeded.*enqueued", re.I)
_FEATURE_FORBIDDEN = re.compile(r"not allowed to request", re.I)
_TOO_LONG = re.compile(r"context[_ ](?:length|size|window)|maximum context|prompt is too long|max_model_len", re.I)
_NO_PROVIDER = re.compile(r"no endpoints found that (?:can handle|support)", re.I)  # OpenRouter's
_RESPONSES_ONLY = re.compile(r"(?:only supported in|use) (?:the )?/?v1/responses", re.I)  # OpenAI's
_WAIT = re.compile(r"(?:retry|try again) (?:in|after) (?:(\d{1,9})m)?(\d{1,9}(?:\.\d+)?) ?s", re.I)
_NO_MODEL = re.compile(r"model_not_found|\bmodel\b.{0,120}(?:does not exist|not found)|(?:unknown|invalid) model", re.I)

_FATAL = {
    "billing": "the account is out of credit or over its limit",
    "authentication": "the server did not accept the key",
    "unknown model": "the server knows no such model or path. Check the model's name and `base_url`",
    "responses only": "this model needs OpenAI's Responses API, and only Chat Completions is supported. Use another",
    "no provider": (
        "no provider of this model takes every field of the request. Check `provider`, or leave a field out with "
        "null in `extra_body`, as in {stop: null}"
    ),
    "changed prompt": "the model would not get the prompt as it is written",
    "unsupported": "the provider cannot do what a setting asks",
    "no probabilities": "the server gives no log-probabilities, which `decide` needs. Use `decide: text`",
}
_RETRYABLE = {"throttled", "server", "connection", "timeout", "malformed", "no content"}


@dataclass
class ApiError(RunError):
    """A failed call to an API. Its `kind` decides what happens next."""

    kind: str
    message: str
    retry_after: float | None = None
    parameter: str | None = None
    code: str = ""
    status: int | None = None

    @property
    def retryable(self) -> bool:
        return self.kind in _RETRYABLE

    @property
    def fatal(self) -> bool:
        """Whether every other request would fail too."""
        return self.kind in _FATAL

    def __str__(self) -> str:
        return f"{_FATAL[self.kind]} ({self.message})." if self.fatal else f"{self.message}."

    def failure(self) -> Failure:
        return Failure(self.kind, self.message)


def from_status(status: int, body: Any, headers: Mapping[str, str]) -> ApiError:
    """Classify an HTTP error by its status, body and headers."""
    if isinstance(body, list) and body:  # Gemini's
        body = body[0]
    error = body.get("error", body) if isinstance(body, dict) else body
    details = error if isinstance(error, dict) else {}
    message = str(details.get("message") or details.get("detail") or error)[:2000]
    code = details.get("code")
    if status == 200 and isinstance(code, int) and 400 <= code < 600:  # OpenRouter's, after it has begun to reply
        status = code
    parameter = details.get("param")
    further = str(details.get("details"))[:10_000]  # where Gemini has the wait, and the quotas that are used up
    quotas = re.findall(r"'quotaId': '([^']*)'", further)
    is_over_for_the_day = bool(quotas) and all("PerDay" in quota for quota in quotas)
    return ApiError(
        "billing" if is_over_for_the_day else _kind(status, f"{details.get('type')} {code}"[:200], message),
        f"HTTP {status}: {shortened(message, 400)}",
        _retry_after(headers) or _stated_wait(message, further),
        parameter if isinstance(parameter, str) else None,
        code if isinstance(code, str) else "",
        status,
    )


def _kind(status: int, codes: str, message: str) -> str:
    said = f"{codes} {message}"
    if status == 402 or _BILLING_CODE.search(codes):
        return "billing"
    if status == 401:
        return "authentication"
    if status in (400, 429) and _QUEUE_FULL.search(said):
        return "queue full"
    if status == 429:
        return "throttled"
    if status < 500:
        if _NO_CREDIT.search(message):
            return "billing"
        if _BAD_KEY.search(said):
            return "authentication"
        if _BLOCKED_CODE.search(codes) or _BLOCKED.search(message):
            return "blocked"
        if _SPENT_ON_REASONING.search(message):
            return "spent on reasoning"
    if status == 403:
        return "rejected" if _FEATURE_FORBIDDEN.search(message) else "authentication"
    if status == 413 or _TOO_LONG.search(said):
        return "too long"
    if _NO_PROVIDER.search(message):
        return "no provider"
    if status == 404 and _RESPONSES_ONLY.search(message):
        return "responses only"
    if status == 404 or (status < 500 and _NO_MODEL.search(said)):
        return "unknown model"
    return "server" if status >= 500 or status in (200, 408, 409) else "rejected"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that the server asks for, or None if it gives no usable number."""
    milliseconds = headers.get("retry-after-ms")
    value = headers.get("retry-after", "")
    try:
        if milliseconds:
            seconds = float(milliseconds) / 1000
        elif value[:1].isdigit():
            seconds = float(value)
        else:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
    return seconds if math.isfinite(seconds) else None


def _stated_wait(message: str, details: str) -> float | None:
    """The seconds that an error's body asks for."""
    if delay := re.search(r"'retryDelay': '(\d{1,9}(?:\.\d+)?)s'", details):
        return float(delay[1]) + 1  # it is rounded down
    if wait := _WAIT.search(message):
        return 60 * int(wait[1] or 0) + float(wait[2])
    return None
