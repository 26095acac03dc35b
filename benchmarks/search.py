"""One real search, of the shipped experiment `snli`. Writes results/search.json, which holds no data set text."""

import argparse
import json

import selfinstruct
from benchmarks.harness import REFERENCE_MODEL, ROOT, save, start

KEPT = ("condition", "baseline", "n", "seeds", "accuracy", "ci_low", "ci_high", "accuracy_last_word", "unanswered")
KEPT += ("delta", "delta_low", "delta_high", "p_value", "predicted_share")


def main() -> None:
    start(argparse.ArgumentParser(description=__doc__))
    run = selfinstruct.search("snli", target=REFERENCE_MODEL, helper=REFERENCE_MODEL, out=ROOT / "results/snli-search")
    if not run.complete:
        raise SystemExit(str(run))
    rows = [*json.loads(run.render("json")), *run.contrasts.to_dict("records")]
    figures = {
        "verdict": run._document.findings,
        "test": [{key: row[key] for key in KEPT if key in row} for row in rows],
        "development": run.manifest["search"],
        "model": REFERENCE_MODEL,
        "usage": run.manifest["usage"],  # without what was in the cache already
    }
    save("search", figures)
    print(run)


if __name__ == "__main__":
    main()
