"""The providers that have a short name, as in `anthropic:MODEL`: their addresses, key variables and prices."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal
from urllib.parse import urlsplit

Api = Literal["openai", "anthropic", "ollama"]  # the shape of the requests and replies


@dataclass(frozen=True)
class Provider:
    url: str
    key_variable: str
    url_variable: str = ""  # by which the provider's own clients are sent to another address
    api: Api = "openai"
    takes_breakpoints: bool = False  # whether a request can mark the end of a prefix for the prompt cache

    @property
    def is_hosted(self) -> bool:
        """False for a program that users run themselves, which needs no key and charges nothing."""
        return self.url.startswith("https:")

    @property
    def users_url(self) -> str:
        """The address that the user's key is meant for."""
        address = os.environ.get(self.url_variable, "").strip().rstrip("/") or self.url
        if "://" in address or self.is_hosted:
            return address
        # OLLAMA_HOST is also where the server listens, so it may be a bare `0.0.0.0` or `HOST:PORT`.
        port = "" if ":" in address.rpartition("]")[2] else f":{urlsplit(self.url).port}"
        host = "127.0.0.1" + address.removeprefix("0.0.0.0") if address.startswith(("0.0.0.0", ":")) else address
        return f"http://{host}{port}"


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL", takes_breakpoints=True),
    "anthropic": Provider(
        "https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "anthropic", takes_breakpoints=True
    ),
    "gemini": Provider("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "openrouter": Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", takes_breakpoints=True),
    "ollama": Provider("http://127.0.0.1:11434", "OLLAMA_API_KEY", "OLLAMA_HOST", "ollama"),
    "lmstudio": Provider("http://127.0.0.1:1234/v1", "LM_API_TOKEN"),
}

_PRICE_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}


def published_price(url: str, model: str, extra_body: Mapping[str, Any]) -> dict[str, float] | None:
    """US dollars for a million tokens, from the table that is installed with genai-prices. Nothing is fetched."""
    if not url.startswith("https:"):  # a server of one's own, for which the large table need not be imported
        return None
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, listing = get_snapshot().find_provider_model(model, None, None, url)
    except LookupError:
        return None
    tier = {name: extra_body[name] for name in ("service_tier", "speed") if name in extra_body}
    # Some prices fall at night. The day's highest keeps a budget a ceiling, whenever the run starts.
    hours = [datetime.now(UTC).replace(hour=hour) for hour in range(24)]
    prices = [_base_rates(listing.get_prices(hour, tier)) for hour in hours]
    known = [price for price in prices if "input" in price and "output" in price]
    return max(known, key=lambda price: price["input"], default=None)


def _base_rates(prices: object) -> dict[str, float]:
    """Where a rate rises for very long prompts, its `base` is the rate for the others."""
    rates = {ours: getattr(prices, theirs) for ours, theirs in _PRICE_KEYS.items()}
    return {name: float(getattr(rate, "base", rate)) for name, rate in rates.items() if rate is not None}
