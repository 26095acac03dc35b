"""Every command that needs no real model, on inputs of several sizes, through the command line and through Python.

Each is timed in a process of its own, imports included. The target answers at once, so only our own work counts.
"""

import contextlib
import csv
import io
import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from benchmarks.harness import Figures, in_own_process
from benchmarks.synthetic import WORDS, response, sentence

# Test items, conditions and classes.
SIZES = {"small": (60, 2, 3), "30 conditions": (500, 30, 10), "500 classes": (500, 3, 500), "large": (10_000, 3, 10)}
HUGE = (120_000, 30, 10)  # 3.6 million requests, which are only planned

# For each command: its arguments on the command line, and the same call in Python.
COMMANDS = {
    "init": ("init test.csv --target instant:any --out a.yaml", "init('test.csv', target='instant:any', out='b.yaml')"),
    "data": ("data test.csv --task study.yaml", "data('test.csv', task='study.yaml')"),
    "plan": ("plan study.yaml", "plan('study.yaml')"),
    "run": ("run study.yaml --out a --cache-dir cache-a", "run('study.yaml', out='b', cache_dir='cache-b')"),
    "report": ("report a", "report('a')"),
    "compare": ("compare a b", "compare('a', 'b')"),
    "export": ("export a", "export('a')"),
    "predict": ("predict a test.csv --out a.csv --cache-dir cache-a", "predict('b', 'test.csv', cache_dir='cache-b')"),
    "load": (None, "load('a')(text='A dog runs.')"),
    "score": ("score first.csv --task study.yaml", "score('first.csv', task='study.yaml')"),
    "import": ("import first.csv second.csv --out c", "import_responses(['first.csv', 'second.csv'], out='d')"),
}


def commands() -> Figures:
    figures = {name: _timed(size, list(COMMANDS)) for name, size in SIZES.items()}
    return figures | {"3.6 million requests": _timed(HUGE, ["plan"])}


def _timed(size: tuple[int, int, int], names: Sequence[str]) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder), *size)
        return {
            name: {
                way: in_own_process("benchmarks.commands", folder, name, way)["seconds"]
                for way, call in zip(("command line", "python"), COMMANDS[name], strict=True)
                if call
            }
            for name in names
        }


def write_inputs(folder: Path, items: int, conditions: int, classes: int) -> None:
    rng = random.Random(items)
    labels = [f"{WORDS[number % 19]}_{WORDS[number // 19 % 19]}_{number}" for number in range(classes)]

    def write(name: str, rows: Sequence[dict[str, Any]]) -> None:
        with (folder / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)

    def examples(count: int, kind: str) -> list[dict[str, Any]]:
        return [{"id": f"{kind}{n}", "text": sentence(rng, 18), "label": labels[n % classes]} for n in range(count)]

    test = examples(items, "t")
    write("test.csv", test)
    write("pool.csv", [row | {"rationale": sentence(rng, 14)} for row in examples(max(1000, 4 * classes), "p")])
    for name in ("first.csv", "second.csv"):
        write(name, [row | {"response": response(rng, 25, labels)} for row in test])
    study = {
        "task": {"inputs": ["text"], "labels": labels},
        "data": {"demos": "pool.csv", "test": "test.csv"},
        "target": "instant:any",
        "conditions": {
            f"c{n}": {"examples": 2 + n // 2, "rationale": "dataset" if n % 2 else "none"} for n in range(conditions)
        },
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))


def measure(folder: str, name: str, way: str) -> float:
    os.chdir(folder)
    os.environ["SELFINSTRUCT_CACHE_DIR"] = "cache"
    labels = yaml.safe_load(Path("study.yaml").read_text())["task"]["labels"]
    started = time.perf_counter()
    import selfinstruct

    class Instant(selfinstruct.Backend):
        def generate(self, requests: Sequence[Any]) -> Iterator[Any]:
            rng = random.Random(0)
            return ((index, selfinstruct.Completion(response(rng, 25, labels))) for index in range(len(requests)))

    selfinstruct.register_backend("instant", Instant)
    arguments, call = COMMANDS[name]
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
        if way == "python":
            print(eval(f"selfinstruct.{call}"))
        else:
            _command_line(str(arguments))
    return time.perf_counter() - started


def _command_line(arguments: str) -> None:
    from selfinstruct.cli import main

    sys.argv = ["selfinstruct", *arguments.split()]
    try:
        main()
    except SystemExit as ending:
        if ending.code:
            raise


if __name__ == "__main__":
    print(json.dumps({"seconds": round(measure(*sys.argv[1:]), 1)}))
