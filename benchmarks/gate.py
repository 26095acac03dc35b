"""`make bench-gate`: how often `compare --fail-if may-be-worse` fails, by seeded simulation. Writes results/gate.json.

Two real runs are made, in which every response is right and every response is wrong. A simulated run takes each of its
trials from one or the other, and then goes through the product's own `compare` and gate.
"""

import argparse
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import selfinstruct
from benchmarks.harness import save, start
from benchmarks.synthetic import LABELS
from selfinstruct.api.compare import compare_scored
from selfinstruct.api.run import Run
from selfinstruct.cli.gate import Gate
from selfinstruct.models import BACKENDS

ITEMS = 240
MARGIN = 0.05
REDRAWN = 0.05
# As in the production guide: a prompt without demonstrations, and one that retrieves them.
CONDITIONS = {"production": {"examples": 0}, "retrieved": {"examples": 2, "choose": "similar"}}


class Constant(selfinstruct.Backend):
    """The model `right` is always right, and any other is always wrong."""

    def generate(self, requests):
        for index, request in enumerate(requests):
            number = int(re.findall(r"Claim (\d+)", str(request.prompt.messages))[-1])
            yield index, selfinstruct.Completion(LABELS[(number + (self.model.model != "right")) % 3])


def real_runs(folder, conditions):
    """The records of a run that is all wrong and of one that is all right, under the default design."""
    BACKENDS["constant"] = Constant
    data = {}
    for split in ("demos", "test"):
        rows = [f"The {split} scene {row} is set.,Claim {row} is made.,{LABELS[row % 3]}" for row in range(ITEMS)]
        data[split] = str(Path(folder, f"{split}.csv"))
        Path(data[split]).write_text("\n".join(["premise,hypothesis,label", *rows]))
    records = []
    for model in ("wrong", "right"):
        target = {"backend": "constant", "model": model, "name": "target"}
        experiment = {"data": data, "target": target, "conditions": conditions}
        records.append(selfinstruct.run(experiment, out=Path(folder, model), cache_dir=folder, overwrite=True)._record)
    del BACKENDS["constant"]
    return records


def fail_rate(records, trials, accuracy, loss, redrawn_accuracy=None):
    """The share of gates that fail, where the first condition has lost so much accuracy since the accepted run.

    Each run redraws 5% of its answers. A redrawn answer is right as often as the prompt is, or as given.
    """
    random = np.random.default_rng(0)
    choices = list(zip(*(record.trials for record in records), strict=True))
    is_first = np.array([wrong.condition == choices[0][0].condition for wrong, _ in choices])
    chance = accuracy if redrawn_accuracy is None else redrawn_accuracy
    mean = (1 - REDRAWN) * accuracy + REDRAWN * chance

    def run(usual, loss):
        is_right = np.where(random.random(len(usual)) < REDRAWN, random.random(len(usual)) < chance, usual)
        is_right &= ~(is_first & (random.random(len(usual)) < loss / mean))
        picked = [pair[int(right)] for pair, right in zip(choices, is_right, strict=True)]
        return Run(Path("simulated"), replace(records[1], trials=picked))

    gate = Gate(["may-be-worse"])
    failed = 0
    for _ in range(trials):
        usual = random.random(len(choices)) < accuracy
        failed += bool(gate.failures(compare_scored(run(usual, 0), run(usual, loss))))
    return failed / trials


def gates(trials):
    for count in (2, 1):
        with tempfile.TemporaryDirectory() as folder:
            records = real_runs(folder, dict(list(CONDITIONS.items())[:count]))
        for accuracy, redrawn_accuracy in ((0.9, None), (0.8, None), (0.7, None), (0.8, 1 / 3)):
            unchanged, worse = (fail_rate(records, trials, accuracy, loss, redrawn_accuracy) for loss in (0, MARGIN))
            yield {
                "conditions": count,
                "accuracy": accuracy,
                "redrawn": "at random" if redrawn_accuracy else "from the model",
                "trials": trials,
                "unchanged_passes": round(1 - unchanged, 3),
                "margin_worse_fails": round(worse, 3),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    save("gate", {"gates": list(gates(start(parser).trials))})


if __name__ == "__main__":
    main()
