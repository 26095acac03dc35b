"""`make bench-blocks`: what each block size costs on a real model. Writes results/blocks.json.

One run in blocks of 8 gives the variance of a difference from items and from draws. Short runs with an empty
cache give each size's time for an item. Together they give its time for a given precision.
"""

import argparse
import tempfile

import selfinstruct
from benchmarks.harness import ROOT, save, start
from selfinstruct.analysis.intervals import ALPHA, DRAW_DEVIATION, Spread

EXPERIMENT = {
    "name": "blocks",
    "data": {"demos": "snli-expert:train", "test": "esnli:test", "limit": 360},
    "target": {"backend": "transformers", "model": "HuggingFaceTB/SmolLM2-1.7B-Instruct", "quantization": "int8"},
    "generation": {"max_tokens": 96},
    "design": {"block": 8},
    "baseline": "no-rationale",
    "conditions": {"no-rationale": {}, "e-snli": {"rationale": "dataset"}},
}
SIZES = (1, 8, 32)
TIMED_ITEMS = 32
PRECISION = 0.05


def real_run() -> selfinstruct.Run:
    return selfinstruct.run(EXPERIMENT, out=ROOT / "results" / "blocks-reference")


def variances(run: selfinstruct.Run) -> tuple[float, tuple[float, float, float]]:
    """For e-snli minus no-rationale: an item's variance, and the deviation between draws within its interval."""
    results = run._results
    baseline, own = (results.tally(place) for place in results.places)
    spread = Spread.of(own.headline - baseline.headline, results.board.clusters, [own.draws])
    return spread.by_cluster * spread.items, spread.by_draw[0].deviation(ALPHA)


def timed(block: int) -> dict[str, float]:
    settings = {"design.block": block}
    with tempfile.TemporaryDirectory() as folder:
        run = selfinstruct.run(EXPERIMENT, limit=TIMED_ITEMS, set=settings, out=f"{folder}/run", cache_dir=folder)
    row = run.summary.iloc[0]
    usage = run.manifest["usage"]
    return {
        "items_in_a_block": round(row.n / row.draws, 1),
        "seconds_an_item": round(usage["seconds"] / row.n, 2),
        "prompt_tokens_an_item": round((usage["prompt_tokens"] - usage["cached_tokens"]) / row.n),
    }


def main() -> None:
    start(argparse.ArgumentParser(description=__doc__))
    run = real_run()
    by_item, (low, measured, high) = variances(run)
    sizes = {block: timed(block) for block in SIZES}
    deviations = {"measured": measured, "planned": DRAW_DEVIATION, "highest": high}
    for size in sizes.values():
        size["minutes_for_5_points"] = {}
        for name, deviation in deviations.items():
            items = (1.96 / PRECISION) ** 2 * (by_item + size["items_in_a_block"] * deviation**2)
            size["minutes_for_5_points"][name] = round(items * size["seconds_an_item"] / 60)
    figures = {
        "variance_of_an_item": round(by_item, 3),
        "deviation_between_draws": {"lowest": round(low, 3), **{k: round(v, 3) for k, v in deviations.items()}},
        "sizes": sizes,
    }
    save("blocks", figures)


if __name__ == "__main__":
    main()
