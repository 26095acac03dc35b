"""Early stopping: after an interim analysis, which conditions go on, and to how many items.

The tallies are all the state, so a resumed run decides as an unbroken one does.
"""

from collections.abc import Mapping, Sequence

from selfinstruct.analysis.best import Contest
from selfinstruct.analysis.comparisons import Difference, Key, Tally, lacks_answers, verdict_of
from selfinstruct.analysis.recommendation import Expense, unproven
from selfinstruct.core.types import Place


def next_looks(
    tallies: Mapping[Key, Tally],
    pairs: Sequence[tuple[Key, Key]],
    clusters: Sequence[int],
    margin: float,
    limit: int,
    table_size: int | None = None,
) -> dict[Key, int]:
    """For `until: settled`: each undecided pair gets one more look, within `limit`."""
    wanted: dict[Key, int] = {}
    for first, second in pairs:
        look = min(tallies[first].look, tallies[second].look, key=lambda look: look.items)
        if not look.items_left or look.items >= limit:
            continue
        if lacks_answers(tallies[first], tallies[second]):
            continue
        difference = Difference.of(tallies[first], tallies[second], clusters)  # None until a recall's class comes up
        if not difference or verdict_of(*difference.interval(table_size or len(pairs)), margin) == "undecided":
            items = min(look.next().items, limit)
            for side in (first, second):
                if items > wanted.get(side, tallies[side].look.items):
                    wanted[side] = items
    return wanted


def looks_toward_best(
    contest: Contest,
    baseline: Place,
    expenses: Mapping[Place, Expense],
    pairs: Sequence[tuple[Place, Place]],
    limit: int,
) -> dict[Place, int]:
    """For `until: best`, on one target: one more look for those that the recommendation still depends on.

    Any that lag behind catch up first. Controls are not ranked. They keep running until the recommendation is made,
    or until their own comparison has a verdict.
    """
    tallies = contest.tallies
    active = _active(contest, baseline, expenses)
    look = min((tallies[place].look for place in active), key=lambda look: look.items, default=None)
    if not look or not look.items_left or look.items >= limit:
        return {}
    items = min(look.next().items, limit)
    controls = {place for place in tallies if place[0] == baseline[0] and place not in contest.candidates}
    beside = [pair for pair in pairs if controls.union(active).issuperset(pair) and controls.intersection(pair)]
    wanted = next_looks(tallies, beside, contest.clusters, contest.margin, items, len(pairs))
    return wanted | {place: items for place in active if tallies[place].look.items < items}


def _active(contest: Contest, baseline: Place, expenses: Mapping[Place, Expense]) -> list[Place]:
    """The leader with its rivals, and the baseline with those that are yet to be proven against it."""
    if not contest.survivors:  # as when no item has had a recall's class yet
        return list(contest.candidates) if all(contest.tallies[place].answered for place in contest.candidates) else []
    active = []
    if rivals := contest.rivals():
        active += [contest.survivors[0], *rivals]
    if waiting := unproven(contest, baseline, expenses):
        active += [baseline, *waiting]
    return active
