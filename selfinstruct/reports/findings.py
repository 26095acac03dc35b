"""What the table says, in plain sentences."""

from collections.abc import Iterator, Sequence

from selfinstruct.analysis.comparisons import Comparison, Contrast
from selfinstruct.analysis.effects import ALL_TARGETS
from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted
from selfinstruct.reports.tables import number, p_text, percent

ONE_SEED = "With one seed, this holds for these demonstrations only."
_ONE_BLOCK = "With one block, this holds for its demonstrations only."
_SEED_LIMITED = (
    "This run is limited by its few seeds more than by its items. `design: blocks` spends the same requests on many "
    "draws of demonstrations, which usually gives far narrower intervals."
)
_MOST_UNDECIDED_NAMED = 6


def run_findings(results: Results) -> list[str]:
    manifest = results.manifest
    margin = manifest.experiment.margin
    name_targets = len(manifest.targets) > 1
    against_baselines = [
        Contrast(row.target, row.condition, row.baseline, row.comparison)
        for row in results.summary
        if row.baseline and row.comparison
    ]
    sentences = [
        *_pooled(results, name_targets),
        *findings([*against_baselines, *results.contrasts], margin, name_targets),
    ]
    if sentences and max(row.draws for row in results.summary) == 1:
        sentences.append(_ONE_BLOCK if manifest.design else ONE_SEED)
    return [*sentences, *_between_draws(results, name_targets)]


def findings(contrasts: Sequence[Contrast], margin: float, name_targets: bool = False) -> list[str]:
    """A sentence for each verdict, the settled ones first. `margin` is in points."""
    settled = [row for row in contrasts if row.comparison.verdict != "undecided"]
    undecided = [row for row in contrasts if row.comparison.verdict == "undecided"]
    named = [*settled, *undecided[:_MOST_UNDECIDED_NAMED]]
    sentences = [_where(row.target, name_targets) + _sentence(row, margin) for row in named]
    if len(undecided) > _MOST_UNDECIDED_NAMED:
        sentences.append(f"Also undecided: {counted(len(undecided) - _MOST_UNDECIDED_NAMED, 'more comparison')}.")
    if any(row.comparison.more_seeds for row in undecided):
        sentences.append(_SEED_LIMITED)
    return sentences


def _pooled(results: Results, name_targets: bool) -> Iterator[str]:
    """A factor's levels get a sentence only where they are settled, and pool more than one pair."""
    conditions = results.manifest.conditions
    grids = {condition.group for condition in conditions.values()}
    for row in results.effects:
        is_overall = row.target == ALL_TARGETS or row.condition in grids
        if is_overall or (row.comparison.verdict != "undecided" and row.condition not in conditions):
            lead = "Over all conditions" if row.target == ALL_TARGETS else f"{_where(row.target, name_targets)}pooled"
            yield f"{lead[0].upper()}{lead[1:]}, {_sentence(row, results.manifest.experiment.margin)}"


def _where(target: str, name_targets: bool) -> str:
    return f"On {target}, " if name_targets else ""


def _sentence(row: Contrast, margin: float) -> str:
    found = row.comparison
    within = f"the margin of {number(margin)} points"
    if found.verdict == "equivalent":
        return f"{row.condition} is equivalent to {row.baseline}: their difference is within {within}."
    if found.verdict == "undecided":
        return f"{row.condition} cannot be told from {row.baseline} at this size.{_ruled_out(found)}{_needed(found)}"
    verb = "beats" if found.verdict == "better" else "is worse than"
    small = f" The difference is real but small: it is within {within}." if found.within_margin else ""
    return f"{row.condition} {verb} {row.baseline} by {percent(abs(found.delta))} points ({_p(found.p_value)}).{small}"


def _ruled_out(found: Comparison) -> str:
    limits = []
    if found.ruled_out_below > -1:
        limits.append(f"a loss of over {percent(abs(found.ruled_out_below))}")
    if found.ruled_out_above < 1:
        limits.append(f"a gain of over {percent(abs(found.ruled_out_above))}")
    return f" Ruled out: {' and '.join(limits)} points." if limits else " Nothing is ruled out."


def _needed(found: Comparison) -> str:
    if not found.more_items:
        return ""
    seeds = f" and {counted(found.more_seeds, 'more seed')}" if found.more_seeds else ""
    return f" About {counted(found.more_items, 'more item')}{seeds} would settle it."


def _p(value: float) -> str:
    text = p_text(value)
    return f"p < {text[1:]}" if text.startswith("<") else f"p = {text}"


def _between_draws(results: Results, name_targets: bool) -> Iterator[str]:
    """How much one prompt's luck matters, for each target's first condition that has demonstrations."""
    for target in results.manifest.targets:
        row = next((row for row in results.summary if row.target == target and row.between_draws), None)
        if not (row and row.between_draws):
            continue
        spread = row.between_draws
        lead = f"{_where(target, name_targets)}{row.condition}"
        if spread.draw_spread_low > 0:
            yield (
                f"{lead} depends on its demonstrations: one draw's accuracy lies about {percent(spread.draw_spread)} "
                f"points from the mean ({percent(spread.draw_spread_low)} to {percent(spread.draw_spread_high)}), "
                "so a search may pay."
            )
        elif spread.draw_spread_high < 0.5:
            yield (
                f"{lead} is not shown to depend on its demonstrations: one draw's accuracy may lie up to about "
                f"{percent(spread.draw_spread_high)} points from the mean."
            )
