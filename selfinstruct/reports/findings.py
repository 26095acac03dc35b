"""What the table says, in plain sentences."""

from collections.abc import Iterator, Sequence

from selfinstruct.analysis.comparisons import Contrast, disagree
from selfinstruct.analysis.effects import ALL_TARGETS, TARGET, Interaction, crossings
from selfinstruct.analysis.rationales import source_rankings
from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted
from selfinstruct.core.rows import grouped
from selfinstruct.reports.numbers import difference_sentence, measure_name, named, percent, points

_MOST_UNDECIDED_NAMED = 6


def run_findings(results: Results, brief: bool = False) -> list[str]:
    """What a run found besides its headlines. `brief` leaves out what the table of conditions shows in full."""
    plan = results.plan
    name_targets = len(plan.targets) > 1
    compared = [
        Contrast(row.target, row.condition, row.baseline, row.comparison)
        for row in results.summary
        if row.baseline and row.comparison and (row.comparison.cap_may_decide or not brief)
    ]
    compared += results.contrasts
    if not brief:
        compared += _between_sources(results)
    sentences = findings(compared, plan.margin, name_targets)
    sentences += _between_targets(results, brief)
    sentences += _pooled(results, name_targets, brief)
    if not brief:
        sentences += _other_measures(results, name_targets)
        sentences += _between_draws(results, name_targets)
    return sentences


def _between_sources(results: Results) -> Iterator[Contrast]:
    """The significant differences between sources of rationales, where the table does not have them."""
    in_table = set(map(frozenset, results.plan.compared))
    for target in results.plan.targets:
        for ranking in source_rankings(results, target):
            yield from (gap for gap in ranking.gaps if {gap.condition, gap.baseline} not in in_table)


def mixed_grids(results: Results, *targets: str) -> set[str]:
    """The grids whose members' gains over their baselines are shown to differ, so that their mean could mislead.

    A factor that the baselines have too, such as the wording, can change both sides and leave the gain as it is.
    """
    conditions = results.plan.conditions
    matched = {(grid, factor) for grid, _, factor in crossings(conditions)}
    factors = {(condition.group, factor) for condition in conditions.values() for factor in condition.factors}
    real = [row for row in results.effects if row.target in targets and row.comparison.is_significant]
    mixed = {
        grid for grid, factor in factors - matched if any(row.condition.startswith(f"{grid}[{factor}=") for row in real)
    }
    members = [row for row in results.summary if row.target in targets and row.factors and row.comparison]
    for (_, grid), own in grouped(members, lambda row: (row.target, conditions[row.condition].group)).items():
        if disagree([row.comparison for row in own if row.comparison]):
            mixed.add(grid)
    return mixed


def search_gains(results: Results) -> str:
    """Which change gave what. These figures chose the winner, so they are no estimates."""
    rounds = results.about.search.rounds if results.about.search else ()
    kept = [(each, "" if each.gain > 0 else ", but cheaper") for each in rounds if each.kept]
    paid = [f"{each.lever} ({each.kept}, {points(each.gain)} points{why})" for each, why in kept]
    idle = [lever for lever, own in grouped(rounds, lambda each: each.lever).items() if not any(e.kept for e in own)]
    if not paid:
        return ""
    nothing = f" No gain came from changing: {', '.join(idle)}." if idle else ""
    return f"On separate development items, the search changed the {', then the '.join(paid)}.{nothing}"


def search_finding(results: Results) -> str:
    """The search starts from "unsearched", which may itself beat the user's own prompt."""
    search = results.about.search
    rows = {row.condition: row for row in results.summary}
    tested = rows["searched"].comparison if "searched" in rows else None
    start = "its starting prompt, “unsearched”"
    if results.about.is_complete and tested and tested.verdict == "better":
        return f"The search found a better prompt: on the test items, it is significantly better than {start}."
    if any(best.recommended == "searched" for best in results.best) and results.about.is_complete:
        return f"The search's prompt is recommended, though it is not significantly better than {start}."
    lead = "The search found nothing"
    first = rows.get("unsearched")
    if first and first.baseline and first.comparison and first.comparison.verdict == "better":
        lead = f"The starting prompt, “unsearched”, beats {named(first.baseline)}. The search found nothing more"
        start = "“unsearched”"
    if not (search and search.has_winner):
        return f"{lead}: on the development items, no prompt beat {start}."
    if not results.about.is_complete or tested is None:
        return "The search has a winner, but its test is not complete."
    return f"{lead}: on the test items, its winner is not significantly better than {start}."


def findings(contrasts: Sequence[Contrast], margin: float, name_targets: bool = False, lead: str = "") -> list[str]:
    """A sentence for each verdict, the decided ones first. `margin` is in points."""
    decided = [row for row in contrasts if row.comparison.verdict != "undecided"]
    undecided = [row for row in contrasts if row.comparison.verdict == "undecided"]
    shown = [*decided, *undecided[:_MOST_UNDECIDED_NAMED]]
    sentences = [_where(row.target, name_targets) + lead + difference_sentence(row, margin) for row in shown]
    if len(undecided) > _MOST_UNDECIDED_NAMED:
        sentences.append(
            f"Not significant either: {counted(len(undecided) - _MOST_UNDECIDED_NAMED, 'more comparison')}."
        )
    return sentences


def _between_targets(results: Results, brief: bool) -> Iterator[str]:
    """Which target is better, and which effects differ between them. In `brief`, only the widest of those."""
    for effect in results.effects:
        if effect.target == ALL_TARGETS:
            yield f"Over all conditions, {difference_sentence(effect, results.plan.margin)}"
    tested = [row for row in results.interactions if row.factor == TARGET]
    differing = [row for row in tested if row.verdict in ("larger", "smaller")]
    compared = [row for row in differing if (row.condition, row.baseline) in results.plan.compared]
    compared.sort(key=lambda row: -abs(row.delta))
    yield from map(_dependence, compared[:1] if brief else compared)
    if tested and not differing:
        yield "No effect differs significantly between the models."


def _pooled(results: Results, name_targets: bool, brief: bool) -> Iterator[str]:
    """The decided effects of whole grids and of their levels. In `brief`, only those that cross another factor."""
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
                lead = f"On {named(target)}, averaged over the grid" if name_targets else "Averaged over the grid"
                yield f"{lead}, {difference_sentence(row, results.plan.margin)}"
            for factor, own in grouped(crossed, lambda each: each.factor).items():
                real = [each for each in own if each.verdict in ("larger", "smaller")]
                if real:
                    widest = max(real, key=lambda each: abs(each.delta))
                    yield _dependence(widest, f" on {named(target)}" if name_targets else "")
                elif is_said:
                    yield f"That effect does not depend significantly on `{factor}`."


def _dependence(row: Interaction, where: str = "") -> str:
    factor, link = ("the model", "on") if row.factor == TARGET else (f"`{row.factor}`", "with")
    return (
        f"The effect of {named(row.condition)} against {named(row.baseline)}{where} depends on {factor}: "
        f"{points(row.other_effect)} points {link} {named(row.other_level)}, and {points(row.effect)} {link} "
        f"{named(row.level)}, on {counted(row.n, 'item')}."
    )


def _other_measures(results: Results, name_targets: bool) -> Iterator[str]:
    """The significant differences in how responses end."""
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
    return "On all models, " if target == ALL_TARGETS else f"On {named(target)}, "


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
                f"{lead} depends on which demonstrations are drawn: its {measure} has a standard deviation of "
                f"{percent(spread.draw_spread)} points between draws (95% CI {percent(spread.draw_spread_low)} to "
                f"{percent(spread.draw_spread_high)}), so `selfinstruct search` may find a better draw."
            )
        elif spread.draw_spread_high < results.margin:  # a higher bound would say nothing
            yield (
                f"{lead} hardly depends on which demonstrations are drawn: the standard deviation of "
                f"its {measure} between draws is at most {percent(spread.draw_spread_high)} points."
            )
