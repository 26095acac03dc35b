"""The study's two questions, each answered in one sentence: do rationales help, and whose are best?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from selfinstruct.analysis.comparisons import Comparison, Contrast
from selfinstruct.analysis.rationales import (
    SourceRanking,
    depends_on_settings,
    matched_pairs,
    pooled_gaps,
    pooled_rationale_effects,
    rankings_won,
    rationale_effects,
    source_rankings,
)
from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted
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
    helps = do_they_help(results, target, effects)
    whose = whose_are_best(results, target, rankings)
    if _stopped_too_soon(results, [pair for ranking in rankings for pair in ranking.pairs]):
        whose = _with_advice_to_go_on(results, whose)
    elif _stopped_too_soon(results, effects):
        helps = _with_advice_to_go_on(results, helps)
    return [helps, whose]


def _stopped_too_soon(results: Results, pairs: Sequence[Contrast]) -> bool:
    """Whether a question is open although items are left, as when a run only had to find the best prompt."""
    found = [pair.comparison for pair in pairs]
    is_paused = results.plan.blocks and results.plan.blocks.paused
    if is_paused or not results.about.is_complete or any(each.is_significant for each in found):
        return False
    return any(each.verdict == "undecided" and each.stopped_early for each in found)


def _with_advice_to_go_on(results: Results, headline: Headline) -> Headline:
    items = counted(len(results.plan.items), "item")
    advice = f"Some prompts stopped early. To test them on all {items}, run again with `--set design.until=end`."
    return replace(headline, evidence=f"{headline.evidence} {advice}".lstrip())


def untested_headline(results: Results) -> Iterator[Headline]:
    """For a run that has rationales, but nothing to set them against."""
    sources = {settings.source for settings in results.plan.rationales.values()} - {"none", "dummy"}
    if sources and not results.about.search:
        yield do_they_help(results, results.plan.targets[0], ())


def do_they_help(results: Results, target: str, effects: Sequence[Contrast]) -> Headline:
    if not effects:
        cause = _obstacle(results, target, against_none=True)
        answer = f"This run cannot say: {cause or 'it does not test the same prompt with and without rationales'}."
        return Headline(answer, " ".join(_asking(results, target, None)), DO_THEY_HELP)
    gains = [effect for effect in effects if effect.comparison.verdict == "better"]
    losses = [effect for effect in effects if effect.comparison.verdict == "worse"]
    pooled = list(pooled_rationale_effects(results, target))  # a grid may show what none of its members shows alone
    gain = _clearest(gains, [effect for effect, helps in pooled if helps])
    loss = _clearest(losses, [effect for effect, helps in pooled if not helps])
    evidence = []
    if gain and loss:
        clauses = [f"{'' if each in effects else 'on average, '}{_difference(each)}" for each in (gain, loss)]
        answer = f"Some help and some hurt: {', but '.join(clauses)}{scope(gain.comparison, loss.comparison)}."
    elif gains or losses:
        answer = _significant(results, max(gains or losses, key=_size), len(gains or losses), len(effects))
    elif average := gain or loss:
        lead = "Yes" if gain else "No, they hurt"
        answer = f"{lead}, on average over the grid: {_difference(average)}{scope(average.comparison)}."
        evidence.append("No single prompt of the grid shows a significant effect by itself.")
    else:
        answer = _not_significant(results, effects, max(effects, key=_size))
    strongest = max(gains or effects, key=lambda effect: effect.comparison.delta)
    return Headline(answer, " ".join([*evidence, *_asking(results, target, strongest)]), DO_THEY_HELP)


def _clearest(single: Sequence[Contrast], pooled: Sequence[Contrast]) -> Contrast | None:
    return max(single, key=_size) if single else next(iter(pooled), None)


def _obstacle(results: Results, target: str, against_none: bool) -> str:
    """Why a pair that would answer a question has no verdict. Empty if the run has no such pair."""
    pair = next(matched_pairs(results, target, against_none), None)
    if not pair:
        return ""
    first, second = ((target, name) for name in pair)
    contest = results.contest([target])
    if silent := [name for name in pair if not results.tally((target, name)).answered]:
        return f"{names(silent)} gave no answer that could be read"
    if not contest.covers(first, second):
        return f"{names(pair)} were not compared. To compare them, list the pair under `contrasts`"
    if not contest.difference(first, second):
        return f"{names(pair)} answered too few items"
    return f"{names(pair)} both score 0%"


def _size(effect: Contrast) -> float:
    return abs(effect.comparison.delta)


def _significant(results: Results, largest: Contrast, significant: int, tested: int) -> str:
    found = largest.comparison
    lead = f"{'Yes: they raise' if found.delta > 0 else 'No: they lower'} {measure_name(results.measure)} significantly"
    if tested > 1:
        pair = f"{named(largest.condition)} against {named(largest.baseline)} ({estimate(found)})"
        link = ", most of all with" if significant > 1 else ", namely"
        return f"{lead} in {_share(significant, tested)} comparisons{link} {pair}{scope(found)}."
    before = f"{percent(found.baseline_accuracy_paired)}% with {named(largest.baseline)}"
    after = f"{percent(found.accuracy_paired)}% with {named(largest.condition)}"
    shared = f", on the {found.n_paired:,} items that both have" if results.stopped_apart else ""
    return f"{lead}, from {before} to {after}{shared} ({estimate(found)}){scope(found)}."


def _share(count: int, total: int) -> str:
    return all_of(total) if count == total else f"{count} of {total}"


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
    none = f"They have no significant effect in the {len(effects)} comparisons with and without them."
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
        asking = "asking"
    else:
        asking = f"merely asking for reasoning ({named(asked.condition)})"
    yield f"Compared with {asking}, {named(shown.condition)} gives {_step(shown.comparison)}."


def _step(found: Comparison, against: str = "") -> str:
    limit = ", though responses that were cut off could change that" if found.cap_may_decide else ""
    return f"{points(found.delta)} points{against}, {_SIGNIFICANCE[found.verdict]}{limit}"


def whose_are_best(results: Results, target: str, rankings: Sequence[SourceRanking]) -> Headline:
    if not rankings:
        authors = {own.source: own.author for own in results.plan.rationales.values() if own.source != "none"}
        if len(authors) == 1:
            return Headline(f"Only one source was tested: {next(iter(authors.values()))}.", question=WHOSE)
        cause = _obstacle(results, target, against_none=False) or "no two sources were tested under the same settings"
        return Headline(f"This run cannot say: {cause}.", question=WHOSE)
    gaps = [gap for ranking in rankings for gap in ranking.gaps]
    winners = rankings_won(results, target, rankings)
    if winners:
        answer, said = _best_source(results, winners, len(rankings))
    elif gaps:
        said = [max(gaps, key=_size)]
        lead = "No source is shown to be the best, but"
        if depends_on_settings(results, rankings):
            lead = "It depends on the other settings: for example,"
        answer = f"{lead} {_beats(said[0])}{scope(said[0].comparison)}."
    elif pooled := pooled_gaps(results, target, rankings):
        answer, said = f"On average over the grid, {_difference(pooled[0])}{scope(pooled[0].comparison)}.", []
    else:
        answer, said = _no_gap(results, [pair for ranking in rankings for pair in ranking.pairs]), []
    return Headline(answer, " ".join(_further_gaps([gap for gap in gaps if gap not in said])), WHOSE)


def _best_source(results: Results, winners: Sequence[SourceRanking], settings: int) -> tuple[str, list[Contrast]]:
    """The sentence, and the gaps that it covers."""
    wins = [gap for ranking in winners for gap in ranking.gaps if gap.condition == ranking.best]
    closest = min(wins, key=_size)
    if settings > 1:
        others = _authors(results, [gap.baseline for gap in wins])
        size = f"{'smallest gap: ' if len(wins) > 1 else ''}{estimate(closest.comparison)}"
        gap = f"they beat those from {others} under {_share(len(winners), settings)} prompt settings tested ({size})"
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
    return _beats(row) if row.comparison.delta > 0 else _loses(row)


def _beats(row: Contrast) -> str:
    return f"{named(row.condition)} beats {named(row.baseline)} {_by(row)}"


def _loses(row: Contrast) -> str:
    return f"{named(row.condition)} is worse than {named(row.baseline)} ({estimate(row.comparison)})"


def _by(row: Contrast) -> str:
    return f"by {percent(row.comparison.delta)} points ({ci(row.comparison)})"
