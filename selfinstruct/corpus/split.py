"""Split one source into demonstrations, development and test."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.types import Example
from selfinstruct.experiment.data import Split


def split_examples(examples: Sequence[Example], split: Split, stratified: bool) -> dict[str, list[Example]]:
    """Divide the examples into `demos`, `dev` and `test`, whatever their order.

    Each cluster goes, whole, to the part that most lacks its labels.
    The parts come out shuffled, so that `limit` takes a fair sample of a file sorted by label.
    """
    shares = {"demos": split.demos, "test": split.test, "dev": split.dev}
    wanted = [name for name, share in shares.items() if share]
    parts: dict[str, list[Example]] = {name: [] for name in shares}
    held: Counter[tuple[str, str]] = Counter()
    clusters = defaultdict(list)
    for example in examples:
        clusters[example.cluster].append(example)
    for cluster in sorted(clusters, key=lambda name: stable_hash("split", split.seed, name)):
        members = sorted(clusters[cluster], key=lambda example: example.key)
        strata = [example.label if stratified else "" for example in members]
        # Ties go to the demonstrations, so that even a rare class can be shown.
        fullness = {name: sum(held[name, stratum] for stratum in strata) / shares[name] for name in wanted}
        emptiest = min(fullness, key=fullness.__getitem__)
        parts[emptiest] += members
        held.update((emptiest, stratum) for stratum in strata)
    return parts
