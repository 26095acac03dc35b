"""What a failed call means: try again, give up on this request, or stop the run."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from selfinstruct.core.text import shortened
from selfinstruct.core.types import Failure

_BILLING = re.compile(r"insufficient_quota|credit_balance|spend_limit|usage_limit_exceeded|billing_(?:hard|not)")
_TOO_LONG = re.compile(r"context[_ ](?:length|size|window)|maximum context|prompt is too long|max_model_len", re.I)
_NO_MODEL = re.compile(r"model_not_found|\bmodel\b.{0,120}(?:does not exist|not found)|(?:unknown|invalid) model", re.I)
_FATAL = {
    "billing": "the account is out of credit or over its limit",
    "authentication": "the server did not accept the key",
    "unknown model": "the server knows no such model or path. Check the model's name and `base_url`",
}
_RETRYABLE = {"throttled", "server", "connection", "timeout", "malformed", "no content"}


@dataclass
class Fault(Exception):
    """A failed call to an API. Its `kind` decides what happens next."""

    kind: str
    message: str
    retry_after: float | None = None
    parameter: str | None = None

    @property
    def retryable(self) -> bool:
        return self.kind in _RETRYABLE

    @property
    def fatal_cause(self) -> str | None:
        return f"{_FATAL[self.kind]} ({self.message})" if self.kind in _FATAL else None

    def failure(self) -> Failure:
        return Failure(self.kind, self.message)


def from_status(status: int, body: Any, headers: Mapping[str, str]) -> Fault:
    error = body.get("error", body) if isinstance(body, dict) else body
    details = error if isinstance(error, dict) else {}
    message = str(details.get("message") or details.get("detail") or error)[:2000]
    codes = f"{details.get('type')} {details.get('code')}"
    if status == 402 or _BILLING.search(codes):
        kind = "billing"
    elif status in (401, 403):
        kind = "authentication"
    elif status == 429:
        kind = "throttled"
    elif status == 413 or _TOO_LONG.search(f"{codes} {message}"):
        kind = "too long"
    elif status == 404 or (status < 500 and _NO_MODEL.search(f"{codes} {message}")):
        kind = "unknown model"
    else:
        kind = "server" if status >= 500 or status in (200, 408, 409) else "rejected"
    return Fault(kind, f"HTTP {status}: {shortened(message, 400)}", _retry_after(headers), details.get("param"))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    try:
        if milliseconds := headers.get("retry-after-ms"):
            return float(milliseconds) / 1000
        value = headers.get("retry-after", "")
        return float(value) if value[:1].isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return None
