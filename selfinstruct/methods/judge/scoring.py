"""Judge each response and demonstration of a run, beside its controls."""

from collections.abc import Iterator
from typing import Any

from selfinstruct.analysis.judged import judged_texts
from selfinstruct.core.errors import InputError, counted, listed
from selfinstruct.core.types import Example
from selfinstruct.corpus.examples import content_key
from selfinstruct.methods.judge.cases import Case, UnrelatedItems, case_of, with_controls
from selfinstruct.methods.judge.judge import Judge
from selfinstruct.prompting.wording import Wording
from selfinstruct.runs.folder import Record, Rows

_TEXTS_AT_A_TIME = 2000
_ENDINGS = {"own": "", "moved": "_moved", "dummy": "_dummy"}


def judgements(judge: Judge, record: Record) -> Iterator[Rows]:
    """Rows for `judged.jsonl`, a part at a time, for the texts that it lacks."""
    trained_on = set(judge.record["trained_on"])
    if seen := [item["id"] for item in record.items if item["key"] in trained_on]:
        raise InputError(
            f"The judge was trained on {counted(len(seen), 'test item')} of this run ({listed(seen, 3)}). "
            "Train one with this run's experiment."
        )
    done = {row["text"] for row in record.judged}
    texts = {key: (_example(item, judge), text) for key, _, item, text in judged_texts(record) if key not in done}
    unrelated, wording = UnrelatedItems([_example(item, judge) for item in record.items]), Wording(judge.task)
    keys = sorted(texts, key=lambda key: texts[key][0].key)  # the reader computes an item once for all its texts
    for start in range(0, len(keys), _TEXTS_AT_A_TIME):
        rows, asked = [], list[tuple[dict[str, Any], str, Case]]()
        for key in keys[start : start + _TEXTS_AT_A_TIME]:
            example, text = texts[key]
            rows.append(row := {"text": key, "trained_on": example.key in trained_on})
            if own := case_of(example, text, judge.task):
                kinds = with_controls([own], unrelated, wording)
                asked += ((row, _ENDINGS[kind], case) for kind, cases in kinds.items() for case in cases)
        judged = judge.score([case for *_, case in asked])
        for (row, ending, _), masked, quality in zip(asked, judged.masked, judged.quality, strict=True):
            row |= {f"masked{ending}": round(float(masked), 5), f"quality{ending}": round(float(quality), 5)}
        yield rows


def _example(row: dict[str, Any], judge: Judge) -> Example:
    key = content_key(row["inputs"], row["options"])
    cluster = row.get("cluster") or judge.task.cluster_of(row["inputs"]) or key
    return Example(row["id"], row["inputs"], row["label"], cluster=cluster, options=tuple(row["options"]), key=key)
