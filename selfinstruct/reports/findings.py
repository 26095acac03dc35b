"""What the table says, in plain sentences."""

from collections.abc import Iterator, Sequence

from selfinstruct.analysis.comparisons import Comparison, Contrast
from selfinstruct.analysis.effects import ALL_TARGETS, TARGET, Interaction, crossings
from selfinstruct.analysis.results import Results, SummaryRow
from selfinstruct.core.errors import counted
from selfinstruct.core.rows import grouped
from selfinstruct.reports.numbers import difference_sentence, measure_name, money, named, percent, points, whole

_MOST_UNDECIDED_NAMED = 6
_MOST_ROWS_NAMED = 8


def run_findings(results: Results, brief: bool = False) -> list[str]:
    """What a run found besides its best. In `brief`, a long table speaks for itself, but for its leaders."""
    plan = results.plan
    name_targets = len(plan.targets) > 1
    rows = results.summary
    if brief and len(rows) > _MOST_ROWS_NAMED:
        leaders = {(best.target, name) for best in results.best for name in (best.condition, best.recommended)}
        rows = [row for row in rows if (row.target, row.condition) in leaders]
    compared = [
        Contrast(row.target, row.condition, row.baseline, row.comparison)
        for row in rows
        if row.baseline and row.comparison
    ]
    compared += results.contrasts
    sentences = findings(compared, plan.margin, name_targets)
    sentences += _between_targets(results, compared if brief else None)
    sentences += _costs_of_gains(results, name_targets)
    sentences += _pooled(results, name_targets, brief)
    if not brief:
        sentences += _other_measures(results, name_targets)
        sentences += _between_draws(results, name_targets)
    return sentences


def mixed_grids(results: Results, *targets: str) -> set[str]:
    """The grids whose members' gains over their baselines are shown to differ, so that their mean could mislead.

    A factor that the baselines have too, such as the wording, can change both sides and leave the gain as it is.
    """
    conditions = results.plan.conditions
    matched = {(grid, factor) for grid, _, factor in crossings(conditions)}
    factors = {(condition.group, factor) for condition in conditions.values() for factor in condition.factors}
    real = [row for row in results.effects if row.target in targets and row.comparison.verdict in ("better", "worse")]
    mixed = {
        grid for grid, factor in factors - matched if any(row.condition.startswith(f"{grid}[{factor}=") for row in real)
    }
    members = [row for row in results.summary if row.target in targets and row.factors and row.comparison]
    for (_, grid), own in grouped(members, lambda row: (row.target, conditions[row.condition].group)).items():
        if disagree([row.comparison for row in own if row.comparison]):
            mixed.add(grid)
    return mixed


def disagree(found: Sequence[Comparison]) -> bool:
    return max(each.delta_low for each in found) > min(each.delta_high for each in found)


def lever_findings(results: Results) -> str:
    """Which lever gave what. These figures chose the winner, so they are no estimates."""
    rounds = results.about.search.rounds if results.about.search else ()
    kept = [(each, "" if each.gain > 0 else ", kept as the cheaper") for each in rounds if each.kept]
    paid = [f"{each.lever} {points(each.gain)} ({each.kept}{why})" for each, why in kept]
    idle = [lever for lever, own in grouped(rounds, lambda each: each.lever).items() if not any(e.kept for e in own)]
    if not paid:
        return ""
    nothing = f" Nothing came of: {', '.join(idle)}." if idle else ""
    return f"Points gained on the development items: {'; '.join(paid)}.{nothing}"


def search_finding(results: Results) -> str:
    search = results.about.search
    tested = next((row.comparison for row in results.summary if row.condition == "searched"), None)
    if results.about.is_complete and tested and tested.verdict == "better":
        return "The search found a better prompt: it beat the unsearched one on the test split."
    if any(best.recommended == "searched" for best in results.best) and results.about.is_complete:
        return "The search's prompt is recommended, though it is not shown to be more accurate than the unsearched one."
    if not (search and search.has_winner):
        return "The search found nothing: no prompt beat the unsearched one on the development split."
    if not results.about.is_complete or tested is None:
        return "The search has a winner, but its test is not complete."
    return "The search found nothing: its winner's lead on the development split was not confirmed on the test split."


def findings(contrasts: Sequence[Contrast], margin: float, name_targets: bool = False, lead: str = "") -> list[str]:
    """A sentence for each verdict, the settled ones first. `margin` is in points."""
    settled = [row for row in contrasts if row.comparison.verdict != "undecided"]
    undecided = [row for row in contrasts if row.comparison.verdict == "undecided"]
    shown = [*settled, *undecided[:_MOST_UNDECIDED_NAMED]]
    sentences = [_where(row.target, name_targets) + lead + difference_sentence(row, margin) for row in shown]
    if len(undecided) > _MOST_UNDECIDED_NAMED:
        sentences.append(f"Also undecided: {counted(len(undecided) - _MOST_UNDECIDED_NAMED, 'more comparison')}.")
    return sentences


def _between_targets(results: Results, only: Sequence[Contrast] | None) -> Iterator[str]:
    """Which target is better, and which effects are shown to differ between them."""
    for effect in results.effects:
        if effect.target == ALL_TARGETS:
            yield f"Over all conditions, {difference_sentence(effect, results.plan.margin)}"
    pairs = results.plan.compared if only is None else [(row.condition, row.baseline) for row in only]
    tested = [row for row in results.interactions if row.factor == TARGET]
    differing = [row for row in tested if row.verdict in ("larger", "smaller")]
    yield from (_dependence(row) for row in differing if (row.condition, row.baseline) in pairs)
    if tested and not differing:
        yield "No effect is shown to differ between the targets."


def _pooled(results: Results, name_targets: bool, brief: bool) -> Iterator[str]:
    """The settled effects of whole grids and of their levels. In `brief`, only those that cross another factor."""
    by_factor = [row for row in results.interactions if row.factor != TARGET]
    tested = grouped(by_factor, lambda row: (row.target, row.condition, row.baseline))
    for target in results.plan.targets:
        unsaid = mixed_grids(results, target) | results.plan.conditions.keys()
        for row in results.effects:
            crossed = tested.get((target, row.condition, row.baseline), [])
            if row.target != target or (brief and not crossed):
                continue
            is_said = row.condition not in unsaid and row.comparison.verdict != "undecided"
            if is_said:
                lead = f"On {named(target)}, pooled" if name_targets else "Pooled"
                yield f"{lead}, {difference_sentence(row, results.plan.margin)}"
            for factor, own in grouped(crossed, lambda each: each.factor).items():
                real = [each for each in own if each.verdict in ("larger", "smaller")]
                if real:
                    widest = max(real, key=lambda each: abs(each.delta))
                    yield _dependence(widest, f" on {named(target)}" if name_targets else "")
                elif is_said:
                    yield f"That effect is not shown to depend on `{factor}`."


def _dependence(row: Interaction, where: str = "") -> str:
    factor, link = ("the target", "on") if row.factor == TARGET else (f"`{row.factor}`", "with")
    return (
        f"The effect of {named(row.condition)} against {named(row.baseline)}{where} depends on {factor}: "
        f"{points(row.other_effect)} points {link} {named(row.other_level)}, and {points(row.effect)} {link} "
        f"{named(row.level)}, on {counted(row.n, 'item')}."
    )


def _other_measures(results: Results, name_targets: bool) -> Iterator[str]:
    """The real differences in how responses end."""
    real = [row for row in results.measures if row.verdict in ("more", "less") and row.measure != "length"]
    for (target, name, baseline), own in grouped(real, lambda row: (row.target, row.condition, row.baseline)).items():
        amounts = [
            f"{'more' if row.verdict == 'more' else 'fewer'} {row.measure} responses "
            f"({percent(row.value)}% of {row.responses:,})"
            for row in own
        ]
        yield f"{_where(target, name_targets)}{named(name)} has {' and '.join(amounts)} than {named(baseline or '')}."


def _where(target: str, name_targets: bool) -> str:
    if not name_targets:
        return ""
    return "On all targets, " if target == ALL_TARGETS else f"On {named(target)}, "


def _costs_of_gains(results: Results, name_targets: bool) -> Iterator[str]:
    """Each target's largest real gain, with what it costs."""
    rows = {(row.target, row.condition): row for row in results.summary}
    for target in results.plan.targets:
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
            where = f" on {named(target)}" if name_targets else ""
            yield f"For its gain of {percent(gain)} points{where}, {named(row.condition)} takes {', and '.join(costs)}."


def _costs(results: Results, row: SummaryRow, baseline: SummaryRow) -> list[str]:
    own = row.costs
    other = baseline.costs
    conditions = results.plan.conditions
    samples, other_samples = (conditions[each.condition].samples for each in (row, baseline))
    costs = []
    if own.prompt_tokens is not None and other.prompt_tokens is not None:
        costs.append(f"{whole(own.prompt_tokens)} prompt tokens an item against {whole(other.prompt_tokens)}")
    if conditions[row.condition].retrieves and not conditions[baseline.condition].retrieves:
        costs.append("other demonstrations for each item, which cannot be cached")
    if samples != other_samples:
        costs.append(f"{counted(samples, 'sample')} against {other_samples}")
    if own.cost_per_1000 is not None and other.cost_per_1000 is not None:
        costs.append(f"a cost of {money(own.cost_per_1000)} for 1,000 items against {money(other.cost_per_1000)}")
    return costs


def _between_draws(results: Results, name_targets: bool) -> Iterator[str]:
    """How much one prompt's luck matters, for each target's first condition that has demonstrations."""
    measure = measure_name(results.measure)
    for target in results.plan.targets:
        row = next((row for row in results.summary if row.target == target and row.between_draws), None)
        if not (row and row.between_draws):
            continue
        spread = row.between_draws
        lead = f"{_where(target, name_targets)}{named(row.condition)}"
        if spread.draw_spread_low > 1e-6:  # above rounding error
            yield (
                f"{lead} depends on its demonstrations: one draw's {measure} lies about "
                f"{percent(spread.draw_spread)} points from the mean ({percent(spread.draw_spread_low)} to "
                f"{percent(spread.draw_spread_high)}), so a search may pay."
            )
        elif spread.draw_spread_high < 0.5:
            yield (
                f"{lead} is not shown to depend on its demonstrations: one draw's {measure} may lie up to about "
                f"{percent(spread.draw_spread_high)} points from the mean."
            )
