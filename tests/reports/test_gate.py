import math
from pathlib import Path

import pytest

import selfinstruct
from selfinstruct import InputError
from tests.reports.scripted import ITEMS
from tests.support import command_line, saved


@pytest.mark.parametrize(
    ("flags", "exit_code"),
    [
        (["--fail-if", "worse"], 0),
        (["--fail-if", "worse", "--fail-if", "better"], 3),
        (["--fail-under", 34], 0),  # above the baseline, which is replaced
        (["--fail-under", 100 * (1 - 2 / len(ITEMS)) - 1e-9], 0),
        (["--fail-under", 100 * (1 - 2 / len(ITEMS)) + 0.01], 3),
    ],
)
def test_run_and_report_exit_3_and_still_print(small, flags, exit_code):
    assert "Use “why”" in command_line("run", saved(small), *flags, exit_code=exit_code)
    assert '"verdict": "better"' in command_line("report", "trial", "--format", "json", *flags, exit_code=exit_code)


def test_a_contrast_counts(small, caplog):
    command_line("run", saved(small | {"contrasts": [["none", "why"]]}), "--fail-if", "worse", exit_code=3)
    assert "'none' on scripted:acme/learner is worse against 'why'" in caplog.text


def test_compare_and_several_runs(small):
    selfinstruct.run(small, out="good")
    selfinstruct.run(small | {"target": "scripted:acme/stubborn"}, out="bad")
    command_line("compare", "good", "bad", "--fail-if", "worse", exit_code=3)
    command_line("compare", "bad", "good", "--fail-if", "worse")
    assert "pooled" in command_line("report", "good", "bad", "--fail-if", "better", exit_code=3)
    assert list(selfinstruct.report("good", "bad").summary.run) == ["good", "good", "bad", "bad"]
    with pytest.raises(InputError, match="cannot be used with --table"):
        command_line("report", "good", "bad", "--format", "html", "--table", "accuracy")


def test_an_incomplete_run_passes_no_gate(small):
    selfinstruct.run(small, out="whole")
    command_line("run", saved(small | {"target": "scripted:flaky"}), "--fail-if", "worse", exit_code=1)
    command_line("report", "trial")
    command_line("report", "trial", "--fail-under", 1, exit_code=1)
    command_line("report", "whole", "trial", "--fail-if", "worse", exit_code=1)
    command_line("compare", "whole", "trial", "--fail-if", "worse", exit_code=1)


@pytest.mark.parametrize("flag", [("--fail-if", "wrose"), *(("--fail-under", n) for n in (0.8, -1, 101, math.nan))])
def test_a_bad_value_is_refused_before_anything_runs(small, flag):
    with pytest.raises(InputError, match=flag[0]):
        command_line("run", saved(small), *flag)
    assert not Path("results").exists()


def test_a_gate_that_could_never_fail_is_refused(small):
    with pytest.raises(InputError, match="nothing is compared"):
        command_line("run", saved(small | {"conditions": {"none": {}}}), "--fail-if", "worse")
