"""Judge each response and demonstration of a run, beside its controls."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from selfinstruct.analysis.judged import text_key
from selfinstruct.core.errors import InputError, counted, listed
from selfinstruct.core.rows import DemoRow, JudgedRow, RunRecord
from selfinstruct.core.types import Example
from selfinstruct.corpus.examples import content_key
from selfinstruct.methods.judge.cases import Case, UnrelatedItems, case_of, with_controls
from selfinstruct.methods.judge.judge import Judge
from selfinstruct.prompting.wording import Wording

_TEXTS_AT_A_TIME = 2000
_ENDINGS = {"own": "", "moved": "_moved", "dummy": "_dummy"}

Texts = Mapping[str, tuple[Example, str]]  # by key: an item, and a text about it


def judgements(judge: Judge, record: RunRecord) -> Iterator[list[JudgedRow]]:
    """Rows for the texts that the record has not had judged, a part at a time."""
    trained_on = set(judge.record["trained_on"])
    seen = [item.id for item in record.items if item.key in trained_on]
    if seen:
        raise InputError(
            f"The judge was trained on {counted(len(seen), 'test item')} of this run ({listed(seen, 3)}). "
            "Train one with this run's experiment."
        )
    texts = _texts(record, judge)
    unrelated = UnrelatedItems([item.example() for item in record.items])
    done = {row.text for row in record.judged}
    keys = [key for key in texts if key not in done]
    keys.sort(key=lambda key: texts[key][0].key)  # the reader computes an item once for all its texts
    for start in range(0, len(keys), _TEXTS_AT_A_TIME):
        part = {key: texts[key] for key in keys[start : start + _TEXTS_AT_A_TIME]}
        scores = _scores(judge, part, unrelated)
        yield [JudgedRow(key, example.key in trained_on, **scores[key]) for key, (example, _) in part.items()]


def _texts(record: RunRecord, judge: Judge) -> Texts:
    items = {item.id: item for item in record.items}
    texts = {}
    for response in record.responses:
        item = items[response.id]
        texts[text_key(item, response.completion.text)] = item.example(), response.completion.text
    for demo in record.demos:
        texts[text_key(demo, demo.rationale or "")] = _demo_example(demo, judge), demo.rationale or ""
    return texts


def _demo_example(demo: DemoRow, judge: Judge) -> Example:
    key = content_key(demo.inputs, demo.options)
    return replace(demo.example(), key=key, cluster=judge.task.cluster_of(demo.inputs) or key)


def _scores(judge: Judge, texts: Texts, unrelated: UnrelatedItems) -> dict[str, dict[str, float]]:
    """Each text's scores and those of its controls, under their stored names."""
    wording = Wording(judge.task)
    asked: list[tuple[str, str, Case]] = []
    for key, (example, text) in texts.items():
        own = case_of(example, text, judge.task)
        if own:
            for kind, cases in with_controls([own], unrelated, wording).items():
                asked += [(key, _ENDINGS[kind], case) for case in cases]
    judged = judge.score([case for _, _, case in asked])
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    for (key, ending, _), masked, quality in zip(asked, judged.masked, judged.quality, strict=True):
        scores[key][f"masked{ending}"] = round(float(masked), 5)
        scores[key][f"quality{ending}"] = round(float(quality), 5)
    return scores
