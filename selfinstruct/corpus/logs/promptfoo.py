"""promptfoo's JSON output: a result for each prompt, provider and test, in no order."""

import re
from collections import Counter

from selfinstruct.core.rows import Json
from selfinstruct.core.text import shortened
from selfinstruct.corpus.logs.log import Log
from selfinstruct.corpus.tables.nested import readable
from selfinstruct.corpus.tables.table import cell_text

_NAMES_THE_ANSWER = ("equals", "contains", "icontains")
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_FAILED_REQUEST = 2  # a `failureReason`, where 1 is a failed assertion


def read(origin: str, results: list[Json]) -> Log:
    ordered = sorted(enumerate(results, start=1), key=lambda row: (row[1]["promptIdx"], row[1]["testIdx"]))
    names = _condition_names({result["promptIdx"]: result for _, result in ordered})
    rows = [(number, _row(result) | {"condition": names[result["promptIdx"]]}) for number, result in ordered]
    checks = [result["testCase"].get("assert") or [] for result in results]
    expected = {name for own in checks for check in own for name in _VARIABLE.findall(str(check.get("value")))}
    variables = dict.fromkeys(name for result in results for name in result.get("vars") or ())
    return Log.of(
        origin,
        "promptfoo output",
        rows,
        "result",
        scorer="promptfoo's assertions",
        matches_answers=all([check["type"] for check in own] in ([], ["equals"]) for own in checks),
        inputs=[name for name in variables if name not in expected] or list(variables),
    )


def _condition_names(columns: dict[int, Json]) -> dict[int, str]:
    """A name for each pair of a prompt and a provider, which says only what differs between the pairs."""
    prompts = [shortened(result.get("prompt", {}).get("label", ""), 40) for result in columns.values()]
    providers = [result["provider"].get("label") or result["provider"]["id"] for result in columns.values()]
    differing = [part for part in (prompts, providers) if len(set(part)) > 1] or [prompts]
    names = [", ".join(parts) for parts in zip(*differing, strict=True)]
    uses = Counter(names)
    return {
        index: name if uses[name] == 1 else f"{name} ({index + 1})" for index, name in zip(columns, names, strict=True)
    }


def _row(result: Json) -> Json:
    variables = result.get("vars") or {}
    response = result.get("response") or {}
    usage = response.get("tokenUsage") or {}
    checks = result["testCase"].get("assert") or []
    answers = [cell_text(check["value"]) for check in checks if check["type"] in _NAMES_THE_ANSWER]
    target = _VARIABLE.sub(lambda name: cell_text(variables.get(name[1])), answers[0]) if len(answers) == 1 else None
    has_failed = result.get("failureReason") == _FAILED_REQUEST or response.get("output") is None
    # With --repeat, each repeat has a `testIdx` of its own, so an item is known by its variables.
    return (variables or {"id": result["testIdx"]}) | {
        "target": target,
        "prompt": readable(result.get("prompt", {}).get("raw", "")),
        "model": result["provider"]["id"],
        "response": None if has_failed else cell_text(response["output"]),
        "finish_reason": response.get("finishReason"),
        "prompt_tokens": usage.get("prompt"),
        "completion_tokens": usage.get("completion"),
        "logged_score": float(result["success"]) if checks and not has_failed else None,
    }
