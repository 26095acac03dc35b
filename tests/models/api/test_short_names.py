"""Each provider's usual address, key and price. Nothing is sent to a usual address: only the checks are run."""

import json
import re
import subprocess
import sys
from pathlib import Path

import genai_prices
import pytest

import selfinstruct
from selfinstruct import InputError
from selfinstruct.experiment.model import Model, Price
from selfinstruct.experiment.providers import PROVIDERS
from selfinstruct.models.backend import Permissions
from selfinstruct.models.budget import cost
from tests.models.api.claude_server import claude, message
from tests.models.asking import ask, numbered
from tests.server import completion
from tests.support import backend, command_line, saved

USUAL = {
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "gemini": ("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "ollama": ("http://127.0.0.1:11434", "OLLAMA_API_KEY"),
    "lmstudio": ("http://127.0.0.1:1234/v1", "LM_API_TOKEN"),
}


@pytest.fixture
def every_key(monkeypatch):
    for name, (_, variable) in USUAL.items():
        monkeypatch.setenv(variable, f"secret-of-{name}")


def any_reply(body):
    if "options" in body:
        return {"message": {"content": "neutral"}, "done_reason": "stop"}
    return message(body) if isinstance(body["messages"][0]["content"], list) else "neutral"


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_short_name_has_its_address_and_key_and_needs_no_consent(name, every_key):
    endpoint = backend("m", name).endpoint
    assert (endpoint.url, endpoint.key(Permissions())) == (USUAL[name][0], f"secret-of-{name}")


@pytest.mark.parametrize("name", ["anthropic", "gemini", "openrouter"])
def test_a_missing_key_is_named(name, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "another provider's")
    with pytest.raises(InputError, match=f"needs a key. Set the environment variable {USUAL[name][1]}.$"):
        backend("m", name).check_access()


@pytest.mark.parametrize("name", ["ollama", "lmstudio"])
def test_a_server_of_one_s_own_needs_no_key(name):
    assert backend("m", name).endpoint.key(Permissions()) is None


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_file_cannot_send_a_provider_s_key_to_another_host(name, every_key):
    others = [url for other, (url, _) in USUAL.items() if other != name and url.startswith("https:")]
    for url in ["https://models.example/v1", *others]:
        with pytest.raises(InputError, match=f"{USUAL[name][1]}.*--allow-host"):
            backend("m", name, base_url=url).check_access()


@pytest.mark.parametrize("name", ["anthropic", "gemini", "openrouter"])
@pytest.mark.parametrize("settings", [{"api_key_env": "OPENAI_API_KEY"}, {"headers": {"a": {"env": "OPENAI_API_KEY"}}}])
def test_a_file_cannot_send_a_provider_another_s_key(name, settings, every_key):
    with pytest.raises(InputError, match=r"OPENAI_API_KEY.*--allow-host"):
        backend("m", name, **settings).check_access()


def test_a_gateway_s_key_does_not_go_to_anthropic_s_host(every_key, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://gateway.example")
    backend("m", "anthropic").check_access()
    with pytest.raises(InputError, match=r"--allow-host api\.anthropic\.com"):
        backend("m", "anthropic", base_url="https://api.anthropic.com").check_access()


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_server_gets_no_secret_but_its_provider_s_key(server, name, every_key, monkeypatch):
    for variable in ("OPENAI_ORG_ID", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(variable, "secret-of-the-account")
    for variable in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(variable, "X-Team: secret-of-the-team")
    server.answer = any_reply
    (outcome,) = ask(server.model(backend=name), numbered(1))
    ((_, headers),) = server.calls
    assert [value for value in headers.values() if "secret-of" in value] == [f"Bearer secret-of-{name}"]
    assert outcome.text == "neutral"


def test_openai_s_headers_do_not_go_to_another_provider_s_own_address(server, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-ours")
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    server.answer = any_reply
    ask({"backend": "ollama", "model": "m"}, numbered(1))
    assert "org-ours" not in str(server.calls[0][1])


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":9000", "http://127.0.0.1:9000"),
        ("box.example:9000", "http://box.example:9000"),
        ("[::1]", "http://[::1]:11434"),
        ("https://box.example/", "https://box.example"),
    ],
)
def test_ollama_s_address_is_read_as_its_server_takes_it(given, url, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", given)
    assert backend("m", "ollama").endpoint.url == url


@pytest.mark.parametrize(
    ("model", "served", "noted"),
    [
        ("gemini-3.6-flash", "", True),
        ("google/gemini-3.5-flash-lite", "", True),
        ("gemini-flash-latest", "gemini-4-neon", True),
        ("gemini-3.5-flash", "", False),
        ("gemini-2.5-flash-lite", "", False),
    ],
)
def test_a_model_that_ignores_temperature_is_noted_on_its_responses(server, model, served, noted):
    server.answer = lambda body: completion(body, "neutral") | {"model": served}
    for _ in ("from the server", "from the cache"):
        (outcome,) = ask(server.model(backend="gemini", model=model), numbered(1))
        assert ("ignore temperature" in str(outcome.notes)) == noted


@pytest.mark.parametrize(
    ("settings", "provider"),
    [
        ({"backend": "openai", "model": "gpt-5.6"}, "openai"),
        ({"backend": "openai", "model": "gpt-5.6", "extra_body": {"service_tier": "priority"}}, "openai"),
        ({"backend": "anthropic", "model": "claude-haiku-4-5"}, "anthropic"),
        ({"backend": "gemini", "model": "gemini-3.6-flash"}, "google"),
        ({"backend": "openrouter", "model": "anthropic/claude-sonnet-4.5"}, "openrouter"),
        ({"backend": "openai", "model": "mistral-small-latest", "base_url": "https://api.mistral.ai/v1"}, "mistral"),
    ],
)
def test_the_default_price_gives_the_cost_that_genai_prices_calculates(settings, provider):
    usage = genai_prices.Usage(input_tokens=9000, cache_read_tokens=4000, output_tokens=500)
    context = settings.get("extra_body")
    expected = genai_prices.calc_price(usage, settings["model"], provider_id=provider, price_context=context)
    assert cost(Model(**settings).price, False, 9000, 500, 4000) == pytest.approx(float(expected.total_price))


@pytest.mark.parametrize(
    "settings",
    [
        {"backend": "anthropic", "model": "no-such-model"},
        {"backend": "openai", "model": "gpt-5.6", "base_url": "https://models.example/v1"},
        {"backend": "openai", "model": "gpt-5.6", "base_url": "http://127.0.0.1:8000/v1"},
        {"backend": "ollama", "model": "gpt-oss-20b"},
    ],
)
def test_an_unknown_model_or_server_has_no_price(settings):
    assert Model(**settings).price is None


def test_a_price_of_the_user_s_wins_whole():
    model = Model(backend="anthropic", model="claude-haiku-4-5", price={"input": 7, "output": 9})
    assert model.price == Price(input=7, output=9)


def test_plan_gives_a_cost_with_no_settings_key_or_network(experiment, monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("a connection was opened"))
    printed = command_line("plan", saved(experiment), "--target", "anthropic:claude-haiku-4-5")
    assert float(re.search(r"costing\s+about\s+(\d+\.\d+)\s+USD", printed)[1]) > 0


def test_neither_the_prices_nor_an_sdk_is_imported_until_it_is_needed():
    code = """
import sys, selfinstruct.cli.commands
from selfinstruct.experiment.model import Model
from selfinstruct.models import make_backend
make_backend(Model(backend="ollama", model="m"), None, None)
print(sys.modules.keys() & {"genai_prices", "anthropic", "openai"})
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_a_budget_in_money_holds_at_the_published_price(experiment, server):
    server.answer = lambda body: message(body, output_tokens=100_000)
    run = selfinstruct.run(
        experiment | {"target": claude(server, concurrency=1), "helper": None, "budget": {"money": 1}}
    )
    assert "budget is used up" in run.manifest["problems"][0]
    assert len(server.requests) == 2  # at 5 dollars for a million tokens


@pytest.mark.parametrize(
    ("price", "currency"),
    [(None, " USD"), ({"input": 1, "output": 5, "currency": "EUR"}, " EUR"), ({"input": 1, "output": 5}, "")],
)
def test_a_cost_names_its_currency_where_that_is_known(experiment, server, price, currency):
    server.answer = message
    experiment["target"] = claude(server, price=price)
    selfinstruct.run(experiment, out="run")
    printed = " ".join(selfinstruct.report("run").render().split())
    assert re.search(rf"It costs [\d.]+{currency} per 1,000 items", printed)


def test_prices_in_two_currencies_are_refused(experiment, server):
    experiment["target"] = claude(server)
    experiment["helper"] = claude(server, name="writer", price={"input": 1, "output": 5, "currency": "EUR"})
    experiment["conditions"] = {"helped": {"rationale": "helper"}}
    with pytest.raises(selfinstruct.InputError, match=r"one currency.*writer in EUR"):
        selfinstruct.run(experiment)
    assert not server.requests


def test_a_run_keeps_its_price_and_resumes_after_the_published_one_has_changed(experiment, server, monkeypatch):
    server.answer = message
    experiment["target"] = claude(server)
    first = selfinstruct.run(experiment, out="run")
    sent = len(server.requests)
    stored = json.loads(Path("run/manifest.json").read_text())["experiment"]["target"][0]["price"]
    doubled = {name: 2 * rate for name, rate in stored.items() if name != "currency"}
    monkeypatch.setattr("selfinstruct.experiment.model.published_price", lambda *_: doubled)
    assert list(selfinstruct.report("run").summary.cost_per_1000) == list(first.summary.cost_per_1000)
    resumed = selfinstruct.run(experiment, out="run")
    assert list(resumed.summary.cost_per_1000) == pytest.approx(list(2 * first.summary.cost_per_1000))
    assert len(server.requests) == sent


def test_a_saved_prompt_reaches_its_provider_with_that_provider_s_key(experiment, server, every_key):
    server.answer = message
    selfinstruct.run(experiment | {"target": claude(server)}, out="run", limit=2)
    router = selfinstruct.load(selfinstruct.load("run").save("saved"))
    assert router(premise="A new scene.", hypothesis="A new claim.").predicted == "neutral"
    assert server.keys == {"Bearer secret-of-anthropic"}


def test_another_model_in_the_run_s_place_has_its_own_price(experiment, server):
    server.answer = message
    selfinstruct.run(experiment | {"target": claude(server)}, out="run", limit=2)
    with pytest.raises(InputError, match="needs a `price`"):
        selfinstruct.predict("run", "test.csv", set={"target.model": "no-such-model", "budget.money": 1})
    assert selfinstruct.predict("run", "test.csv", set={"budget.money": 1}).predicted.notna().all()
