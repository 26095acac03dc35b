"""What a report opens with: whether anything is decided, the answers about rationales, and which prompt to use."""

from collections.abc import Iterator
from dataclasses import replace

from selfinstruct.analysis.best import Contest
from selfinstruct.analysis.comparisons import Comparison
from selfinstruct.analysis.looks import FEWEST_ITEMS
from selfinstruct.analysis.recommendation import Best, unproven
from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted, listed
from selfinstruct.core.types import Place
from selfinstruct.reports.findings import search_finding, search_gains
from selfinstruct.reports.numbers import ci, estimate, measure_name, money, named, number, percent, scope, whole
from selfinstruct.reports.rationale_answers import rationale_headlines, untested_headline
from selfinstruct.reports.tables import Headline

WHAT_TO_USE = "What should you use?"
NOT_EQUAL = "That does not show that the conditions are equally good."

_FEW_DRAWS = 10  # with fewer, the luck of the draws keeps an interval wide, however many items there are


def contested(results: Results) -> dict[str, Best]:
    """By target. One with a single candidate has no choice to make."""
    return {best.target: best for best in results.best if len(best.ranking) > 1}


def run_headlines(results: Results) -> list[Headline]:
    """Each target's answers and its recommendation, and then the choice among all targets."""
    targets = results.plan.targets
    is_undecided = not results.about.search and nothing_is_decided(results)
    headlines = []
    if results.about.search:
        headlines.append(Headline(search_finding(results), search_gains(results)))
    if is_undecided:
        headlines.append(_undecided(results))
    for target in targets:
        own = rationale_headlines(results, target)
        if target in contested(results):
            own.append(recommendation(results, [target], advise=len(targets) == 1 and not is_undecided))
        subject = f"On {named(target)}" if len(targets) > 1 else ""
        headlines += [replace(headline, subject=subject) for headline in own]
    if len(results.best) > 1:
        overall = recommendation(results, list(targets), advise=not is_undecided)
        headlines.append(replace(overall, subject="Over all models"))
    return headlines


def closing_headlines(results: Results) -> list[Headline]:
    is_tested = any(rationale_headlines(results, target) for target in results.plan.targets)
    return [] if is_tested else list(untested_headline(results))


def recommendation(results: Results, targets: list[str], advise: bool = True) -> Headline:
    """`advise` adds what it would take to know more."""
    advice = _Advice(results, results.contest(targets))
    evidence = list(advice.evidence())
    is_final = len(targets) > 1 and advice.reason != "baseline"
    if advise and not is_final and (pair := advice.open_question()):
        evidence += _next_step(results, advice.contest, pair)
    return Headline(advice.answer(), " ".join(evidence), WHAT_TO_USE)


def cost_words(results: Results, target: str) -> Iterator[str]:
    """What a target's recommended prompt costs, such as "it uses 236 tokens per item", if that is known."""
    return _Advice(results, results.contest([target])).cost()


def nothing_is_decided(results: Results) -> bool:
    """Whether there are comparisons, and neither they nor the ranking has a verdict."""
    table = [row.comparison for row in results.summary if row.comparison]
    table += [row.comparison for row in results.contrasts]
    further = [row.comparison for row in (*results.effects, *results.beyond_asking)]
    further += [row.comparison for best in results.best for row in best.ranking if row.comparison]
    if not table or any(found.verdict != "undecided" for found in (*table, *further)):
        return False
    overall = results.recommendation(results.contest(results.plan.targets)) if results.best else None
    reasons = {best.reason for best in results.best} | {overall.reason if overall else "baseline"}
    return reasons == {"baseline"} and not any(best.settled for best in contested(results).values())


def _undecided(results: Results) -> Headline:
    items = counted(max(row.items for row in results.summary), "item")
    answer = f"Nothing is decided yet: on {items}, no difference in {measure_name(results.measure)} is significant."
    return Headline(answer, f"{NOT_EQUAL} {how_to_decide(results)}")


def how_to_decide(results: Results) -> str:
    """For a run in which nothing is decided."""
    plan = results.plan
    contest = results.contest(plan.targets[:1])
    pair = _Advice(results, contest).open_question() if plan.targets[0] in contested(results) else None
    pair = pair or next(pair for pair in plan.family if contest.comparison(*pair))
    return " ".join(_next_step(results, contest, pair)) or "To decide, test on more items."


def _next_step(results: Results, contest: Contest, pair: tuple[Place, Place]) -> Iterator[str]:
    """What it would take to decide between the pair. It is advice that the user can follow."""
    plan = results.plan
    difference = contest.difference(*pair)
    if not difference:
        return
    question = f"To decide between {_name(contest, pair[0])} and {_name(contest, pair[1])}"
    if plan.blocks and plan.blocks.paused:
        yield f"{question}, raise or remove `design.pause_after` and run again."
        return
    if plan.about.is_out_of_budget:
        yield f"{question}, raise `budget` and run again."
        return
    items = difference.look.items if plan.blocks else len(plan.items)
    family = contest.family(*pair)
    draws = min((int(part.count) for part in difference.spread.by_draw), default=_FEW_DRAWS)
    if not plan.blocks and draws < _FEW_DRAWS:
        yield f"{question}, use `design: blocks`, since {draws} draws of demonstrations are too few."
    elif plan.until != "end" and items < len(plan.items):
        yield f"{question}, run again with `design.until: end`, since the run stopped early for them."
    elif plan.blocks and (more := difference.more_items(family, contest.margin)):
        yield f"{question}, raise `limit` to {items + more:,}, which will probably be enough."
    elif difference.look.is_trial:
        yield f"{question}, raise or remove `limit`."
    elif size := difference.larger_test_set(family, contest.margin, items):
        larger = f"a larger test set, of about {size:,} items, or fewer if the true difference is large"
        yield f"{question}, you would probably need {larger}."
    if difference.look.is_trial:
        yield f"A `limit` under {FEWEST_ITEMS} is a trial run, which shows only very large differences."


def _name(contest: Contest, place: Place) -> str:
    has_one_target = all(target == place[0] for target, _ in contest.candidates)
    return named(place[1]) if has_one_target else f"{named(place[1])} on {named(place[0])}"


class _Advice:
    """A contest's recommendation, in sentences."""

    def __init__(self, results: Results, contest: Contest) -> None:
        self.results = results
        self.plan = results.plan
        self.contest = contest
        recommended = results.recommendation(contest)
        self.place, self.reason, self.baseline = recommended.place, recommended.reason, recommended.baseline
        self.others = [place for place in contest.order if place != self.place]
        self.gain = None if self.reason == "baseline" else contest.comparison(self.place, self.baseline)
        self.noun = "condition" if results.about.is_imported else "prompt"  # an import may compare models
        if len(self.plan.candidates) + len(self.plan.skipped) < len(self.plan.conditions):
            self.noun = f"ranked {self.noun}"

    def answer(self) -> str:
        """One sentence, which names one prompt and gives the reason."""
        contest = self.contest
        name, baseline = _name(contest, self.place), _name(contest, self.baseline)
        margin = f"{number(self.plan.margin)} points"
        if self.contest.scores_nothing:
            return f"No {self.noun} can be recommended: every one scores 0%."
        if self.gain and self.reason == "cheaper":
            expenses = self.results.expenses
            saving = 1 - (expenses[self.place].share_of(expenses[self.baseline]) or 0)
            loss = f"any loss is shown to be under {margin}{scope(self.gain)}"
            return f"Use {name}: it costs {saving:.0%} less than {baseline}, and {loss}."
        if self.gain:
            best = "is the best, and " if len(self.others) > 1 and contest.beats_all(self.place) else ""
            return f"Use {name}: it {best}beats {baseline} by {self._size(self.gain)}{scope(self.gain)}."
        keep = f"{'Keep' if self.place[1] == self.plan.baseline else 'Use'} {name}"
        end = scope(*filter(None, (contest.comparison(other, self.place) for other in self.others)))
        if contest.beats_all(self.place):
            return f"{keep}: it is significantly better than every other {self.noun}{end}."
        if silent := [_name(contest, place) for place in contest.candidates if place not in contest.field]:
            rest = f", and no other {self.noun} is significantly better than it{end}" if self.others else ""
            return f"{keep} for now: {listed(silent)} gave no answer that could be read{rest}."
        rivals = [contest.comparison(other, self.place) for other in self.others]
        if all(rival and rival.verdict == "equivalent" for rival in rivals):
            return f"{keep}: every other {self.noun} is equivalent to it, to within {margin}{end}."
        if contest.is_settled and contest.is_near_best(self.place):
            return f"{keep}: the results rule out that another {self.noun} is {margin} better{end}."
        usable = "usable " if any(other[1] in self.plan.obstacles for other in self.others) else ""
        return f"{keep} for now: no other {usable}{self.noun} is significantly better than it{end}."

    def _size(self, gain: Comparison) -> str:
        """With its interval, unless the table of conditions has that."""
        target, condition = self.place
        size = f"{percent(gain.delta)} points"
        if self.baseline == (target, self.plan.conditions[condition].baseline):
            return size
        return f"{size} on {counted(gain.n_paired, 'item')} ({ci(gain)})"

    def evidence(self) -> Iterator[str]:
        """The recommended prompt's cost, and why one that scored higher was passed over."""
        if self.contest.scores_nothing:
            yield "Read some responses, and check that the task's labels and the answer format fit them."
            return
        for cost in self.cost():
            yield f"{cost[0].upper()}{cost[1:]}."
            yield from self._cost_notes()
        contest = self.contest
        leader = contest.order[0]
        lead = contest.comparison(leader, self.place) if leader != self.place else None
        if not lead or lead.delta <= 0:
            return
        higher = f"{_name(contest, leader)} scored higher ({estimate(lead)})"
        if leader[1] in self.plan.obstacles:
            yield f"{higher}, but cannot be used on new items: {self.plan.obstacles[leader[1]]}."
        elif self.gain and contest.is_near_best(self.place):
            yield f"{higher}, but its lead is shown to be under {number(self.plan.margin)} points."

    def cost(self) -> Iterator[str]:
        """In the best unit that is known: money, tokens or characters, of the prompt and the response."""
        own = self.results.expenses[self.place]
        other = self.results.expenses[self.baseline]
        if own.money is not None:
            currency = self.results.about.currency
            cost = f"it costs {money(1000 * own.money, currency)} per 1,000 items"
            other_cost = "" if other.money is None else money(1000 * other.money, currency)
        elif own.tokens is not None:
            cost, other_cost = f"it uses {whole(own.tokens)} tokens per item", whole(other.tokens)
        elif own.characters is not None and not self.results.about.is_imported:
            cost, other_cost = f"it uses {whole(own.characters)} characters per item", whole(other.characters)
        else:
            return
        if other_cost and self.place != self.baseline:
            cost += f", against {other_cost} for {_name(self.contest, self.baseline)}"
        yield cost

    def _cost_notes(self) -> Iterator[str]:
        condition = self.plan.conditions[self.place[1]]
        if condition.samples > 1:
            yield f"That includes all {condition.samples} samples of its vote."
        if condition.retrieves:
            yield "It retrieves demonstrations for each item, so its prompt cannot be cached."

    def open_question(self) -> tuple[Place, Place] | None:
        """The pair on which more items might change the recommendation."""
        contest = self.contest
        if self.contest.scores_nothing:
            return None
        waiting = unproven(contest, self.place, self.results.expenses) if self.reason == "baseline" else []
        rivals = [
            other for other in self.others if other in contest.survivors and not contest.is_near(self.place, other)
        ]
        undecided = [other for other in [*waiting, *rivals] if not contest.beats(other, self.place)]
        return (undecided[0], self.place) if undecided else None
