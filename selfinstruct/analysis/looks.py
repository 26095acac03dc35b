"""When a run that may stop early looks at its results, and how much of the error each look may spend.

This is alpha spending with levels that are fixed in advance (Slud and Wei 1982). The shares add up to 1, so the
error over all looks is bounded however they are correlated.
"""

import itertools
from collections.abc import Mapping, Sequence

from selfinstruct.core.manifest import Look

LAST_SHARE = 0.5
_FIRST_ITEMS = 64
_FIRST_DRAWS = 8
_GROWTH = 1.5
_NEARLY_ALL = 0.8  # a look this close to the end would save little


def plan_looks(sizes: Mapping[int, int]) -> list[Look]:
    """The looks for draws of these sizes, by number. The last has half the error, and the others share the rest."""
    totals = dict(zip(sizes, itertools.accumulate(sizes.values()), strict=True))
    last = max(totals)
    early = []
    due = float(_FIRST_ITEMS)
    for count, (draw, items) in enumerate(totals.items(), start=1):
        if count >= _FIRST_DRAWS and due <= items <= _NEARLY_ALL * totals[last]:
            early.append(draw)
            due = _GROWTH * items
    looks = [Look(draw=draw, items=totals[draw], share=(1 - LAST_SHARE) / len(early)) for draw in early]
    return [*looks, Look(draw=last, items=totals[last], share=LAST_SHARE if early else 1.0)]


def look_at(looks: Sequence[Look], draw: int) -> int:
    """The position of the first look that takes in this draw."""
    return next((position for position, look in enumerate(looks) if draw <= look.draw), len(looks) - 1)
