"""Self-consistency: one answer from the several samples of an item."""

from collections import Counter, defaultdict
from operator import itemgetter
from typing import Any

from selfinstruct.analysis.measures import mean
from selfinstruct.runs.folder import Rows

_RULES = ("predicted", "predicted_stated", "predicted_last_word")


def votes(rows: Rows, size: int) -> Rows:
    """A row for each item and seed that has all its samples. Each of these gets its `vote` and `confidence`."""
    by_item: dict[tuple[int, str], Rows] = defaultdict(list)
    for row in sorted(rows, key=itemgetter("sample")):
        by_item[row["seed"], row["id"]].append(row)
    return [_vote(samples) for samples in by_item.values() if len(samples) == size]


def _vote(samples: Rows) -> dict[str, Any]:
    """Unanswered samples abstain. A tie goes to the answer of the earliest sample, as a Counter keeps that order."""
    tallies = {rule: Counter(row[rule] for row in samples if row[rule] is not None).most_common() for rule in _RULES}
    answers = {rule: tally[0][0] if tally else None for rule, tally in tallies.items()}
    most, runner_up, *_ = *(count for _, count in tallies["predicted"]), 0, 0
    for row in samples:
        row |= {"vote": answers["predicted"], "confidence": most / len(samples)}
    spokesman = next(row for row in samples if row["predicted"] == answers["predicted"])
    return spokesman | answers | {"samples": samples, "tied": most == runner_up > 0}


def vote_measures(voted: Rows) -> dict[str, float | None]:
    return {
        "accuracy_one_sample": mean(row["predicted"] == row["label"] for vote in voted for row in vote["samples"]),
        "confidence": mean(vote["confidence"] for vote in voted),
        "confidence_right": mean(vote["confidence"] for vote in voted if vote["predicted"] == vote["label"]),
        "confidence_wrong": mean(vote["confidence"] for vote in voted if vote["predicted"] != vote["label"]),
        "tied": mean(vote["tied"] for vote in voted),
    }
