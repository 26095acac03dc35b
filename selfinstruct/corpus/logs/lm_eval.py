"""lm-evaluation-harness's samples files: JSON Lines with a row for each document and filter."""

from typing import Any

from selfinstruct.core.errors import InputError
from selfinstruct.core.rows import Json
from selfinstruct.corpus.logs.log import Log, unit_score
from selfinstruct.corpus.tables.nested import readable
from selfinstruct.corpus.tables.table import Row, Table
from selfinstruct.tasks.choice import LETTERS

_MATCHING_METRICS = {"exact_match", "math_verify", "em", "acc"}


def read(table: Table) -> Log:
    logged = list(table.rows)
    first = logged[0][1]
    logged = [(line, sample) for line, sample in logged if sample.get("filter") == first.get("filter")]
    metrics = first.get("metrics") or [name for name in first if name != "doc_id"]  # older releases list none
    usable = [name for name in metrics if all(unit_score(sample.get(name)) is not None for _, sample in logged)]
    usable = [name for name in usable if name != "target"]
    metric = usable[0] if usable else None
    has_text = isinstance(first["resps"][0][0], str)
    if not (has_text or metric):
        raise InputError(f"{table.origin}: these samples hold neither text nor a score from 0 to 1, such as acc.")
    matches_answers = has_text and metric in _MATCHING_METRICS
    rows: list[Row] = []
    for line, sample in logged:
        requests = _requests(sample)
        row = sample["doc"] | {
            "id": sample["doc_id"],
            "target": sample.get("target"),
            "prompt": _prompt(requests[0][0]) if requests else None,
            "logged_score": unit_score(sample.get(metric or "")),
        }
        if has_text:
            rows += [(line, row | {"response": text}) for text in sample["resps"][0]]  # one for each repeat
        else:
            rows.append((line, row | _likeliest(sample, [str(request[1]).strip() for request in requests])))
    named_filter = "" if first.get("filter") in (None, "none") else f" after the filter {first['filter']}"
    scorer = f"lm-evaluation-harness's {metric or metrics[0]}{named_filter}"
    facts = {"scorer": scorer, "matches_answers": matches_answers, "has_text": has_text}
    return Log.of(table.origin, "lm-evaluation-harness samples", rows, table.unit, **facts)


def _requests(sample: Json) -> list[list[Any]]:
    """Each request's prompt, and then its continuation or its settings. Older releases write plain lists."""
    arguments = sample.get("arguments") or []
    return [list(request.values()) for request in arguments.values()] if isinstance(arguments, dict) else arguments


def _prompt(argument: Any) -> str:
    """A chat is logged as JSON text, in a list of one."""
    return readable(str(argument[0] if isinstance(argument, list) else argument))


def _likeliest(sample: Json, continuations: list[str]) -> Json:
    """For multiple choice, the letters of the likeliest option and of the right one, to show beside the score."""
    target = str(sample["target"]).strip()
    letters = dict(zip(continuations, LETTERS, strict=False))
    numbered = {str(number): letter for number, letter in enumerate(letters.values())}
    right = numbered.get(target) or letters.get(target)
    if not right or not 2 <= len(letters) == len(continuations):
        return {"response": ""}
    likelihoods = [float(response[0][0]) for response in sample["resps"]]
    likeliest = LETTERS[likelihoods.index(max(likelihoods))]
    are_letters = continuations == list(letters.values())  # as in MMLU, whose document has the options' texts
    choices = sample["doc"].get("choices", continuations) if are_letters else continuations
    return {"response": likeliest, "target": right, "choices": choices}
