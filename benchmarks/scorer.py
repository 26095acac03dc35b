"""`make bench-scorer`: both rules on the PaLM completions that Hsieh et al. (2023) published for e-SNLI.

It also times the reading of 2,000 responses on a task with 500 classes.
"""

import argparse
import itertools
import json
import time

import pandas

import selfinstruct
from benchmarks.harness import local_copy, published_file, start

# A third party's copy of the authors' files. The two lists of completions follow the validation split's order.
FOLDER = (
    "https://raw.githubusercontent.com/huypham1103/distilling-step-by-step/"
    "9823ffa0407a23012cff4235ced6fa13594dd51c/datasets/esnli/llm"
)
SHA256 = {
    "valid_CoT_0.json": "3398e706895422fa17ae2ed3022890d7c5009207d5c831713b605e15af5b5c52",
    "valid_CoT_1.json": "f14d62ae2a81b8b33293cd9e8fe02b28b781d8628f4b92393c862f8903e8a122",
}


def labelled_responses() -> pandas.DataFrame:
    parts = (published_file(name, f"{FOLDER}/{name}", sha256) for name, sha256 in SHA256.items())
    responses = [response for part in parts for response in json.loads(part.read_bytes())]
    return selfinstruct.data("esnli:validation").examples.assign(response=responses)


def seconds_for_500_classes() -> float:
    """Processor time to score 2,000 responses of two sentences each."""
    words = ("card", "transfer", "refund", "account", "fee", "limit", "parcel", "cash", "rate", "app")
    labels = ["_".join(name) for name in itertools.permutations(words, 3)][:500]
    rows = [
        {"response": f"Ticket {n} is about a card, a fee and the account. So the answer is {label}.", "label": label}
        for n, label in enumerate(labels * 4)
    ]
    started = time.process_time()
    selfinstruct.score(pandas.DataFrame(rows), task={"inputs": ["text"], "labels": labels})
    return time.process_time() - started


if __name__ == "__main__":
    start(argparse.ArgumentParser(description=__doc__))
    print(selfinstruct.score(local_copy("palm_esnli_validation.jsonl") or labelled_responses()))
    print(f"500 classes, 2,000 responses: {seconds_for_500_classes():.1f} s")
