"""Data of any size, for measurements that no model takes part in."""

import csv
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

LABELS = ("entailment", "neutral", "contradiction")
WORDS = "a man woman dog child runs sits beside the red old bench river street holding watches near small crowd".split()  # noqa: SIM905


def sentence(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words)).capitalize() + "."


def response(rng: random.Random, words: int, labels: Sequence[str] = LABELS) -> str:
    return f"Because {sentence(rng, words)[:-1]}, the answer is {rng.choice(labels)}."


def write_pairs(path: Path, rows: int) -> Path:
    """Random words, in rows of e-SNLI's width."""
    rng = random.Random(rows)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["pairID", "gold_label", "Sentence1", "Sentence2", "Explanation_1", "marked_1", "marked_2"])
        for row in range(rows):
            premise, hypothesis = sentence(rng, 14), sentence(rng, 8)
            writer.writerow(
                [f"{row}.jpg#{rows}r1n", LABELS[row % 3], premise, hypothesis, sentence(rng, 14), premise, hypothesis]
            )
    return path


def files(pool: int, test: int) -> tempfile.TemporaryDirectory:
    folder = tempfile.TemporaryDirectory()
    write_pairs(Path(folder.name) / "pool.csv", pool)
    write_pairs(Path(folder.name) / "test.csv", test)
    return folder


def experiment(folder: str, target: Any, **changes: Any) -> dict[str, Any]:
    data = {"demos": f"{folder}/pool.csv", "test": f"{folder}/test.csv"}
    return {"data": data, "target": target, "conditions": {"cell": {"shots": 2, "rationale": "dataset"}}} | changes
