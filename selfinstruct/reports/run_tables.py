"""A run's tables in order, and those that compare conditions: accuracies, the grid, contrasts, slices and a search."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from selfinstruct.analysis.best import Ranked
from selfinstruct.analysis.comparisons import Contrast
from selfinstruct.analysis.effects import ALL_TARGETS, TARGET, Interaction
from selfinstruct.analysis.recommendation import Best
from selfinstruct.analysis.results import Results, SummaryRow
from selfinstruct.analysis.slices import SliceRow
from selfinstruct.core.errors import counted, listed
from selfinstruct.reports import numbers
from selfinstruct.reports.findings import mixed_grids
from selfinstruct.reports.headlines import contested
from selfinstruct.reports.measure_tables import Columns, Rows, measure_tables
from selfinstruct.reports.notes import changed_requests
from selfinstruct.reports.numbers import CONDITION, DIFFERENCE, in_words, measure_heading, measure_name, percent, points
from selfinstruct.reports.tables import Column, TextTable, table


def run_tables(results: Results, factor_columns: bool) -> list[TextTable]:
    """`factor_columns` gives a grid's factors columns of their own, where the page is wide enough."""
    tables = search_tables(results)
    for target in results.plan.targets:
        rows = [row for row in results.summary if row.target == target]
        if not rows:
            continue
        own = [
            _accuracy(results, target, rows, factor_columns),
            *(_grid(results, rows) if factor_columns else ()),
            _ranking(results, target),
            _contrasts(results, target),
            _asking(results, target),
            _effects(results, target),
            _interactions(results, target),
            *_slices(results, target, rows),
            *measure_tables(results, rows),
        ]
        tables += _captioned(results, target, rows, [each for each in own if each.rows])
    between_targets = [_effects(results, ALL_TARGETS), _interactions(results, ALL_TARGETS)]
    tables += [replace(each, context=results.about.captions[""]) for each in between_targets if each.rows]
    return tables + _search_prompts(results)


def _captioned(results: Results, target: str, rows: Rows, tables: list[TextTable]) -> Iterator[TextTable]:
    """A table may be quoted alone, so it says which target and which items it is about, and how they were asked."""
    plan = results.plan
    about = [results.about.captions[target], *changed_requests(results)]
    if not plan.about.is_complete:
        about.append("The run is incomplete.")
    for each in tables:
        title = each.title
        if each.name != "accuracy" and "items" not in each.header:
            title = f"{title} ({items_text(results, [row.n for row in rows])})"
        if len(plan.targets) > 1 and each.name != "accuracy":
            title = f"{target}: {title}"
        if plan.about.search and each.name == "accuracy":
            title = f"Test. {title}"
        yield replace(each, title=title, context=" ".join(about), target=target)


def search_tables(results: Results) -> list[TextTable]:
    """What a search found on the development split, kept apart from what the test split says."""
    search = results.about.search
    if not search:
        return []
    rows = [
        [lever, kept, str(prompts), f"{items:,}", percent(before), percent(challenger)]
        for lever, prompts, items, before, challenger, kept, _ in search.rounds
    ]
    measure = measure_name(search.measure)
    title = f"Development: {measure} in % (optimistic, since the winner was chosen on these items)"
    header = ["what was varied", "change kept", "prompts", "items", "best so far", "best new"]
    legend = "Each row sets the best prompt so far against the best new one, on the same items."
    return [TextTable(title, header, rows, 2, name="search", legend=legend, context=results.about.captions[""])]


def _search_prompts(results: Results) -> list[TextTable]:
    search = results.about.search
    if not (search and all(search.prompts)):
        return []
    rows = [list(pair) for pair in zip_longest(*search.prompts, fillvalue="")]
    title = "The old prompt and the search's, each with a test item"
    return [TextTable(title, ["unsearched", "searched"], rows, 2, name="prompts")]


def _accuracy(results: Results, target: str, rows: Rows, factor_columns: bool) -> TextTable:
    def level(factor: str) -> Callable[[SummaryRow], str]:
        return lambda row: str(row.factors.get(factor, ""))

    names: Columns = [CONDITION]
    if factor_columns:
        factors = dict.fromkeys(factor for row in rows for factor in row.factors)
        names = [("condition", lambda row: results.plan.conditions[row.condition].group)]
        names += [(factor, level(factor)) for factor in factors]
    columns: Columns = [
        *names,
        ("items", lambda row: f"{row.items:,}" if results.stopped_apart else ""),
        (measure_heading(results.measure), lambda row: percent(row.value)),
        ("95% CI", lambda row: numbers.percent_range(row.value_low, row.value_high)),
        *([numbers.PAIRED] if results.stopped_apart else []),
        *DIFFERENCE,
        ("publ.", lambda row: numbers.published(row)),
    ]
    legend = []
    if any(row.comparison for row in rows):
        legend.append(f"Diff. is in points, against {_baselines(results, rows)}.")
        legend.append(numbers.difference_legend(family_size(results), "comparison", results.plan.margin))
        if results.stopped_apart:
            legend.append(numbers.SHARED_ITEMS)
    legend += _shots_legend(results, rows)
    if results.plan.rule == "stated" and not results.about.is_imported:
        legend.append("A response is scored by the answer that it states (the stated rule).")
    if any(map(numbers.published, rows)):
        legend.append("Publ. is the published accuracy.")
    title = f"{target}: {accuracy_title(results, rows)}"
    return table(title, rows, columns, len(names), name="accuracy", legend=" ".join(legend))


def accuracy_title(results: Results, rows: Rows) -> str:
    """A table may be quoted alone, so its title says if it rests on fewer than all the items."""
    items = items_text(results, [row.items for row in rows])
    if results.about.is_imported:
        repeats = f", {_range([row.seeds for row in rows])} repeats" if len(results.plan.seeds) > 1 else ""
        return f"{measure_name(results.measure)} in % ({items}{repeats})"
    seeds = f", {len(results.plan.seeds)} seeds" if len(results.plan.seeds) > 1 else ""
    return f"{measure_name(results.measure)} in % ({items}{seeds}{rule_text(results)})"


def rule_text(results: Results) -> str:
    """Only the study's rule is named, since it is not what a reader would assume."""
    return ", scored by the last word" if results.plan.rule == "last-word" else ""


def items_text(results: Results, counts: Sequence[int]) -> str:
    total = len(results.plan.items)
    return (f"{_range(counts)} of " if min(counts) < total else "") + counted(total, "item")


def _range(counts: Sequence[int]) -> str:
    return f"{min(counts):,}" if min(counts) == max(counts) else f"{min(counts):,} to {max(counts):,}"


def _grid(results: Results, rows: Rows) -> list[TextTable]:
    """A grid's accuracies pivoted, as a paper would show them: one factor's levels become the columns."""
    uses = Counter(factor for row in rows for factor in row.factors)
    if not uses:
        return []
    across = max(uses, key=lambda factor: (uses[factor], factor in ("shots", "examples")))
    members = [row for row in rows if across in row.factors]
    down = list(dict.fromkeys(factor for row in members for factor in row.factors if factor != across))
    levels = list(dict.fromkeys(row.factors[across] for row in members))

    cells: dict[tuple[str, ...], dict[object, str]] = defaultdict(dict)
    for row in members:
        group = results.plan.conditions[row.condition].group
        names = (group, *(str(row.factors.get(factor, "")) for factor in down))
        cells[names][row.factors[across]] = percent(row.value) + numbers.bracketed(row.comparison)
    header = ["condition", *down, *(f"{across} {level}" for level in levels)]
    body = [[*names, *(by_level.get(level, "") for level in levels)] for names, by_level in cells.items()]

    legend = []
    if any(row.comparison for row in members):
        legend.append(numbers.bracketed_legend(_baselines(results, members), results.plan.margin))
    legend += _shots_legend(results, members)
    others = [f"{row.condition} {percent(row.value)}" for row in rows if not row.factors]
    if others:
        legend.append(f"Outside the grid: {', '.join(others)}.")
    title = f"The grid's {measure_name(results.measure)} in %, by {across}"
    return [TextTable(title, header, body, 1 + len(down), name="grid", legend=" ".join(legend), is_extra=True)]


def _ranking(results: Results, target: str) -> TextTable:
    best = contested(results).get(target)
    rows = best.ranking if best else []
    ranks = rank_words(best, results.plan.margin) if best else {}
    columns: list[Column[Ranked]] = [
        CONDITION,
        ("rank", lambda row: ranks[row.condition]),
        ("against", lambda row: in_words(row.against or "")),
        numbers.PAIRED_ITEMS,
        *DIFFERENCE[:2],
    ]
    legend = (
        f"Diff. is in points of {measure_name(results.measure)}, against the highest scorer, or else against a "
        "condition that is significantly better. A condition is called the best only if it is significantly better "
        "than every other."
    )
    return table("Ranking", rows, columns, 3, name="ranking", legend=legend)


def rank_words(best: Best, margin: float) -> dict[str, str]:
    """Where each candidate stands, in the order of the ranking. `margin` is in points."""
    words = {
        "within the margin": f"within {numbers.number(margin)} points of the best",
        "open": "not significantly behind",
        "ruled out": "significantly behind",
    }
    ranks = {row.condition: words.get(row.standing, row.standing) for row in best.ranking}
    return ranks if ranks[best.condition] == "best" else ranks | {best.condition: "highest score"}


def _contrasts(results: Results, target: str) -> TextTable:
    rows = [row for row in results.contrasts if row.target == target]
    legend = _legend(results, "", family_size(results), "comparison")
    return table("Contrasts", rows, _pair("condition"), 2, name="contrasts", legend=legend)


def _asking(results: Results, target: str) -> TextTable:
    rows = [row for row in results.beyond_asking if row.target == target]
    how = ", against a prompt that shows no rationales and asks for reasoning"
    legend = _legend(results, how, len(results.beyond_asking), "comparison")
    return table(
        "What rationales add to merely asking for reasoning", rows, _pair("condition"), 2, name="asking", legend=legend
    )


def _effects(results: Results, target: str) -> TextTable:
    mixed = mixed_grids(results, target)
    rows = [row for row in results.effects if row.target == target and row.condition not in mixed]
    how = ", averaged over all the pairs of conditions that differ in this way"
    legend = _legend(results, how, len(results.effects), "pooled effect")
    if target == ALL_TARGETS:
        title = "Model against model, over all conditions"
        return table(title, rows, _pair("model"), 2, name="targets", legend=legend)
    if mixed:
        legend += f" A grid whose members' gains differ significantly has no row of its own: {listed(sorted(mixed))}."
    return table("Effects averaged over the grid", rows, _pair("condition"), 2, name="effects", legend=legend)


def _interactions(results: Results, target: str) -> TextTable:
    """Between targets, or on one target between the levels of a grid's factors."""
    across = target == ALL_TARGETS
    family = [row for row in results.interactions if (row.factor == TARGET) == across]
    mixed = mixed_grids(results, *results.plan.targets)
    rows = [row for row in family if (row.condition not in mixed if across else row.target == target)]
    factors = dict.fromkeys(row.factor for row in rows)
    has_two = across and len(results.plan.targets) == 2
    columns: list[Column[Interaction]] = [
        ("condition", lambda row: in_words(row.condition)),
        ("against", lambda row: in_words(row.baseline)),
        ("factor", lambda row: row.factor if len(factors) > 1 else ""),
        ("models" if across else "levels", lambda row: "" if has_two else f"{row.other_level}, {row.level}"),
        ("items", lambda row: f"{row.n:,}" if across or results.stopped_apart else ""),
        ("first", lambda row: points(row.other_effect)),
        ("second", lambda row: points(row.effect)),
        ("diff.", lambda row: points(row.delta)),
        ("95% CI", numbers.interval),
        ("verdict", lambda row: numbers.verdict_words(row.verdict)),
    ]
    where = "on the two models" if across else "at the two levels"
    where = f"on {' and on '.join(results.plan.targets)}" if has_two else where
    legend = f"First and second are the effects {where}. "
    legend += _legend(results, ": the second minus the first", len(family), "comparison")
    title = "Does an effect differ between models?" if across else f"Does an effect depend on {' or '.join(factors)}?"
    return table(title, rows, columns, 4, name="interactions", legend=legend)


def _legend(results: Results, how: str, family: int, noun: str) -> str:
    reading = numbers.difference_legend(family, noun, results.plan.margin)
    return f"Diff. is in points of {measure_name(results.measure)}{how}. {reading}"


def _pair(subject: str) -> list[Column[Contrast]]:
    return [
        (subject, lambda row: in_words(row.condition)),
        ("against", lambda row: replace(row, baseline=in_words(row.baseline)).against),
        numbers.PAIRED_ITEMS,
        *DIFFERENCE,
    ]


def _slices(results: Results, target: str, rows: Rows) -> Iterator[TextTable]:
    """A table for each column of `data.slices`."""
    family = sum(row.comparison is not None for row in results.slices)
    legend = ""
    if family:
        legend = f"Diff. is in points, against {_baselines(results, rows)} on the same items. "
        legend += numbers.difference_legend(family, "sliced comparison", results.plan.margin)
    for column in dict.fromkeys(row.column for row in results.slices):
        own = [row for row in results.slices if row.target == target and row.column == column]
        columns: list[Column[SliceRow]] = [
            (column, lambda row: row.value or "(blank)"),
            CONDITION,
            ("items", lambda row: f"{row.n:,}"),
            ("accuracy", lambda row: percent(row.accuracy)),
            *DIFFERENCE,
        ]
        yield table(f"Accuracy in %, for each {column}", own, columns, 2, name="slices", legend=legend)


def family_size(results: Results) -> int:
    """How many comparisons of conditions were corrected together."""
    return len(results.plan.family)


def _baselines(results: Results, rows: Rows) -> str:
    """What these rows' differences are from, to follow the word "against"."""
    conditions = results.plan.conditions
    by_group: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        if row.baseline:
            by_group[conditions[row.condition].group].append(row.baseline)
    groups_of: dict[str, list[str]] = defaultdict(list)
    for group, names in by_group.items():
        their_groups = listed(dict.fromkeys(conditions[name].group for name in names))
        baseline = in_words(names[0]) if len(set(names)) == 1 else f"the matching member of {their_groups}"
        groups_of[baseline].append(group)
    if len(groups_of) == 1:
        return next(iter(groups_of))
    return "; ".join(f"{baseline} for {listed(groups)}" for baseline, groups in groups_of.items())


def _shots_legend(results: Results, rows: Rows) -> Iterator[str]:
    if results.plan.classes and any("shots" in row.factors for row in rows):
        yield "Shots count for each class."
