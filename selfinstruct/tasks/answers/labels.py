"""Find where a response names a label, and apply the study's last-word rule."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache

from selfinstruct.core.text import label_key
from selfinstruct.core.types import Answer
from selfinstruct.tasks.answers.sentences import has_words

# Scripts that put no space between words, or join particles to them, have no word edges to respect.
LETTER = r"[^\W_\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff]"

_MINUS = r"[-−\u2010-\u2014]"
_WORD = rf"(?:(?<!\w){_MINUS}(?=\d))?(?:{LETTER}|[\u0300-\u036f]|(?<=\d)[.,](?=\d))++(?:[+#]++(?!\w))?"
# Spaces, markup, quotes and separators are not tokens, so `Account / Password` matches `Account > Password`.
_TOKEN = rf"{_WORD}|\n|\.(?!\w)|(?!(?<!\w)\+\d)[^\s.*_`~#$\\\"'“”‘’«»(){{}}\[\]/|:>›→\-\u2010-\u2015\u200b\ufe0f]"
_LONGEST_REMEMBERED = 30  # characters. In a script without spaces, a word is a whole response
_MOST_REMEMBERED = 50_000
_PAUSES = frozenset(".,;!?。\n")


@lru_cache(maxsize=_MOST_REMEMBERED)
def _key(token: str) -> str:
    return {"&": "and", "\n": "\n"}.get(token) or label_key(re.sub(_MINUS, "-", token))


class _PlainWords(dict[str, bool]):
    """Whether a word surely opens no name. Words recur, so looking them up is quicker than tokenising."""

    def __init__(self, openers: Iterable[str]) -> None:
        self.openers = frozenset(openers)

    def __missing__(self, word: str) -> bool:
        if len(word) > _LONGEST_REMEMBERED:
            return False
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        self[word] = is_plain = self.openers.isdisjoint(map(_key, re.findall(_TOKEN, word)))
        return is_plain

    def length_of_first(self, words: Iterable[str]) -> int:
        """The characters of the plain words that come first, with a space after each."""
        plain = list(itertools.takewhile(self.__getitem__, words))
        return len("".join(plain)) + len(plain)


class LabelFinder:
    """Matches whole names by tokens, the longest first, so that "very positive" is never also "positive"."""

    def __init__(self, names: Mapping[str, Iterable[str]]) -> None:
        pairs = [(name.strip(), label) for label, own in names.items() for name in own if name.strip()]
        only_signs = [re.escape(name) for name, _ in pairs if not re.search(_TOKEN, name)]
        self.token = re.compile("|".join([_TOKEN, *sorted(only_signs, key=len, reverse=True)]))
        self.spellings: dict[tuple[str, ...], dict[str, str]] = {}
        self.longest: dict[str, int] = {}  # the most tokens of any name that starts with this token
        for name, label in sorted(pairs, key=lambda pair: -len(pair[0])):
            for form in self._forms(name):
                self.spellings.setdefault(form, {}).setdefault(name, label)
                self.longest[form[0]] = max(len(form), self.longest.get(form[0], 0))
        self._plain = _PlainWords(self.longest)
        self._most_tokens = max(self.longest.values(), default=0)

    def _forms(self, name: str) -> set[tuple[str, ...]]:
        """The tokens of a name: as written, without its punctuation, and run together as in `CardArrival`."""
        keys = list(map(_key, self.token.findall(unicodedata.normalize("NFC", name))))
        while len(keys) > 1 and keys[-1] in _PAUSES:
            keys.pop()
        words = [key for key in keys if key not in _PAUSES] or keys
        return {tuple(keys), tuple(words), ("".join(words),) if all(map(str.isalpha, words)) else tuple(words)}

    def __call__(self, text: str) -> list[Answer]:
        tokens = self._tokens(text) if self.longest else []
        keys = tuple(_key(token[0]) for token in tokens)
        found: list[Answer] = []
        for first, key in enumerate(keys):
            if key not in self.longest or (found and tokens[first].start() < found[-1].end):
                continue
            for stop in range(min(first + self.longest[key], len(keys)), first, -1):
                if spellings := self.spellings.get(keys[first:stop]):
                    found += _as_spelt(text, tokens[first].start(), tokens[stop - 1].end(), spellings)
                    break
        return found

    def _tokens(self, text: str) -> list[re.Match[str]]:
        """From the first word that may open a name, to the end of any name that the last such word opens."""
        if self.token.pattern != _TOKEN:  # a name made of signs may hold a space
            return list(self.token.finditer(text))
        words = text.split(" ")
        start = self._plain.length_of_first(words)
        end = len(text) - self._plain.length_of_first(reversed(words))
        if start >= end:
            return []
        following = itertools.islice(self.token.finditer(text, end), self._most_tokens - 1)
        return [*self.token.finditer(text, start, end), *following]


def _as_spelt(text: str, start: int, end: int, spellings: Mapping[str, str]) -> list[Answer]:
    """The name at these tokens. Names with the same tokens, such as `A` and `A-`, need their exact spelling."""
    for name, label in spellings.items():
        at = text.find(name, max(0, end - len(name)), start + len(name))
        if at >= 0:
            return [Answer(label, at, at + len(name))]
    is_ambiguous = len({label_key(name) for name in spellings}) > 1 and len(set(spellings.values())) > 1
    name, label = next(iter(spellings.items()))
    return [] if is_ambiguous else [Answer(label, start, end + (name[-1] == text[end : end + 1] == "?"))]


def last_word(text: str, mentions: list[Answer]) -> str | None:
    """The last word if that is a label; else the one label that is mentioned."""
    ends_text = mentions and not has_words(text, mentions[-1].end)
    all_agree = len({mention.label for mention in mentions}) == 1
    return mentions[-1].label if ends_text or all_agree else None
