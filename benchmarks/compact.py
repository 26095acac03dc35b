"""`make bench-compact`: how much of the demonstrations' gain `compact` keeps. Writes results/compact.json.

Six Banking77 classes get meaningless names, so that only the demonstrations explain them.
kept = (compact - instruction) / (full - instruction), in accuracy. The fit was tuned on the fruits alone.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas

import selfinstruct
from benchmarks.harness import save, start
from benchmarks.workload import BLOCKS_MODEL
from selfinstruct.methods.compression.compact import Fit

NAMES = {
    "colours": ["red", "green", "blue", "yellow", "purple", "orange"],
    "animals": ["cat", "dog", "horse", "bird", "fish", "mouse"],
    "fruits": ["apple", "lemon", "grape", "peach", "cherry", "plum"],
}
DRAWS = {"colours": 2, "animals": 1}
ITEMS_A_DRAW = 72
TOKENS = 45
TARGET = {"backend": "transformers", "model": BLOCKS_MODEL, "quantization": "int8", "device": "cpu"}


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


def kept_gain(folder: Path) -> dict[str, Any]:
    compact = {"shots": 6, "compress": {"method": "compact", "tokens": TOKENS}}
    conditions = {
        "full": {"shots": 6},
        "compact": compact,
        "instruction": {"shots": 0},
        "permuted": compact | {"corrupt": "random-label"},
    }
    figures: dict[str, Any] = {}
    responses = []
    for names, draws in DRAWS.items():
        run = selfinstruct.run(
            renamed(names) | {"conditions": conditions}, limit=draws * ITEMS_A_DRAW, out=folder / names
        )
        print(run)
        responses.append(run.responses)
        ratio = run.summary.set_index("condition").compression["compact"]
        figures[names] = accuracies(run.responses) | {"draws": draws, "compression": round(ratio, 1)}
    return figures | {"all": accuracies(pandas.concat(responses))}


def accuracies(responses: pandas.DataFrame) -> dict[str, float]:
    means = responses.groupby("condition").correct.mean()
    kept = (means["compact"] - means["instruction"]) / (means["full"] - means["instruction"])
    items = int((responses.condition == "full").sum())
    return {"items": items, **means.round(3).to_dict(), "kept": round(kept, 3)}


def main() -> None:
    start(argparse.ArgumentParser(description=__doc__))
    seconds = []
    untimed = Fit.save

    def timed(fit: Fit, path: Path) -> None:
        fit.backend.load()
        started = time.perf_counter()
        untimed(fit, path)
        seconds.append(round(time.perf_counter() - started))

    with tempfile.TemporaryDirectory() as folder, patch.object(Fit, "save", timed):
        save("compact", kept_gain(Path(folder)) | {"seconds_to_fit": seconds})


if __name__ == "__main__":
    main()
