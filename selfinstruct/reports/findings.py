"""What the table says, in plain sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

from selfinstruct.analysis.comparisons import Contrast
from selfinstruct.analysis.effects import ALL_TARGETS
from selfinstruct.analysis.results import Results, SummaryRow
from selfinstruct.core.errors import counted
from selfinstruct.reports.numbers import difference_sentence, money, named, percent, whole

_MOST_UNDECIDED_NAMED = 6
_MOST_ROWS_UNFOLDED = 8


def run_findings(results: Results, brief: bool = False) -> list[str]:
    """What a run found, the broadest first. In `brief`, a large grid's members are counted and not named."""
    manifest = results.manifest
    against_baselines = [
        Contrast(row.target, row.condition, row.baseline, row.comparison)
        for row in results.summary
        if row.baseline and row.comparison
    ]
    folded = folded_members(results) if brief else set()
    shown = [row for row in against_baselines if row.condition not in folded]
    name_targets = len(manifest.targets) > 1
    sentences = [_search(results)] if manifest.search else []
    sentences += _pooled(results, name_targets, with_levels=not (brief and against_baselines))
    sentences += findings([*shown, *results.contrasts], manifest.experiment.margin, name_targets)
    sentences += _counted_verdicts([row for row in against_baselines if row.condition in folded])
    sentences += _costs_of_gains(results, name_targets)
    if not brief:
        sentences += _between_draws(results, name_targets)
    return sentences


def folded_members(results: Results) -> set[str]:
    """The members of grids, where there are too many to lead with and pooled effects can speak for them."""
    pools_a_grid = any(row.target != ALL_TARGETS for row in results.effects)
    if len(results.summary) <= _MOST_ROWS_UNFOLDED or not pools_a_grid:
        return set()
    return {name for name, condition in results.manifest.conditions.items() if condition.factors}


def _search(results: Results) -> str:
    search = results.manifest.search
    if not (search and search.winner):
        return "The search found nothing: no prompt beat the unsearched one on the development split."
    tested = next((row.comparison for row in results.summary if row.condition == "searched"), None)
    if results.manifest.status != "complete" or tested is None:
        return "The search has a winner, but its test is not complete."
    if tested.verdict == "better":
        return "The search found a better prompt: its winner's lead held on the test split."
    return "The search found nothing: its winner's lead on the development split was not confirmed on the test split."


def _counted_verdicts(members: Sequence[Contrast]) -> Iterator[str]:
    verdicts = Counter(row.comparison.verdict for row in members)
    if verdicts:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        yield f"Taken one by one, the grid's {counted(len(members), 'comparison')} come out as {counts}."


def findings(contrasts: Sequence[Contrast], margin: float, name_targets: bool = False) -> list[str]:
    """A sentence for each verdict, the settled ones first. `margin` is in points."""
    settled = [row for row in contrasts if row.comparison.verdict != "undecided"]
    undecided = [row for row in contrasts if row.comparison.verdict == "undecided"]
    shown = [*settled, *undecided[:_MOST_UNDECIDED_NAMED]]
    sentences = [_where(row.target, name_targets) + difference_sentence(row, margin) for row in shown]
    if len(undecided) > _MOST_UNDECIDED_NAMED:
        sentences.append(f"Also undecided: {counted(len(undecided) - _MOST_UNDECIDED_NAMED, 'more comparison')}.")
    return sentences


def _pooled(results: Results, name_targets: bool, with_levels: bool) -> Iterator[str]:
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
        yield f"{lead}, {difference_sentence(row, margin)}"
    for row in between_targets:
        yield f"Over all conditions, {difference_sentence(row, margin)}"


def _where(target: str, name_targets: bool) -> str:
    return f"On {target}, " if name_targets else ""


def _costs_of_gains(results: Results, name_targets: bool) -> Iterator[str]:
    """Each target's largest real gain, with what it costs."""
    rows = {(row.target, row.condition): row for row in results.summary}
    for target in results.manifest.targets:
        gains = [
            (row.comparison.delta, row)
            for row in results.summary
            if row.target == target and row.comparison and row.comparison.verdict == "better"
        ]
        if not gains:
            continue
        gain, row = max(gains, key=lambda pair: pair[0])
        costs = _costs(results, row, rows[target, row.baseline or ""])
        if costs:
            where = f" on {target}" if name_targets else ""
            yield f"For its gain of {percent(gain)} points{where}, {named(row.condition)} takes {', and '.join(costs)}."


def _costs(results: Results, row: SummaryRow, baseline: SummaryRow) -> list[str]:
    own = row.costs
    other = baseline.costs
    samples, other_samples = (results.manifest.conditions[each.condition].samples for each in (row, baseline))
    costs = []
    if own.prompt_tokens is not None and other.prompt_tokens is not None:
        costs.append(f"{whole(own.prompt_tokens)} prompt tokens an item against {whole(other.prompt_tokens)}")
    if results.record.retrieves(row.condition) and not results.record.retrieves(baseline.condition):
        costs.append("other demonstrations for each item, which cannot be cached")
    if samples != other_samples:
        costs.append(f"{counted(samples, 'sample')} against {other_samples}")
    if own.cost_per_1000 is not None and other.cost_per_1000 is not None:
        costs.append(f"a cost of {money(own.cost_per_1000)} for 1,000 items against {money(other.cost_per_1000)}")
    return costs


def _between_draws(results: Results, name_targets: bool) -> Iterator[str]:
    """How much one prompt's luck matters, for each target's first condition that has demonstrations."""
    for target in results.manifest.targets:
        row = next((row for row in results.summary if row.target == target and row.between_draws), None)
        if not (row and row.between_draws):
            continue
        spread = row.between_draws
        lead = f"{_where(target, name_targets)}{named(row.condition)}"
        if spread.draw_spread_low > 1e-6:  # above rounding error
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
