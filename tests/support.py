"""Small things that many tests need."""

import csv
import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from selfinstruct.cli.commands import app
from selfinstruct.experiment.model import Model
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.models import make_backend
from selfinstruct.models.backend import Permissions
from selfinstruct.tasks import make_task
from tests.server import LABELS

ROOT = Path(__file__).parent.parent
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMAND = [sys.executable, "-m", "selfinstruct"]


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def shared(path):
    """Real public data, which is no part of the project."""
    need((ROOT.parent / "shared" / path).exists(), f"../shared/{path}")
    return ROOT.parent / "shared" / path


def task(kind="classification", **spec):
    return make_task(TaskSpec(kind=kind, **spec))


def backend(model, kind="transformers", **settings):
    return make_backend(Model(backend=kind, model=str(model), **settings), Permissions(), Path("cache"))


def pinned(model):
    """The commit that the product uses. Asking the hub for `main` could move it under a test that is running."""
    return backend(model).checkpoint.commit


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def write_csv(path, rows, encoding="utf-8", **dialect):
    with Path(path).open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def pairs(count, name):
    return [
        {
            "premise": f"The {name} scene {row // 3} is set.",
            "hypothesis": f"Claim {row} is made.",
            "label": LABELS[row % 3],
            "rationale": f"Ground {row} supports it.",
        }
        for row in range(count)
    ]


def saved(experiment, path="experiment.yaml"):
    Path(path).write_text(json.dumps(experiment, indent=1))
    return str(path)


def cli(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)


def command_line(*arguments, exit_code=0):
    """What a command prints. It runs in this process, which is quicker than `cli`."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.stdout


_UNDER_A_CAP = """
import resource, sys
import selfinstruct

resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for case in sys.argv[2:]:
    try:
        exec(sys.argv[1])
        print("It was not refused.")
    except selfinstruct.InputError as error:
        print(*str(error).splitlines())
"""


def under_a_cap(code, *cases):
    """How the code refuses each `case`, in a process that has little memory and CPU time."""
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # each thread's buffers count as memory
    command = [sys.executable, "-c", _UNDER_A_CAP, code, *cases]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | threads)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def is_up(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/health"):
            return True
    except OSError:
        return False


def all_ended(processes):
    return not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes)
