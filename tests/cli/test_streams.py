"""What reaches a terminal, and what reaches a file, from the real process."""

import contextlib
import json
import os
import pty
import subprocess

import pytest

import selfinstruct
from tests.server import error
from tests.support import COMMAND, pairs, saved, write_csv

CODES = "\x1b]0;title\x07\x9b2J"
SPELT_OUT = r"\x1b]0;title\x07\x9b2J"
WINDOWS_CONSOLE = os.environ | {"PYTHONIOENCODING": "cp1252"}


def redirected(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, env=WINDOWS_CONSOLE, timeout=600)


def on_a_terminal(*arguments):
    screen, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen([*COMMAND, *arguments], stdout=terminal, stderr=terminal):
        os.close(terminal)
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while more := os.read(screen, 65536):
                shown += more
    os.close(screen)
    return shown.decode()


def controls_in(text):
    return set(text) & set("\x1b\x07\x9b")


def test_a_prompt_is_exact_in_a_file_and_harmless_on_a_terminal(experiment):
    experiment["task"] = {"kind": "nli", "instruction": f"Décidez 好 {CODES}."}
    run = selfinstruct.run(experiment, limit=1, set={"target.format": "plain"})
    arguments = ["export", "trial", "--condition", "none", "--format", "text"]
    expected = selfinstruct.export(run, condition="none", format="text")
    assert f"Décidez 好 {CODES}." in expected
    assert redirected(*arguments).stdout == expected.encode()
    shown = on_a_terminal(*arguments)
    assert f"Décidez 好 {SPELT_OUT}." in shown
    assert not controls_in(shown)


def test_rows_are_exact_in_a_file_and_harmless_on_a_terminal():
    path = write_csv("rows.csv", [row | {"premise": f"Café 好 {CODES}."} for row in pairs(3, "test")])
    rows = redirected("data", path, "--task", "nli", "--jsonl").stdout.decode().splitlines()
    assert {json.loads(row)["premise"] for row in rows} == {f"Café 好 {CODES}."}
    assert not controls_in(on_a_terminal("data", path, "--task", "nli", "--jsonl"))


@pytest.mark.parametrize("command", ["run --debug", "plan --prompts"])
def test_names_and_a_server_s_error_bring_no_escape_code(experiment, server, command):
    rows = [{f"text{CODES}": f"Note {row}", "label": f"class{CODES}{row % 2}"} for row in range(12)]
    experiment["data"] = {"source": write_csv("rows.csv", rows)}
    experiment["task"] = {"inputs": [f"text{CODES}"], "label": "label", "labels": [row["label"] for row in rows[:2]]}
    experiment["conditions"] = {"none": {"shots": 1}}
    experiment["target"]["name"] = f"modèle 好{CODES}"
    server.answer = lambda body: error(401, f"No{CODES}")
    name, flag = command.split()
    done = redirected(name, saved(experiment), flag)
    printed = (done.stdout + done.stderr).decode()
    assert f"modèle 好{SPELT_OUT}" in printed
    assert not controls_in(printed)


def test_a_warning_in_python_brings_none_either(experiment, server, caplog):
    server.answer = lambda body: error(400, f"Unknown parameter temperature{CODES}") if "temperature" in body else None
    selfinstruct.run(experiment, limit=1)
    assert SPELT_OUT in caplog.text
    assert not controls_in(caplog.text)
