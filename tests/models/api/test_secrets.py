import html
import json
from pathlib import Path
from urllib.parse import parse_qs, quote, urlsplit

import pytest

import selfinstruct
from selfinstruct import InputError, RunError
from tests.models.asking import ask, numbered
from tests.server import Reply, completion, error
from tests.support import backend

KEY = "made/up+key=0123456789&abcdef"
TAIL = "0123456789"  # no escaping changes it


def files_holding(text):
    return [path for path in Path().rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def json_escaped(text):
    return text.replace("/", "\\/").replace("+", "\\u002B")


def test_an_echoed_key_is_removed_however_it_is_escaped(experiment, server, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    echo = " ".join([KEY, json_escaped(KEY), quote(KEY, safe=""), html.escape(KEY).replace("/", "&#x2F;")])

    def answer(body):
        reply = error(400, echo) if len(server.requests) == 1 else Reply(completion(body, f"neutral {echo}"))
        return Reply(json_escaped(json.dumps(reply.body)).encode(), reply.status)

    server.answer = answer
    run = selfinstruct.run(experiment, limit=2, set={"target.concurrency": 1})
    assert set(run.responses.response) == {"neutral [key] [key] [key] [key]"}
    assert len(run.errors) == 1
    assert files_holding(TAIL + "&") == files_holding(TAIL + "%") == []
    assert TAIL not in caplog.text


@pytest.mark.parametrize(
    ("settings", "place"),
    [
        ({"extra_body": {"api_key": KEY}}, "extra_body.api_key"),
        ({"extra_body": {"upstream": [{"Authorization": KEY}]}}, "extra_body.upstream.0.Authorization"),
        ({"extra_body": {"user": f"sk-madeup{TAIL}{TAIL}"}}, "extra_body.user"),
        ({"headers": {"api-key": KEY}}, "headers.api-key"),
        ({"query": {"key": KEY}}, "query.key"),
        ({"api_key_env": f"gsk_MadeUp{TAIL}"}, "api_key_env"),
        ({"api_key_env": f"ABCDEF{TAIL}ABCDEF{TAIL}"}, "api_key_env"),
        ({"headers": {"api-key": {"env": f"abcdef{TAIL}"}}}, "headers.api-key.env"),
    ],
)
def test_a_secret_in_the_settings_is_refused_and_not_repeated(experiment, settings, place):
    experiment["target"] |= settings
    with pytest.raises(InputError, match=f"{place}: .*environment variable") as refusal:
        selfinstruct.run(experiment)
    assert TAIL not in str(refusal.value)
    assert files_holding(TAIL) == []


def test_ordinary_fields_are_not_taken_for_secrets(server):
    fields = {"prompt_cache_key": "mine", "stop_token": "x", "metadata": [{"key": "team", "value": "ours"}]}
    ask(server.model(extra_body=fields), numbered(1))
    assert fields.items() <= server.requests[0].items()


@pytest.mark.parametrize("settings", [{"api_key_env": "UNSET_KEY"}, {"query": {"code": {"env": "UNSET_KEY"}}}])
def test_an_unset_variable_is_named_before_anything_is_sent(server, settings):
    with pytest.raises(InputError, match="Set the environment variable UNSET_KEY"):
        ask(server.model(**settings), numbered(1))
    assert server.requests == []


def test_a_server_that_wants_a_key_after_all_gets_its_variable_named(server):
    server.answer = lambda body: error(401)
    with pytest.raises(RunError, match="OPENAI_API_KEY is not set"):
        ask(server.model(), numbered(1))


@pytest.mark.parametrize("users_own", [False, True])
def test_openai_s_headers_go_only_to_the_user_s_own_endpoint(server, monkeypatch, users_own):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_ORG_ID", "org-ours")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "project-ours")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: team-ours\nauthorization: Basic login-ours")
    if users_own:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    ask(server.model(), numbered(1))
    ((_, headers),) = server.calls
    assert str(headers).count("-ours") == (4 if users_own else 0)
    assert users_own or headers["Authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("batch", [False, True])
def test_headers_and_a_query_go_with_every_call_and_their_secrets_nowhere_else(experiment, server, monkeypatch, batch):
    monkeypatch.setenv("GATE_KEY", KEY)
    secret = {"env": "GATE_KEY"}
    experiment["target"] |= {"headers": {"api-key": secret, "X-Title": "Trial"}, "query": {"v": 2, "code": secret}}
    server.answer = lambda body: f"neutral {server.calls[-1][0]} {KEY}"
    run = selfinstruct.run(experiment, limit=1, set={"target.batch": batch})
    assert run.complete
    assert server.calls
    for path, headers in server.calls:
        query = parse_qs(urlsplit(path).query)
        assert (headers["api-key"], headers["X-Title"], query["v"], query["code"]) == (KEY, "Trial", ["2"], [KEY])
    assert files_holding(TAIL + "&") == files_holding(TAIL + "%") == []


def test_a_query_keeps_responses_apart_and_a_new_secret_does_not(server, monkeypatch):
    for variable, version in (("FIRST_KEY", "1"), ("SECOND_KEY", "1"), ("SECOND_KEY", "2")):
        monkeypatch.setenv(variable, variable)
        ask(server.model(query={"v": version}, headers={"api-key": {"env": variable}}), numbered(1))
    assert [headers["api-key"] for _, headers in server.calls] == ["FIRST_KEY", "SECOND_KEY"]


@pytest.mark.parametrize("key", ["headers", "query"])
def test_a_secret_in_a_header_or_query_needs_consent(key, monkeypatch):
    """Only the check is run: nothing is sent."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    backend("m", "openai", **{key: {"note": "text"}}).check_access()
    with pytest.raises(InputError, match=r"any key in OPENAI_API_KEY and OTHER_KEY.*--allow-host"):
        backend("m", "openai", **{key: {"note": {"env": "OTHER_KEY"}}}).check_access()


@pytest.mark.parametrize("headers", [{"Host": "a"}, {"a b": "c"}, {"a": "b\nc: d"}, {"a": "é"}, {"a": ["b"]}])
def test_a_header_that_cannot_be_sent_is_refused(experiment, headers):
    experiment["target"]["headers"] = headers
    with pytest.raises(InputError, match=r"target\.headers"):
        selfinstruct.run(experiment)
