"""What the table says, in plain sentences."""

from collections import defaultdict
from collections.abc import Sequence

from selfinstruct.analysis.comparisons import Contrast
from selfinstruct.analysis.intervals import ALPHA
from selfinstruct.analysis.results import Results
from selfinstruct.reports.tables import p_text, percent

ONE_SEED = "With one seed, this holds for these demonstrations only."


def run_findings(results: Results) -> list[str]:
    against_baselines = [
        Contrast(row.target, row.condition, row.baseline, row.comparison)
        for row in results.summary
        if row.baseline and row.comparison
    ]
    sentences = findings([*against_baselines, *results.contrasts], len(results.manifest.targets) > 1)
    if sentences and len(results.seeds) == 1:
        sentences.append(ONE_SEED)
    return sentences


def findings(contrasts: Sequence[Contrast], name_targets: bool = False) -> list[str]:
    sentences = []
    unclear = defaultdict(list)
    for row in contrasts:
        where = f"On {row.target}, " if name_targets else ""
        found = row.comparison
        if found.p_value < ALPHA:
            verb = "beats" if found.delta > 0 else "is worse than"
            gap = percent(abs(found.delta))
            sentences.append(f"{where}{row.condition} {verb} {row.baseline} by {gap} points ({_p(found.p_value)}).")
        else:
            unclear[where, row.baseline].append(row.condition)
    for (where, baseline), names in unclear.items():
        sentences.append(f"{where}{_joined(names)} cannot be told from {baseline} at this size.")
    return sentences


def _p(value: float) -> str:
    text = p_text(value)
    return f"p < {text[1:]}" if text.startswith("<") else f"p = {text}"


def _joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
