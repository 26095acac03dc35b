"""How well the judge names labels, and how well its scores agree with people. Writes results/judge.json."""

import argparse
import csv
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import selfinstruct
from benchmarks.harness import ROOT, peak_memory_gb, published_file, save, start
from selfinstruct.corpus.examples import content_key
from selfinstruct.experiment.load import load
from selfinstruct.methods.judge.cases import case_of
from selfinstruct.methods.judge.judge import Judge
from selfinstruct.runs.study import Study

RATINGS_URL = (
    "https://raw.githubusercontent.com/allenai/few_shot_explanations/"
    "fb155b2ea9033f25cc167e51d4b4b6f5c52dd314/data/acceptability_annotations/snli_train.csv"
)
RATINGS_SHA256 = "7218dd792a437c7bb1ac8300070d271408d544b94674e452f641b5f14adf56bf"
EXPERIMENT = {"name": "esnli", "data": {"demos": "esnli:train", "test": "esnli:test"}, "conditions": {"a": {}}}
EXAMPLES = 8000
RESAMPLES = 1000


def published(ratings: Path) -> dict[tuple[str, str], tuple[str, float]]:
    """Each rationale's premise, and the NLL that GPT-3 gave it. The product never reads that column."""
    found = {}
    with ratings.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            inputs = {name: row[f"Input.{name}"].strip() for name in ("premise", "hypothesis")}
            for n in range(1, 6):
                rationale = row[f"Input.explanation_{n}"].strip().replace("\r\n", "\n")
                found[content_key(inputs), rationale] = inputs["premise"], float(row[f"Input.nll_{n}"])
    return found


def agreement(held_out: list[dict], ratings: Path) -> dict:
    known = published(ratings)
    premises, nll = map(np.array, zip(*(known[row["key"], row["rationale"]] for row in held_out), strict=True))
    accepted = np.array([row["accepted"] for row in held_out])
    scores = {name: np.array([row[name] for row in held_out]) for name in ("masked", "quality", "quality_unrated")}
    scores |= {"likelihood": -nll, "length": -np.array([len(row["rationale"]) for row in held_out])}

    def lead(rows: np.ndarray) -> float:
        quality, likelihood = (roc_auc_score(accepted[rows], scores[name][rows]) for name in ("quality", "likelihood"))
        return quality - likelihood

    groups, dice = [np.flatnonzero(premises == premise) for premise in np.unique(premises)], np.random.default_rng(0)
    draws = (
        np.concatenate([groups[n] for n in dice.integers(len(groups), size=len(groups))]) for _ in range(RESAMPLES)
    )
    low, high = np.percentile([lead(rows) for rows in draws], [2.5, 97.5])
    return {
        "auc": {name: round(roc_auc_score(accepted, own), 4) for name, own in scores.items()},
        "quality_over_likelihood": {
            "auc": round(lead(np.arange(len(accepted))), 4),
            "ci_low": round(low, 4),
            "ci_high": round(high, 4),
        },
        "held_out": {"rationales": len(accepted), "premises": len(groups), "accepted": round(accepted.mean(), 4)},
    }


def main() -> None:
    start(argparse.ArgumentParser(description=__doc__))
    ratings = published_file("snli_train_acceptability.csv", RATINGS_URL, RATINGS_SHA256)
    folder, started = ROOT / "results" / "esnli-judge", time.monotonic()
    print(selfinstruct.judge_train(EXPERIMENT, ratings=ratings, examples=EXAMPLES, out=folder, overwrite=True))
    trained = time.monotonic()

    study = Study(load(EXPERIMENT), {})
    judge, items = Judge.load(folder, study.task), study.corpus.items
    cases = [case for item in items if (case := case_of(item, item.rationale, study.task))]
    about = judge.record["about"]
    figures = {
        # An explanation with nothing left once the answer is cut counts as wrong.
        "label_accuracy": round(judge.classifier.accuracy(cases) * len(cases) / len(items), 4),
        "test_explanations": len(items),
        **agreement(judge.record["held_out"], ratings),
        "controls": about["controls"],
        "training": {key: about[key] for key in ("encoder", "rationales", "epochs", "ratings")},
        "reader": judge.record["reader"],
        "minutes": {"training": round((trained - started) / 60, 1), "all": round((time.monotonic() - started) / 60, 1)},
        "peak_memory_gb": peak_memory_gb(),
    }
    save("judge", figures)


if __name__ == "__main__":
    main()
