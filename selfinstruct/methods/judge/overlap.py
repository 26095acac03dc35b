"""How a rationale's words stand to its item's: one about another item shares few, and a dummy copies them all."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher

import numpy as np
from numpy.typing import NDArray

from selfinstruct.core.text import folded
from selfinstruct.methods.judge.cases import Case
from selfinstruct.tasks.answers.labels import LETTER

_WORD = re.compile(rf"{LETTER}+|\w")  # in a script without spaces, each character
_STEM_LETTERS = 4
_MOST_WORDS = 1000

Commonness = Mapping[str, float]


def _words(text: str) -> list[str]:
    return [word[:_STEM_LETTERS] for word in _WORD.findall(folded(text))[:_MOST_WORDS]]


def commonness(cases: Sequence[Case]) -> dict[str, float]:
    """For each word that recurs, the share of cases that have it."""
    counts = Counter(word for c in cases for word in set(_words(" ".join([*c.example.inputs.values(), c.rationale]))))
    return {word: round(count / len(cases), 5) for word, count in sorted(counts.items()) if count > 1}


def overlaps(cases: Sequence[Case], common: Commonness) -> NDArray[np.float64]:
    return np.array([_overlap(case, common) for case in cases])


def _overlap(case: Case, common: Commonness) -> list[float]:
    def weight(words: Iterable[str]) -> float:
        return math.fsum(-math.log(max(common.get(word, 0), 0.002)) for word in words)

    def share(words: set[str], within: set[str]) -> float:
        return weight(words & within) / (weight(words) or 1)

    said = _words(case.rationale)
    fields = list(filter(None, map(_words, case.example.inputs.values()))) or [[""]]
    own = set(said)
    given = {word for field in fields for word in field}
    covered = [share(set(field), own) for field in fields]
    copied = [SequenceMatcher(None, f, said, autojunk=False).find_longest_match().size / len(f) for f in fields]
    sizes = weight(own & given), weight(own - given), len(said)
    return [share(own, given), min(covered), max(covered), min(copied), max(copied), *map(math.log1p, sizes)]
