"""What the table says, in plain sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

from selfinstruct.analysis.comparisons import Comparison, Contrast
from selfinstruct.analysis.effects import ALL_TARGETS
from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted
from selfinstruct.reports.costs import price_findings
from selfinstruct.reports.overview import folded_members
from selfinstruct.reports.search import search_finding
from selfinstruct.reports.tables import number, p_text, percent

ONE_SEED = "With one seed, this holds for these demonstrations only."
_ONE_BLOCK = "With one block, this holds for its demonstrations only."
_SEED_LIMITED = (
    "This run is limited by its few seeds more than by its items. `design: blocks` spends the same requests on many "
    "draws of demonstrations, which usually gives far narrower intervals."
)
_MOST_UNDECIDED_NAMED = 6


def run_findings(results: Results) -> list[str]:
    """All that a run found, the broadest first."""
    name_targets = len(results.manifest.targets) > 1
    contrasts = [*_against_baselines(results), *results.contrasts]
    return [
        *_search(results),
        *_pooled(results, name_targets),
        *findings(contrasts, results.manifest.experiment.margin, name_targets),
        *price_findings(results),
        *_one_draw(results, contrasts),
        *_between_draws(results, name_targets),
    ]


def headlines(results: Results) -> list[str]:
    """The verdicts for a first look. A large grid speaks through its pooled effects, and its members are counted."""
    name_targets = len(results.manifest.targets) > 1
    contrasts = _against_baselines(results)
    folded = folded_members(results)
    named = [row for row in contrasts if row.condition not in folded]
    return [
        *_search(results),
        *_pooled(results, name_targets, with_levels=not contrasts),
        *findings([*named, *results.contrasts], results.manifest.experiment.margin, name_targets),
        *_counted_verdicts([row for row in contrasts if row.condition in folded]),
        *price_findings(results),
        *_one_draw(results, [*contrasts, *results.contrasts]),
    ]


def _against_baselines(results: Results) -> list[Contrast]:
    return [
        Contrast(row.target, row.condition, row.baseline, row.comparison)
        for row in results.summary
        if row.baseline and row.comparison
    ]


def _search(results: Results) -> list[str]:
    search = results.manifest.search
    return [search_finding(search, results)] if search else []


def _one_draw(results: Results, contrasts: Sequence[Contrast]) -> Iterator[str]:
    if (contrasts or results.effects) and max(row.draws for row in results.summary) == 1:
        yield _ONE_BLOCK if results.manifest.design else ONE_SEED


def _counted_verdicts(members: Sequence[Contrast]) -> Iterator[str]:
    verdicts = Counter(row.comparison.verdict for row in members)
    if verdicts:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        yield f"Taken one by one, the grid's {counted(len(members), 'comparison')} come out as {counts}."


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


def _pooled(results: Results, name_targets: bool, with_levels: bool = True) -> Iterator[str]:
    """A factor's levels come last, and only where they are settled and pool more than one pair."""
    conditions = results.manifest.conditions
    margin = results.manifest.experiment.margin
    grids = {condition.group for condition in conditions.values()}
    between_targets = [row for row in results.effects if row.target == ALL_TARGETS]
    within = [row for row in results.effects if row.target != ALL_TARGETS]
    overall = [row for row in within if row.condition in grids]
    levels = [row for row in within if row.condition not in grids and row.condition not in conditions]
    settled = [row for row in levels if with_levels and row.comparison.verdict != "undecided"]
    for row in (*overall, *settled):
        lead = f"On {row.target}, pooled" if name_targets else "Pooled"
        yield f"{lead}, {_sentence(row, margin)}"
    for row in between_targets:
        yield f"Over all conditions, {_sentence(row, margin)}"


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
    return f"corrected p < {text[1:]}" if text.startswith("<") else f"corrected p = {text}"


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
