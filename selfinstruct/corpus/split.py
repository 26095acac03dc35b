"""Divide and shuffle rows by hashes of their text, so that an edit to a file moves hardly any other row."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.types import Example
from selfinstruct.experiment.data import Split

Cluster = list[Example]
Parts = dict[str, list[Example]]  # the rows of `demos`, `dev` and `test`

# How far a class may stray from its share of a part. With exact shares, an edit would push other rows across.
_SLACK = 0.15
# With many classes each has few rows in the pool, so a row that is pushed across changes more of the draws.
_MANY_CLASSES = 7
_SLACK_FOR_MANY = 0.35


@dataclass(frozen=True)
class Placed:
    """The ids of rows whose split is fixed regardless of their hashes, as when a run is resumed."""

    items: Sequence[str] = ()  # they are the first test items, in this order
    demos: Collection[str] = ()
    sizes: Mapping[str, int] = field(default_factory=dict)  # the rows that `demos` and `test` must have in all


def split_examples(examples: Sequence[Example], split: Split, stratified: bool) -> Parts:
    """Divide the examples into `demos`, `dev` and `test`, whatever their order. A cluster stays whole."""
    demos, rest = _divide(_clusters(examples), split.demos, stratified, ("demos", split.seed))
    test, dev = _divide(rest, split.test / (split.test + split.dev), stratified, ("test", split.seed))
    parts = {"demos": demos, "dev": dev, "test": test}
    return {name: [row for cluster in part for row in cluster] for name, part in parts.items()}


def _divide(
    clusters: list[Cluster], share: float, stratified: bool, salt: tuple[str, int]
) -> tuple[list[Cluster], list[Cluster]]:
    """Split the rows into about `share` of each class, and the rest.

    Each cluster hashes to a number between 0 and 1, and is taken if that is below `share`. Only where a class would get
    too many rows or too few do the clusters nearest the threshold change sides.
    """
    if share == 1:
        return clusters, []

    def classes_of(cluster: Cluster) -> list[str]:
        return [row.label if stratified else "" for row in cluster]

    sizes = Counter(label for cluster in clusters for label in classes_of(cluster))
    slack = _SLACK if len(sizes) < _MANY_CLASSES else _SLACK_FOR_MANY
    bounds = {label: _bounds(size, share, slack) for label, size in sizes.items()}
    fewest = {label: low for label, (low, _) in bounds.items()}
    most = {label: high for label, (_, high) in bounds.items()}
    lots = [stable_hash(*salt, cluster[0].cluster) / 2**64 for cluster in clusters]

    held: Counter[str] = Counter()
    taken, rest = [], []
    for position in sorted(range(len(clusters)), key=lots.__getitem__):
        labels = classes_of(clusters[position])
        wanted = most if lots[position] < share else fewest
        is_first = not any(held[label] for label in labels)
        # A cluster of several rows is taken if its classes, on average, have room for half of them.
        own = Counter(labels)
        has_room = sum((held[label] + own[label] / 2) / wanted[label] for label in labels) < len(labels)
        if is_first or has_room:
            taken.append(clusters[position])
            held.update(labels)
        else:
            rest.append(clusters[position])
    return taken, rest


def _bounds(size: int, share: float, slack: float) -> tuple[int, int]:
    """The fewest and the most rows to take of a class. Even a rare class gives one, and keeps one if it has two."""
    exact = max(1, min(size - 1, round(share * size)))
    smaller_side = min(exact, size - exact)
    rows = round(slack * smaller_side) if smaller_side > 2 else 0
    return exact - rows, exact + rows


def rearranged(parts: Parts, placed: Placed) -> Parts:
    """The parts with the placed rows, and their clusters, where they belong. Others move only to keep the sizes."""
    if not (placed.items or placed.demos or placed.sizes):
        return parts
    rows = {row.id: row for part in parts.values() for row in part}
    settled = {rows[name].cluster: "demos" for name in placed.demos if name in rows}
    settled |= {rows[name].cluster: "test" for name in placed.items if name in rows}
    new: Parts = {name: [] for name in parts}
    for row in _led_by(placed.items, list(rows.values())):
        if row.cluster in settled:
            new[settled[row.cluster]].append(row)

    spare = []
    for name, part in parts.items():
        for _, own in itertools.groupby((row for row in part if row.cluster not in settled), lambda row: row.cluster):
            if name != "dev" and len(new[name]) < placed.sizes.get(name, math.inf):
                new[name] += own
            else:
                spare.append(list(own))
    for cluster in spare:
        lacking = (name for name, size in placed.sizes.items() if len(new[name]) < size)
        new[next(lacking, "dev")] += cluster
    return new


def shuffled_clusters(items: Sequence[Example], first: Sequence[str] = ()) -> list[Cluster]:
    """The items by cluster, in an order that depends on their text alone. Any head of it is a fair sample.

    The clusters of the items with the ids in `first` lead, in that order.
    """
    ranks = {name: rank for rank, name in enumerate(first)}
    return sorted(_clusters(items), key=lambda own: (ranks.get(own[0].id, len(ranks)), sample_position(own)))


def sample_position(cluster: Cluster) -> int:
    """A cluster's position in the shuffle, as 64 bits that do not depend on any other row."""
    return stable_hash("sample", cluster[0].cluster)


def sample(test: list[Example], limit: int | None, first: Sequence[str] = ()) -> list[Example]:
    """`limit` items, in their own order: those with the ids in `first`, and then the head of the shuffle."""
    if not limit:
        return test
    shuffled = [item for cluster in shuffled_clusters(test) for item in cluster]
    kept = {item.id for item in _led_by(first, shuffled)[:limit]}
    return [item for item in test if item.id in kept]


def _led_by(first: Sequence[str], rows: Sequence[Example]) -> list[Example]:
    ranks = {name: rank for rank, name in enumerate(first)}
    return sorted(rows, key=lambda row: ranks.get(row.id, len(ranks)))


def _clusters(rows: Sequence[Example]) -> list[Cluster]:
    clusters = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.key, row.label)):
        clusters[row.cluster].append(row)
    return list(clusters.values())
