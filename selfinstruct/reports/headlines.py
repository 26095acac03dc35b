"""What a report opens with: which prompt to use, the evidence for it, and what it would take to know more."""

from collections.abc import Iterator

from selfinstruct.analysis.best import Contest
from selfinstruct.analysis.comparisons import Comparison
from selfinstruct.analysis.looks import FEWEST_ITEMS
from selfinstruct.analysis.recommendation import Best, unproven
from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted
from selfinstruct.core.types import Place
from selfinstruct.reports.numbers import interval, measure_name, named, names, number, percent, points, scope
from selfinstruct.reports.tables import Headline

_FEW_DRAWS = 10  # with fewer, the luck of the draws keeps an interval wide, however many items there are
_REALITY = {
    "better": "a significant gain",
    "worse": "a significant loss",
    "equivalent": "which is within the margin",
    "undecided": "which is not significant",
}
_STANDINGS = {
    "within the margin": "Shown to be within the margin of the best",
    "open": "Not significantly behind",
    "ruled out": "Significantly behind",
    "no answers": "No answers",
}


def contested(results: Results) -> dict[str, Best]:
    """By target. One with a single candidate has no choice to make."""
    return {best.target: best for best in results.best if len(best.ranking) > 1}


def best_headlines(results: Results) -> list[Headline]:
    """With several targets, the choice among all of them comes first, and then each one's own."""
    targets = results.plan.targets
    headlines = [best_headline(results, best, len(targets) > 1) for best in contested(results).values()]
    if len(results.best) > 1:
        advice = _Advice(results, results.contest(targets))
        evidence = [*advice.figures(), *(advice.next_step() if advice.reason == "baseline" else ())]
        headlines.insert(0, Headline(f"Overall, {advice.answer()}", " ".join(evidence)))
    return headlines


def best_headline(results: Results, best: Best, name_target: bool) -> Headline:
    advice = _Advice(results, results.contest([best.target]))
    evidence = list(advice.figures())
    if not advice.scores_nothing:
        evidence += [*_standings(best), *_asking(results, best), *advice.next_step()]
    return Headline(on_target(best.target if name_target else "", advice.answer()), " ".join(evidence))


def on_target(target: str, clause: str) -> str:
    return f"On {named(target)}, {clause}" if target else clause[0].upper() + clause[1:]


def standing(best: Best, *kinds: str) -> list[str]:
    return [row.condition for row in best.ranking if row.standing in kinds]


def standing_words(best: Best) -> dict[str, str]:
    """Each candidate's standing, in the order of the ranking."""
    words: dict[str, str] = {row.condition: row.standing for row in best.ranking}
    return words if best.settled else words | {best.condition: "leads"}


class _Advice:
    """A contest's recommendation, in sentences."""

    def __init__(self, results: Results, contest: Contest) -> None:
        self.results = results
        self.plan = results.plan
        self.contest = contest
        recommendation = results.recommendation(contest)
        self.place, self.reason, self.baseline = recommendation.place, recommendation.reason, recommendation.baseline
        self.others = [place for place in contest.order if place != self.place]
        self.gain = None if self.reason == "baseline" else contest.comparison(self.place, self.baseline)
        self.scores_nothing = not any(contest.tallies[place].value for place in contest.field)

    def answer(self) -> str:
        """One clause, which names one prompt and gives the reason."""
        contest = self.contest
        name, baseline = self._name(self.place), self._name(self.baseline)
        margin = f"{number(self.plan.margin)} points"
        if self.scores_nothing:
            return "no prompt can be recommended: every candidate scores 0%."
        if self.gain and self.reason == "cheaper":
            saving = f"it costs {self._saving(self.baseline)} less than {baseline}"
            return f"use {name}: {saving}, and any loss is shown to be under {margin}{scope(self.gain)}."
        if self.gain:
            best = "is the best, and " if len(self.others) > 1 and contest.beats_all(self.place) else ""
            return f"use {name}: it {best}beats {baseline} by {percent(self.gain.delta)} points{scope(self.gain)}."
        keep = f"{'keep' if self.place[1] == self.plan.baseline else 'use'} {name}"
        end = scope(*filter(None, (contest.comparison(other, self.place) for other in self.others)))
        if contest.beats_all(self.place):
            return f"{keep}: it beats every other candidate{end}."
        if contest.is_settled and contest.is_near_best(self.place):
            return f"{keep}: no other candidate is better by as much as {margin}{end}."
        usable = "usable " if any(other[1] in self.plan.obstacles for other in self.others) else ""
        return f"{keep} for now: no other {usable}candidate is shown to be better{end}."

    def figures(self) -> Iterator[str]:
        """The recommended prompt's figure, and why a leader was passed over."""
        if self.scores_nothing:
            yield "Read some responses, and check that the task's labels and the answer format fit them."
            return
        tally = self.contest.tallies[self.place]
        value = f"{percent(tally.value)}% {measure_name(self.results.measure)} on {counted(tally.items, 'item')}"
        gain = f", {self._against(self.gain, self.place, self.baseline)}" if self.gain else ""
        yield f"It has {value}{gain}."
        contest = self.contest
        if self.gain and contest.is_settled and contest.is_near_best(self.place) and not contest.beats_all(self.place):
            yield f"No other candidate is better by as much as {number(self.plan.margin)} points."
        leader = contest.order[0]
        lead = self.contest.comparison(leader, self.place) if leader != self.place else None
        if not lead or lead.delta <= 0:
            return
        why = _REALITY[lead.verdict]
        if leader[1] in self.plan.obstacles:
            why = f"but cannot be used on new items: {self.plan.obstacles[leader[1]]}"
        elif lead.verdict == "better" and self.contest.is_near_best(self.place):
            why = "which is significant, but less than the margin"
        yield f"{self._name(leader)} has {self._against(lead, leader, self.place)}, {why}."

    def next_step(self) -> Iterator[str]:
        """What it would take to settle the open question. It is advice that the user can follow."""
        plan = self.plan
        pair = self._open_question()
        difference = self.contest.difference(*pair) if pair else None
        if not (pair and difference) or self.scores_nothing or (plan.blocks and plan.blocks.paused):
            return
        question = f"To decide between {self._name(pair[0])} and {self._name(pair[1])}"
        if plan.about.is_out_of_budget:
            yield f"{question}, raise `budget` and run again."
            return
        items = difference.look.items if plan.blocks else len(plan.items)
        family = self.contest.family(*pair)
        draws = min((int(part.count) for part in difference.spread.by_draw), default=_FEW_DRAWS)
        if not plan.blocks and draws < _FEW_DRAWS:
            yield f"{question}, use `design: blocks`, since {draws} draws of demonstrations are too few."
        elif plan.until != "end" and items < len(plan.items):
            yield f"{question}, run again with `design.until: end`, since the run stopped early for them."
        elif plan.blocks and (more := difference.more_items(family, self.contest.margin)):
            yield f"{question}, raise `limit` to {items + more:,}, which will probably be enough."
        elif difference.look.is_trial:
            yield f"{question}, raise or remove `limit`."
        elif size := difference.larger_test_set(family, self.contest.margin, items):
            yield f"{question}, you would probably need a larger test set, of about {size:,} items."
        if difference.look.is_trial:
            yield f"A `limit` under {FEWEST_ITEMS} is a trial run, which shows only very large differences."

    def _open_question(self) -> tuple[Place, Place] | None:
        """The pair on which more items might change the recommendation."""
        contest = self.contest
        waiting = unproven(contest, self.place, self.results.expenses) if self.reason == "baseline" else []
        rivals = [
            other for other in self.others if other in contest.survivors and not contest.is_near(self.place, other)
        ]
        undecided = [other for other in [*waiting, *rivals] if not contest.beats(other, self.place)]
        return (undecided[0], self.place) if undecided else None

    def _name(self, place: Place) -> str:
        has_one_target = all(target == place[0] for target, _ in self.contest.candidates)
        return named(place[1]) if has_one_target else f"{named(place[1])} on {named(place[0])}"

    def _saving(self, other: Place) -> str:
        expenses = self.results.expenses
        return f"{1 - (expenses[self.place].share_of(expenses[other]) or 0):.0%}"

    def _against(self, found: Comparison, place: Place, other: Place) -> str:
        is_partial = found.n_paired < self.contest.tallies[place].items
        shared = f" on the {found.n_paired:,} that both have" if is_partial else ""
        return f"{points(found.delta)} points against {self._name(other)}{shared} (95% CI {interval(found)})"


def _standings(best: Best) -> Iterator[str]:
    for kind, words in _STANDINGS.items():
        if others := [name for name in standing(best, kind) if name not in (best.condition, best.recommended)]:
            yield f"{words}: {names(others)}."


def _asking(results: Results, best: Best) -> Iterator[str]:
    """Rationales also lead a model to reason at all, so the best of them is set against merely asking for that."""
    showing = {row.condition: row for row in results.beyond_asking if row.target == best.target}
    shown = next((showing[row.condition] for row in best.ranking if row.condition in showing), None)
    if not shown:
        return
    asked = next(row for row in results.summary if (row.target, row.condition) == (best.target, shown.baseline))
    if asked.comparison and asked.baseline:
        yield f"Merely asking for reasoning, {_step('gives', asked.condition, asked.baseline, asked.comparison)}."
    yield f"Showing rationales, {_step('adds', shown.condition, shown.baseline, shown.comparison)}."


def _step(verb: str, name: str, baseline: str, found: Comparison) -> str:
    difference = f"{points(found.delta)} points against {named(baseline)} on {counted(found.n_paired, 'item')}"
    cap = ", unless the token cap decides it" if found.cap_may_decide else ""
    return f"as {named(name)} does, {verb} {difference}, {_REALITY[found.verdict]}{cap}"
