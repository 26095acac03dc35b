"""The study's two questions, each answered in one sentence: do rationales help, and whose are best?"""

from collections.abc import Iterator, Sequence

from selfinstruct.analysis.comparisons import Comparison, Contrast
from selfinstruct.analysis.rationales import (
    SourceRanking,
    pooled_gaps,
    pooled_rationale_effects,
    rankings_won,
    rationale_effects,
    source_rankings,
)
from selfinstruct.analysis.results import Results
from selfinstruct.core.rows import grouped
from selfinstruct.reports.numbers import (
    all_of,
    ci,
    estimate,
    measure_name,
    named,
    names,
    number,
    percent,
    points,
    scope,
)
from selfinstruct.reports.tables import Headline

DO_THEY_HELP = "Do rationales help?"
WHOSE = "Whose rationales are best?"

_MOST_WINNERS_NAMED = 4
_SIGNIFICANCE = {
    "better": "a significant gain",
    "worse": "a significant loss",
    "equivalent": "which is too small to matter",
    "undecided": "which is not significant",
}


def rationale_headlines(results: Results, target: str) -> list[Headline]:
    """Both answers, or none if the run compares no rationales on equal terms."""
    effects = rationale_effects(results, target)
    rankings = source_rankings(results, target)
    if not (effects or rankings):
        return []
    return [do_they_help(results, target, effects), whose_are_best(results, target, rankings)]


def untested_headline(results: Results) -> Iterator[Headline]:
    """For a run that has rationales, but nothing to set them against."""
    sources = {settings.source for settings in results.plan.rationales.values()} - {"none", "dummy"}
    if sources and not results.about.search:
        answer = "This run cannot say: it has no comparison of two prompts that differ only in their rationales."
        yield Headline(answer, " ".join(_asking(results, results.plan.targets[0], None)), DO_THEY_HELP)


def do_they_help(results: Results, target: str, effects: Sequence[Contrast]) -> Headline:
    if not effects:
        answer = "This run cannot say: it has no comparison with the same prompt without rationales."
        return Headline(answer, " ".join(_asking(results, target, None)), DO_THEY_HELP)
    gains = [effect for effect in effects if effect.comparison.verdict == "better"]
    losses = [effect for effect in effects if effect.comparison.verdict == "worse"]
    largest = max(gains or losses or effects, key=_size)
    if gains and losses:
        loss = max(losses, key=_size)
        both = scope(largest.comparison, loss.comparison)
        answer = f"Some help and some hurt: {_beats(largest)}, but {_loses(loss)}{both}."
    elif gains or losses:
        answer = _significant(results, largest, len(gains or losses), len(effects))
    else:
        answer = _on_average(results, target) or _not_significant(results, effects, largest)
    strongest = max(gains or effects, key=lambda effect: effect.comparison.delta)
    return Headline(answer, " ".join(_asking(results, target, strongest)), DO_THEY_HELP)


def _size(effect: Contrast) -> float:
    return abs(effect.comparison.delta)


def _significant(results: Results, largest: Contrast, significant: int, tested: int) -> str:
    found = largest.comparison
    lead = f"{'Yes: they raise' if found.delta > 0 else 'No: they lower'} {measure_name(results.measure)} significantly"
    if tested > 1:
        size = f"by up to {percent(_size(largest))} points with {named(largest.condition)} ({ci(found)})"
        return f"{lead} in {_share(significant, tested)} comparisons, {size}{scope(found)}."
    before = f"{percent(found.baseline_accuracy_paired)}% with {named(largest.baseline)}"
    after = f"{percent(found.accuracy_paired)}% with {named(largest.condition)}"
    shared = f", on the {found.n_paired:,} items that both have" if results.stopped_apart else ""
    return f"{lead}, from {before} to {after}{shared} ({estimate(found)}){scope(found)}."


def _share(count: int, total: int) -> str:
    return all_of(total) if count == total else f"{count} of {total}"


def _on_average(results: Results, target: str) -> str:
    """A grid's members may show together what none of them shows alone."""
    for effect, helps in pooled_rationale_effects(results, target):
        verdict = "Yes" if helps else "No, they hurt"
        return f"{verdict}, on average over the grid: {_difference(effect)}."
    return ""


def _not_significant(results: Results, effects: Sequence[Contrast], largest: Contrast) -> str:
    pair = f"{named(largest.condition)} and {named(largest.baseline)}"
    end = f"({estimate(largest.comparison)}){scope(largest.comparison)}"
    margin = f"{number(results.plan.margin)} points"
    are_equivalent = all(effect.comparison.verdict == "equivalent" for effect in effects)
    if len(effects) == 1 and are_equivalent:
        return f"No: {pair} are equivalent, to within {margin} {end}."
    if len(effects) == 1:
        return f"There is no significant difference between {pair} {end}."
    count = f"{all_of(len(effects))} comparisons"
    if are_equivalent:
        ends = scope(*(effect.comparison for effect in effects))
        return f"No: in {count}, the prompts with and without them are equivalent, to within {margin}{ends}."
    none = f"They have no significant effect in any of {len(effects)} comparisons with and without them."
    return f"{none} The largest difference is between {pair} {end}."


def _asking(results: Results, target: str, effect: Contrast | None) -> Iterator[str]:
    """Rationales also lead a model to reason at all, so they are set against merely asking for that."""
    showing = {row.condition: row for row in results.beyond_asking if row.target == target}
    shown = showing.get(effect.condition) if effect else None
    shown = shown or next(iter(showing.values()), None)
    if not shown:
        return
    if effect and (effect.condition, effect.baseline) == (shown.condition, shown.baseline):
        yield f"{named(shown.baseline)} already asks for reasoning, so this is what rationales add to asking."
        return
    asked = next(row for row in results.summary if (row.target, row.condition) == (target, shown.baseline))
    if asked.comparison and asked.baseline:
        against = "" if effect and effect.baseline == asked.baseline else f" against {named(asked.baseline)}"
        yield f"Merely asking for reasoning ({named(asked.condition)}) gives {_step(asked.comparison, against)}."
    yield f"Compared with asking, {named(shown.condition)} gives {_step(shown.comparison)}."


def _step(found: Comparison, against: str = "") -> str:
    limit = ", though responses that were cut off could change that" if found.cap_may_decide else ""
    return f"{points(found.delta)} points{against}, {_SIGNIFICANCE[found.verdict]}{limit}"


def whose_are_best(results: Results, target: str, rankings: Sequence[SourceRanking]) -> Headline:
    if not rankings:
        authors = {own.source: own.author for own in results.plan.rationales.values() if own.source != "none"}
        if len(authors) == 1:
            return Headline(f"Only one source was tested: {next(iter(authors.values()))}.", question=WHOSE)
        return Headline("This run cannot say: no two sources were compared under the same settings.", question=WHOSE)
    gaps = [gap for ranking in rankings for gap in ranking.gaps]
    winners = rankings_won(results, rankings)
    if winners:
        answer, said = _best_source(results, winners, len(rankings))
    elif gaps:
        said = [max(gaps, key=_size)]
        has_bests = sum(ranking.best is not None for ranking in rankings) > 1
        lead = (
            "It depends on the other settings: for example," if has_bests else "No source is shown to be the best, but"
        )
        answer = f"{lead} {_beats(said[0])}{scope(said[0].comparison)}."
    elif pooled := pooled_gaps(results, target, rankings):
        answer, said = f"On average over the grid, {_difference(pooled[0])}.", []
    else:
        answer, said = _no_gap(results, [pair for ranking in rankings for pair in ranking.pairs]), []
    return Headline(answer, " ".join(_further_gaps([gap for gap in gaps if gap not in said])), WHOSE)


def _best_source(results: Results, winners: Sequence[SourceRanking], settings: int) -> tuple[str, list[Contrast]]:
    """The sentence, and the gaps that it covers."""
    wins = [gap for ranking in winners for gap in ranking.gaps if gap.condition == ranking.best]
    closest = min(wins, key=_size)
    if settings > 1:
        others = _authors(results, [gap.baseline for gap in wins])
        size = f"by at least {percent(_size(closest))} points"
        gap = f"they beat those from {others} under {_share(len(winners), settings)} prompt settings tested, {size}"
    elif len(wins) > 1:
        others = names([gap.baseline for gap in wins])
        gap = f"{named(closest.condition)} beats {others}, and the closest of them {_by(closest)}"
    else:
        gap = _beats(closest)
    end = scope(*(win.comparison for win in wins))
    return f"Those from {_authors(results, [closest.condition])}: {gap}{end}.", wins


def _authors(results: Results, conditions: Sequence[str]) -> str:
    return " and ".join(dict.fromkeys(results.plan.rationales[name].author for name in conditions))


def _no_gap(results: Results, pairs: Sequence[Contrast]) -> str:
    sources = list(dict.fromkeys(name for pair in pairs for name in (pair.condition, pair.baseline)))
    is_one_setting = len({results.plan.rationales[name].other_settings for name in sources}) == 1
    between = names(sources) if is_one_setting else f"those from {_authors(results, sources)}"
    end = f" ({estimate(pairs[0].comparison)})" if len(pairs) == 1 else ""
    end += scope(*(pair.comparison for pair in pairs))
    if all(pair.comparison.verdict == "equivalent" for pair in pairs):
        return f"It does not matter: {between} are equivalent, to within {number(results.plan.margin)} points{end}."
    return f"There is no significant difference between {between}{end}."


def _further_gaps(gaps: Sequence[Contrast]) -> Iterator[str]:
    by_winner = list(grouped(gaps, lambda gap: gap.condition).items())
    for winner, own in by_winner[:_MOST_WINNERS_NAMED]:
        size = f" by {percent(own[0].comparison.delta)} points" if len(own) == 1 else ""
        yield f"{named(winner)} beats {names([gap.baseline for gap in own])}{size}."
    if len(by_winner) > _MOST_WINNERS_NAMED:
        yield "The full report lists every significant difference between sources."


def _difference(row: Contrast) -> str:
    return (_beats(row) if row.comparison.delta > 0 else _loses(row)) + scope(row.comparison)


def _beats(row: Contrast) -> str:
    return f"{named(row.condition)} beats {named(row.baseline)} {_by(row)}"


def _loses(row: Contrast) -> str:
    return f"{named(row.condition)} is worse than {named(row.baseline)} ({estimate(row.comparison)})"


def _by(row: Contrast) -> str:
    return f"by {percent(row.comparison.delta)} points ({ci(row.comparison)})"
