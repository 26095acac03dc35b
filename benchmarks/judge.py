"""How well scores of rationales agree with people: a trained judge's, and a grader's on a sample.

Writes results/judge.json and results/grader.json. The judge's score of each held-out rating is kept, without its
text, in results/judge-scores.json, so that a grader can be set beside it without training it again.
"""

import argparse
import csv
import json
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import selfinstruct
from benchmarks.harness import ROOT, peak_memory_gb, published_file, save, start
from selfinstruct.core.hashing import digest
from selfinstruct.corpus.examples import content_key
from selfinstruct.experiment.load import load
from selfinstruct.methods.judge.cases import case_of
from selfinstruct.methods.judge.data import rated_cases
from selfinstruct.methods.judge.judge import Judge
from selfinstruct.methods.judge.training import held_out_clusters
from selfinstruct.prompting.grader import Grader
from selfinstruct.runs.study import Study

RATINGS_URL = (
    "https://raw.githubusercontent.com/allenai/few_shot_explanations/"
    "fb155b2ea9033f25cc167e51d4b4b6f5c52dd314/data/acceptability_annotations/snli_train.csv"
)
RATINGS_SHA256 = "7218dd792a437c7bb1ac8300070d271408d544b94674e452f641b5f14adf56bf"
EXPERIMENT = {"name": "esnli", "data": {"demos": "esnli:train", "test": "esnli:test"}, "conditions": {"a": {}}}
EXAMPLES = 8000
RESAMPLES = 1000
TRAINED = ("quality", "masked")
JUDGE_SCORES = ROOT / "results" / "judge-scores.json"
GRADER = {
    "backend": "transformers",
    "quantization": "auto",
    "chat_template_kwargs": {"enable_thinking": False},
    "generation": {"max_tokens": 160},
}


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


def auc_with_interval(accepted: np.ndarray, premises: np.ndarray, own: np.ndarray, minus=None) -> dict:
    """A score's AUC, or its lead over another's. The 95% interval comes from resampling premises."""

    def auc(rows: np.ndarray) -> float:
        other = 0 if minus is None else roc_auc_score(accepted[rows], minus[rows])
        return roc_auc_score(accepted[rows], own[rows]) - other

    groups, dice = [np.flatnonzero(premises == premise) for premise in np.unique(premises)], np.random.default_rng(0)
    draws = (
        np.concatenate([groups[n] for n in dice.integers(len(groups), size=len(groups))]) for _ in range(RESAMPLES)
    )
    low, high = np.percentile([auc(rows) for rows in draws if len(set(accepted[rows])) == 2], [2.5, 97.5])
    return {"auc": round(auc(np.arange(len(accepted))), 4), "ci_low": round(low, 4), "ci_high": round(high, 4)}


def rating_id(item_key: str, rationale: str) -> str:
    return digest([item_key, rationale])[:12]


def agreement(held_out: list[dict], ratings: Path) -> dict:
    known = published(ratings)
    premises, nll = map(np.array, zip(*(known[row["key"], row["rationale"]] for row in held_out), strict=True))
    accepted = np.array([row["accepted"] for row in held_out])
    scores = {name: np.array([row[name] for row in held_out]) for name in ("masked", "quality", "quality_unrated")}
    scores |= {"likelihood": -nll, "length": -np.array([len(row["rationale"]) for row in held_out])}

    return {
        "auc": {name: round(roc_auc_score(accepted, own), 4) for name, own in scores.items()},
        "quality_over_likelihood": auc_with_interval(accepted, premises, scores["quality"], scores["likelihood"]),
        "held_out": {
            "rationales": len(accepted),
            "premises": len(set(premises)),
            "accepted": round(accepted.mean(), 4),
        },
    }


def measure_judge(ratings: Path) -> None:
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
    held_out = judge.record["held_out"]
    scores = {rating_id(row["key"], row["rationale"]): [round(row[name], 5) for name in TRAINED] for row in held_out}
    JUDGE_SCORES.write_text(json.dumps(scores) + "\n")


def measure_grader(ratings: Path, name: str, size: int) -> None:
    """Grade a sample of the held-out ratings, as `judge score --grader` would. A larger one keeps a smaller one's."""
    model = GRADER | {"model": name}
    with Study(load(EXPERIMENT | {"target": model}), {}) as study:
        rated = rated_cases(study, ratings)
        clusters = held_out_clusters(rated)
        held_out = {rating_id(case.example.key, case.rationale): (case, verdict) for case, verdict in rated}
        sample = sorted(key for key, (case, _) in held_out.items() if case.example.cluster in clusters)[:size]
        grader = Grader(study.models, study.experiment.target[0], study.task)
        grader.ask([held_out[key][0] for key in sample])
        grades = {key: grader.grade(held_out[key][0]).score for key in sample}
        identity = study.models.backend(grader.model).identity()

    graded = [key for key in sample if grades[key] is not None]
    accepted = np.array([held_out[key][1] for key in graded])
    premises = np.array([held_out[key][0].example.cluster for key in graded])
    if len(set(accepted)) < 2:
        raise SystemExit(f"{name} gave {len(graded)} readable grades of {len(sample)}, which is too few for an AUC.")
    sound = np.array([grades[key] for key in graded])
    trained = {}
    if JUDGE_SCORES.exists():
        kept = json.loads(JUDGE_SCORES.read_text())
        examples = [held_out[key][0].example for key in graded]
        rows = [kept[rating_id(example.key, example.rationale)] for example in examples]
        trained = dict(zip(TRAINED, np.transpose(rows), strict=True))
    else:
        print("For `quality` and `masked` on this sample, run `--only judge`, and then this part again. It is cached.")
    figures = {
        "grader": identity,
        "sample": {"rationales": len(graded), "unreadable": len(sample) - len(graded), "accepted": int(accepted.sum())},
        "verdicts": {word: int((sound == score).sum()) for word, score in (("yes", 1), ("partly", 0.5), ("no", 0))},
        "auc": {name: auc_with_interval(accepted, premises, own) for name, own in {"sound": sound, **trained}.items()},
        "sound_over": {name: auc_with_interval(accepted, premises, sound, own) for name, own in trained.items()},
    }
    save("grader", figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["judge", "grader"], help="the other part keeps its figures")
    parser.add_argument("--grader", default="HuggingFaceTB/SmolLM3-3B", help="a local model")
    parser.add_argument("--sample", type=int, default=200, help="how many rationales the grader rates")
    arguments = start(parser)
    ratings = published_file("snli_train_acceptability.csv", RATINGS_URL, RATINGS_SHA256)
    if arguments.only != "grader":
        measure_judge(ratings)
    if arguments.only != "judge":
        measure_grader(ratings, arguments.grader, arguments.sample)


if __name__ == "__main__":
    main()
