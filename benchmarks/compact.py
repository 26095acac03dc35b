"""`make bench-compact`: how much of the demonstrations' gain compression keeps. Updates results/compact.json.

Six Banking77 classes get meaningless names, so that only the demonstrations explain them.
kept = (compact - instruction) / (full - instruction), in accuracy. The fit was tuned on the fruits alone.
"""

import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas

import selfinstruct
from benchmarks.blocks import backend_of, our_model
from benchmarks.harness import measure_parts
from selfinstruct.methods.compression.compact import Fit
from selfinstruct.models.local import packed

NAMES = {
    "colours": ["red", "green", "blue", "yellow", "purple", "orange"],
    "animals": ["cat", "dog", "horse", "bird", "fish", "mouse"],
    "fruits": ["apple", "lemon", "grape", "peach", "cherry", "plum"],
}
DRAWS = {"colours": 2, "animals": 1}
ITEMS_A_DRAW = 72
TOKENS = 42
LONG_SHOTS, LONG_TOKENS = 22, 150  # a prefix of about 4,000 tokens
TARGET = our_model("int8").model_dump(exclude_unset=True)


def renamed(names: str) -> dict[str, Any]:
    """An experiment on six classes that no other set of names has."""
    splits = {split: pandas.DataFrame(selfinstruct.data(f"banking77:{split}").records) for split in ("train", "test")}
    classes = sorted(set(splits["test"].label))
    random.Random(0).shuffle(classes)
    first = 6 * list(NAMES).index(names)
    new_names = dict(zip(classes[first : first + 6], NAMES[names], strict=True))
    pool, test = (rows.assign(label=rows.label.map(new_names)).dropna(subset="label") for rows in splits.values())
    return {
        "name": f"compact-{names}",
        "task": {"inputs": ["text"], "labels": NAMES[names]},
        "data": {"demos": pool[["text", "label"]], "test": test[["text", "label"]]},
        "target": TARGET,
        "generation": {"max_tokens": 12},
        "design": {"block": ITEMS_A_DRAW},
        "baseline": "full",
    }


def compacted(tokens: int) -> dict[str, Any]:
    return {"compress": {"method": "compact", "tokens": tokens}}


def figures_of(responses: pandas.DataFrame) -> dict[str, Any]:
    means = responses.groupby("condition").correct.mean()
    kept = (means - means["instruction"]) / (means["full"] - means["instruction"])
    return {
        "items": int((responses.condition == "full").sum()),
        "accuracy": means.round(3).to_dict(),
        "kept": kept.drop(["full", "instruction"]).round(3).to_dict(),
    }


def figures_of_run(run: selfinstruct.Run) -> dict[str, Any]:
    print(run)
    row = run.summary.set_index("condition").loc["compact"]
    sizes = {
        "draws": run.responses.draw.nunique(),
        "tokens": row.prefix_tokens,
        "compression": round(row.compression, 1),
    }
    return figures_of(run.responses) | sizes | {"agreement": round(row.agreement, 3)}


@contextmanager
def timed_fits() -> Iterator[list[int]]:
    seconds = []
    untimed = Fit.save

    def timed(fit: Fit, path: Path) -> None:
        fit.backend.load()
        started = time.perf_counter()
        untimed(fit, path)
        seconds.append(round(time.perf_counter() - started))

    with patch.object(Fit, "save", timed):
        yield seconds


def classes(folder: Path) -> dict[str, Any]:
    conditions = {
        "full": {"shots": 6},
        "compact": {"shots": 6} | compacted(TOKENS),
        "instruction": {"shots": 0},
        "cut": {"shots": 6, "compress": {"method": "cut", "tokens": TOKENS}},
        "permuted": {"shots": 6, "corrupt": "random-label"} | compacted(TOKENS),
    }
    runs = {}
    with timed_fits() as seconds:
        for names, draws in DRAWS.items():
            experiment = renamed(names) | {"conditions": conditions}
            runs[names] = selfinstruct.run(experiment, limit=draws * ITEMS_A_DRAW, out=folder / names)
    together = figures_of(pandas.concat(run.responses for run in runs.values()))
    return {names: figures_of_run(run) for names, run in runs.items()} | {"all": together, "seconds_to_fit": seconds}


def esnli(folder: Path) -> dict[str, Any]:
    """The responses have rationales."""
    full = {"shots": 4, "rationale": "dataset"}
    experiment = {
        "data": {"demos": "esnli:train", "test": "esnli:test", "limit": ITEMS_A_DRAW},
        "target": TARGET,
        "generation": {"max_tokens": 64},
        "design": "crossed",
        "conditions": {"full": full, "compact": full | compacted(32), "instruction": {"shots": 0}},
    }
    run = selfinstruct.run(experiment, out=folder)
    reasoning = run.reasoning.set_index("condition").with_reasoning.round(3).to_dict()
    return {"esnli": figures_of_run(run) | {"with_reasoning": reasoning}}


def shipped(folder: Path) -> dict[str, Any]:
    """The shipped experiment, which has `gist` and `soft` too."""
    selfinstruct.gist_train("gist")
    return {"shipped": figures_of_run(selfinstruct.run("gist", out=folder))}


def long_prefix(folder: Path) -> dict[str, Any]:
    with timed_fits() as seconds:
        compact = _timed_run({"shots": LONG_SHOTS} | compacted(LONG_TOKENS), folder / "compact")
    full = _timed_run({"shots": LONG_SHOTS}, folder / "full")
    saved = full["seconds_an_item"] - compact["seconds_an_item"]
    pays_from = round((seconds[0] - full["seconds_for_prefix"]) / saved)
    return {"long": {"full": full, "compact": compact, "seconds_to_fit": seconds[0], "pays_from_items": pays_from}}


def _timed_run(condition: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The time of the model's steps. That of a step with both prefix and items is split by their tokens."""
    seconds = {"prefix": 0.0, "items": 0.0}
    untimed = packed.run_step

    def timed(model: Any, kv_cache: Any, spans: Any, tokens: list[int], scored: list[int]) -> Any:
        started = time.perf_counter()
        logits = untimed(model, kv_cache, spans, tokens, scored)
        first = spans[0]
        in_prefix = min(first.new, max(0, prefix - len(first.slots) + first.new)) / len(tokens)
        seconds["prefix"] += in_prefix * (time.perf_counter() - started)
        seconds["items"] += (1 - in_prefix) * (time.perf_counter() - started)
        return logits

    experiment = renamed("colours") | {"conditions": {"full": condition}}
    (prompt,) = selfinstruct.plan(experiment, limit=ITEMS_A_DRAW).prompts.values()
    prefix = backend_of(our_model("int8")).count_tokens([prompt])[0].shared
    with patch.object(packed, "run_step", timed):
        run = selfinstruct.run(experiment, limit=ITEMS_A_DRAW, out=folder / "run", cache_dir=folder)
    return {
        "prefix_tokens": prefix,
        "accuracy": round(run.responses.correct.mean(), 3),
        "seconds_for_prefix": round(seconds["prefix"]),
        "seconds_an_item": round(seconds["items"] / len(run.responses), 3),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        parts = classes, esnli, shipped, long_prefix
        in_folders = {part.__name__: partial(part, Path(scratch, part.__name__)) for part in parts}
        measure_parts("compact", in_folders, __doc__)
