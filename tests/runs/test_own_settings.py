"""A condition's own `extra_body` and `chat_template_kwargs`."""

import pytest

import selfinstruct
from selfinstruct import InputError
from tests.models.local.test_prompts import TURNS
from tests.server import error
from tests.tiny_models import scripted_model

SWITCHED = TURNS + "{% if enable_thinking is not false %}<think>{% endif %}"


def test_each_row_sends_its_own_fields_over_the_target_s_and_so_does_its_saved_prompt(experiment, server):
    usual = {"user": "us", "reasoning_effort": "medium", "chat_template_kwargs": {"style": "terse"}}
    experiment["target"] = server.model(extra_body=usual)
    experiment["conditions"] = {
        "usual": {},
        "effort": {"extra_body": [{"reasoning_effort": "low"}, {"reasoning_effort": None}]},
        "quiet": {"chat_template_kwargs": {"enable_thinking": False}},
    }
    run = selfinstruct.run(experiment, limit=1)
    quiet = usual | {"chat_template_kwargs": {"style": "terse", "enable_thinking": False}}
    without = {name: value for name, value in usual.items() if name != "reasoning_effort"}
    sent = [{name: body[name] for name in usual if name in body} for body in server.requests]
    assert sorted(sent, key=str) == sorted([usual, usual | {"reasoning_effort": "low"}, without, quiet], key=str)
    assert "effort[extra_body=reasoning_effort low]" in list(run.summary.condition)

    selfinstruct.load(run.path, condition="quiet")(premise="New", hypothesis="Newer")
    assert server.requests[-1]["chat_template_kwargs"] == quiet["chat_template_kwargs"]


def test_a_field_that_the_server_rejects_is_not_dropped_to_make_two_rows_equal(experiment, server):
    refusal = error(400, "Unsupported parameter: reasoning_effort", param="reasoning_effort")
    server.answer = lambda body: refusal if "reasoning_effort" in body else None
    experiment["conditions"] = {"usual": {}, "high": {"extra_body": {"reasoning_effort": "high"}}}
    run = selfinstruct.run(experiment, limit=2)
    assert set(run.responses.condition) == {"usual"}
    assert not run.complete


def test_thinking_on_and_off_share_one_local_model(experiment, tmp_path, caplog):
    model = scripted_model(tmp_path / "model", "neutral", template=SWITCHED)
    experiment["target"] = f"transformers:{model}"
    experiment["generation"] = {"max_tokens": 4}
    experiment["conditions"] = {"on": {}, "off": {"chat_template_kwargs": {"enable_thinking": False}}}
    with caplog.at_level("INFO"):
        run = selfinstruct.run(experiment, limit=1)
    assert [text.startswith("<think>") for text in run.responses.response] == [True, False]
    assert caplog.text.count("Loading") == 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"extra_body": {"model": "another"}}, "extra_body.model: this field"),
        ({"extra_body": {"api_key": "abc"}}, "extra_body.api_key: a secret"),
        ({"extra_body": {"api_base": "https://example.invalid/v1"}}, "cannot send a URL"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "no effect"),
    ],
)
def test_what_would_leak_or_have_no_effect_is_refused(experiment, server, settings, cause):
    experiment |= {"target": server.model(format="plain"), "conditions": {"own": settings}}
    with pytest.raises(InputError, match=cause):
        selfinstruct.run(experiment)
    assert not server.requests
