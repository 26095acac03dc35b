"""Whether rationales help, and whose are best, among conditions that differ in nothing but their rationales."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from selfinstruct.analysis.best import MOST_CHALLENGERS
from selfinstruct.analysis.comparisons import Contrast
from selfinstruct.analysis.effects import Pairs, grid_questions
from selfinstruct.analysis.results import Results
from selfinstruct.core.rows import grouped


@dataclass(frozen=True)
class SourceRanking:
    """The sources of rationales that were tested under the same other settings."""

    best: str | None  # the condition that is shown to beat every other source, if one is
    pairs: list[Contrast]  # each has the side that scored higher first

    @property
    def gaps(self) -> list[Contrast]:
        return [pair for pair in self.pairs if pair.comparison.verdict == "better"]


def rationale_effects(results: Results, target: str) -> list[Contrast]:
    """Each condition with rationales, against the same prompt without them. Dummy rationales are only a control."""
    settings = results.plan.rationales
    effects = []
    for names in _matched(results, target):
        bare = [name for name in names if settings[name].source == "none"]
        for name in names:
            if bare and settings[name].source not in ("none", "dummy"):
                baseline = results.plan.conditions[name].baseline
                effects.append(_contrast(results, target, name, baseline if baseline in bare else bare[0]))
    return [effect for effect in effects if effect]


def pooled_rationale_effects(results: Results, target: str) -> Iterator[tuple[Contrast, bool]]:
    """The significant pooled effects that average only over `rationale_effects`, each with whether rationales help."""
    matched = {(effect.condition, effect.baseline) for effect in rationale_effects(results, target)}
    for effect, pairs in _significant_pooled(results, target):
        if matched.issuperset(pairs):
            yield effect, effect.comparison.delta > 0
        elif matched.issuperset((second, first) for first, second in pairs):
            yield effect, effect.comparison.delta < 0


def pooled_gaps(results: Results, target: str, rankings: Sequence[SourceRanking]) -> list[Contrast]:
    """The significant pooled effects that average only over pairs of sources."""
    matched = {frozenset((pair.condition, pair.baseline)) for ranking in rankings for pair in ranking.pairs}
    pooled = _significant_pooled(results, target)
    return [effect for effect, pairs in pooled if matched.issuperset(map(frozenset, pairs))]


def _significant_pooled(results: Results, target: str) -> list[tuple[Contrast, Pairs]]:
    """Each with the pairs of conditions that it averages over."""
    behind = {(first, second): pairs for first, second, pairs in grid_questions(results.plan.conditions)}
    effects = [effect for effect in results.effects if effect.target == target and effect.comparison.is_significant]
    return [(effect, behind[effect.condition, effect.baseline]) for effect in effects]


def rationale_verdict(results: Results, target: str, effects: Sequence[Contrast]) -> str:
    """Sum up the `rationale_effects` in a word: better, worse, mixed, equivalent, undecided or unknown."""
    if not effects:
        return "unknown"
    verdicts = {effect.comparison.verdict for effect in effects}
    significant = verdicts & {"better", "worse"}
    significant |= {"better" if helps else "worse" for _, helps in pooled_rationale_effects(results, target)}
    if significant:
        return significant.pop() if len(significant) == 1 else "mixed"
    return "equivalent" if verdicts == {"equivalent"} else "undecided"


def source_rankings(results: Results, target: str) -> list[SourceRanking]:
    """One for each setting under which at least two sources were compared."""
    settings = results.plan.rationales
    rankings = []
    for names in _matched(results, target):
        by_source = grouped(names, lambda name: settings[name].source)
        sources = [same[0] for source, same in by_source.items() if source != "none"]
        pairs = list(_pairs(results, target, sources))
        wins = grouped((pair for pair in pairs if pair.comparison.verdict == "better"), lambda pair: pair.condition)
        best = next((name for name, own in wins.items() if len(own) == len(sources) - 1), None)
        if pairs:
            rankings.append(SourceRanking(best, pairs))
    return rankings


def rankings_won(results: Results, target: str, rankings: Sequence[SourceRanking]) -> list[SourceRanking]:
    """The rankings that the best source won. It must beat every other source of the run, and be beaten by none."""
    settings = results.plan.rationales
    tested = {settings[name].source for names in _matched(results, target) for name in names} - {"none"}
    gaps = [gap for ranking in rankings for gap in ranking.gaps]
    for best in tested - _beaten(results, gaps):
        if _beaten(results, [gap for gap in gaps if settings[gap.condition].source == best]) == tested - {best}:
            return [ranking for ranking in rankings if ranking.best and settings[ranking.best].source == best]
    return []


def depends_on_settings(results: Results, rankings: Sequence[SourceRanking]) -> bool:
    """Whether a source that is the best under one setting is beaten under another."""
    best = {results.plan.rationales[ranking.best].source for ranking in rankings if ranking.best}
    return not best.isdisjoint(_beaten(results, [gap for ranking in rankings for gap in ranking.gaps]))


def matched_pairs(results: Results, target: str, against_none: bool) -> Iterator[tuple[str, str]]:
    """The pairs that differ in their rationales alone, whether or not they could be compared.

    The second side has no rationales if `against_none` is set, and otherwise those of another source.
    """
    settings = results.plan.rationales
    for names in _matched(results, target):
        for first, second in itertools.permutations(names, 2):
            own, other = settings[first].source, settings[second].source
            if own not in ("none", "dummy", other) and (other == "none") == against_none:
                yield first, second


def _beaten(results: Results, gaps: Sequence[Contrast]) -> set[str]:
    return {results.plan.rationales[gap.baseline].source for gap in gaps}


def _matched(results: Results, target: str) -> list[list[str]]:
    """The conditions that were run, in groups whose members differ only in their rationales."""
    settings = results.plan.rationales
    names = [name for name in settings if results.scored((target, name))]
    return list(grouped(names, lambda name: settings[name].other_settings).values())


def _pairs(results: Results, target: str, sources: Sequence[str]) -> Iterator[Contrast]:
    """As in the ranking, each source is set against the strongest ones only."""
    ranked = sorted(sources, key=lambda name: -(results.tally((target, name)).value or 0))
    for first, second in itertools.combinations(ranked, 2):
        if first not in ranked[:MOST_CHALLENGERS]:
            return
        pair = _contrast(results, target, first, second)
        if pair and pair.comparison.delta < 0:  # on the items that both have, the order is the other way round
            pair = _contrast(results, target, second, first)
        if pair:
            yield pair


def _contrast(results: Results, target: str, first: str, second: str) -> Contrast | None:
    """Only the table's pairs and the ranking's have an interval that allows for the other comparisons."""
    contest = results.contest([target])
    places = (target, first), (target, second)
    found = results.comparisons.get((target, first, second))
    if not found and contest.covers(*places):
        found = contest.comparison(*places)
    return Contrast(target, first, second, found) if found else None
